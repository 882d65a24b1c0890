"""Record a call for the report: its subject, its kind, and its arguments in brief."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from compileci.harness.calls.origins import Origin
from compileci.harness.spec import Call
from compileci.harness.values.tensors import briefly, dtype_name
from compileci.harness.values.walking import tensors_in
from compileci.protocol.differences import CallKind, Difference, DifferingCall, TensorKind

_FLAG_TYPES = (bool, str, type(None), enum.Enum, torch.dtype)


@dataclass(frozen=True)
class CallLabel:
    """How a report names one call."""

    subject: str
    kind: CallKind
    #: Each as it would be written, but briefly.
    arguments: tuple[str, ...]
    #: Among the calls of its subject, from 1.
    number: int

    def differing(self, differences: Iterable[Difference], runner: str = "") -> DifferingCall:
        """Return the record of this call with its differences."""
        return DifferingCall(
            differences=tuple(differences),
            kind=self.kind,
            number=self.number,
            runner=runner,
            arguments=self.arguments,
        )

    @property
    def origin(self) -> Origin:
        """Return what the report says of this call, if compiling it has raised an error."""
        return {"subject": self.subject, "kind": self.kind, "arguments": list(self.arguments)}


def arguments(call: Call) -> tuple[str, ...]:
    """Show each argument of a check's call briefly, as it would be written."""
    named = (f"{key}={briefly(value)}" for key, value in call.kwargs.items())
    return (*map(briefly, call.args), *named)


def short_digest(description: object) -> str:
    """Return a short digest, by which the same call is known again in the base's run."""
    return hashlib.sha1(ascii(description).encode(), usedforsecurity=False).hexdigest()[:12]


def kind_of(call: Call) -> CallKind:
    """Return the kind of a check's call, under the present grad mode.

    Of a module, only whether it is training counts. History holds digests of these kinds, so they
    stay apart from those of `Signature.kind`, which also counts a module's tensors.
    """
    plain, flags = [], []
    for leaf in tree_leaves((call.args, dict(sorted(call.kwargs.items())))):
        if isinstance(leaf, torch.nn.Module):
            flags.append(f"training={leaf.training}")
        elif isinstance(leaf, _FLAG_TYPES):
            flags.append(briefly(leaf))
        else:
            plain.append(leaf)
    tensors = tuple(map(kind_of_tensor, tensors_in(plain)))
    return CallKind(tensors=tensors, flags=tuple(flags), grad_enabled=torch.is_grad_enabled())


def kind_of_tensor(tensor: torch.Tensor) -> TensorKind:
    """Describe a tensor without its sizes and values."""
    return TensorKind(
        dtype=dtype_name(tensor),
        rank=tensor.ndim,
        layout=_layout(tensor),
        requires_grad=tensor.requires_grad,
    )


def sizes_and_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """Return a tensor's sizes and strides, as far as it has them."""
    if tensor.is_nested or torch.nn.parameter.is_lazy(tensor):
        return ()
    return (*tensor.shape, *(tensor.stride() if tensor.layout == torch.strided else ()))


def _layout(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided:
        return str(tensor.layout).removeprefix("torch.")
    if tensor.is_contiguous():
        return "contiguous"
    return "channels_last" if tensor.is_contiguous(memory_format=torch.channels_last) else "strided"
