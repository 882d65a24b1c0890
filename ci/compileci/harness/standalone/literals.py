"""Spell values as Python expressions."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from compileci.harness.runners.base import Unwritable
from compileci.harness.values.tensors import is_inexact
from compileci.protocol import masking

#: The most elements of one tensor that are written out.
MAX_ELEMENTS = 200


@dataclass(frozen=True)
class LiteralWriter:
    """Spells values as expressions, and raises Unwritable for one that has no short spelling."""

    #: Gives the expression for a class or a function.
    expression_for: Callable[[Any], str]
    #: The device for all tensors, or None to leave each where it is.
    device: str | None = None
    #: Whether to write random tensors of the same range, in place of their own values.
    at_random: bool = False

    def spell(self, value: Any) -> str:
        """Return an expression that gives a new, equal object each time that it is evaluated."""
        if isinstance(value, torch.Tensor):
            return self._spell_tensor(value)
        if isinstance(value, enum.Enum):
            return f"{self.expression_for(type(value))}.{value.name}"
        if type(value) is dict:
            pairs = (f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if type(value) is list:
            return f"[{', '.join(map(self.spell, value))}]"
        if type(value) in (tuple, torch.Size):
            return f"({', '.join(map(self.spell, value))}{',' if len(value) == 1 else ''})"
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if type(value) is str:
            return self._spell_string(value)
        if value is None or type(value) in (bool, int, float, complex, slice, torch.dtype):
            return repr(value)
        if isinstance(value, torch.device):
            return f'torch.device("{value}")'
        raise Unwritable(f"an argument of the type {type(value).__name__} has no literal")

    def _spell_string(self, text: str) -> str:
        """Spell a string so that the script reads any secret in it from the environment."""
        parts = [
            f"{self.expression_for(os.getenv)}({part!r}, '')" if index % 2 else repr(part)
            for index, part in enumerate(masking.split_at_variables(text))
            if part
        ]
        return " + ".join(parts) or "''"

    def _spell_tensor(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise Unwritable("a tensor that is not dense has no literal")
        plain = tensor.detach().as_subclass(torch.Tensor)
        text = self._spell_with_strides(plain)
        if type(tensor) is not torch.Tensor:
            held = "".join(f", {key}={self.spell(item)}" for key, item in vars(tensor).items())
            text = f"{self.expression_for(type(tensor))}({text}{held})"
        if not tensor.requires_grad:
            return text
        return f"{text}.requires_grad_(){'' if tensor.is_leaf else '.clone()'}"

    def _spell_with_strides(self, tensor: torch.Tensor) -> str:
        if tensor.is_contiguous() and (self.at_random or not tensor.storage_offset()):
            return self._spell_on_device(tensor)
        if tensor.ndim == 4 and not tensor.storage_offset():
            channels_last = tensor.contiguous(memory_format=torch.channels_last)
            if tensor.stride() == channels_last.stride():
                return (
                    f"{self._spell_on_device(tensor)}.contiguous(memory_format=torch.channels_last)"
                )
        reach = sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        memory = tensor.as_strided((tensor.storage_offset() + reach + 1,), (1,), 0)
        place = f"{tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()}"
        return f"{self._spell_on_device(memory)}.as_strided({place})"

    def _spell_on_device(self, tensor: torch.Tensor) -> str:
        device = self.device or str(tensor.device)
        return self._spell_values(tensor) + ("" if device == "cpu" else f'.to("{device}")')

    def _spell_values(self, tensor: torch.Tensor) -> str:
        is_usual = tensor.dtype == torch.float32 == torch.get_default_dtype()
        dtype = "" if is_usual else f", dtype={tensor.dtype}"
        shape = tuple(tensor.shape)
        if not tensor.numel():
            return f"torch.empty({shape}{dtype})"
        has_a_range = tensor.dtype != torch.bool and not tensor.is_complex()
        if not (self.at_random and has_a_range and tensor.isfinite().all()):
            if tensor.numel() > 4 and _is_constant(tensor):
                [value] = _to_short_numbers(tensor.flatten()[:1])
                return f"torch.full({shape}, {self.spell(value)}, dtype={tensor.dtype})"
            if tensor.numel() > MAX_ELEMENTS:
                raise Unwritable(f"a tensor has more than {MAX_ELEMENTS} elements")
            return f"torch.tensor({self.spell(_to_short_numbers(tensor))}{dtype})"
        low, high = math.floor(tensor.min()), math.ceil(tensor.max())
        if not is_inexact(tensor):
            low, high = (0, 255) if tensor.dtype == torch.uint8 and high > 127 else (low, high)
            return f"torch.randint({low}, {high + 1}, {shape}{dtype})"
        unit = f"torch.rand({shape}{dtype})"
        return unit if low >= 0 and high <= 1 else f"({unit} * {high - low} + {low})"


def _is_constant(tensor: torch.Tensor) -> bool:
    """Return whether all elements are equal bit for bit, so that NaN and the sign of zero count."""
    rows = tensor.resolve_conj().flatten().clone().view(torch.uint8).view(tensor.numel(), -1)
    return bool((rows == rows[0]).all())


def _to_short_numbers(tensor: torch.Tensor) -> Any:
    """Return nested lists of numbers, with no more digits than the dtype needs.

    Nine digits tell all float32 numbers apart, and five all those of half precision.
    """
    if not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor.tolist()
    digits = 9 if tensor.dtype == torch.float32 else 5
    rounded = [float(f"{number:.{digits}g}") for number in tensor.flatten().tolist()]
    return torch.tensor(rounded, dtype=torch.float64, device="cpu").reshape(tensor.shape).tolist()
