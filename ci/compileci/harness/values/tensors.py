"""Find, copy and replace the tensors in arguments of any shape: containers, objects, modules."""

from __future__ import annotations

import collections
import copy
import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from compileci.harness.spec import Call
from compileci.harness.values import objects

#: Deep enough for the modules of a large model, and far from Python's recursion limit.
_MAX_DEPTH = 60


def attributes(value: object) -> dict[str, Any] | None:
    """What an object holds, or None for a class, a function or a value without attributes."""
    if isinstance(value, (type, enum.Enum)) or inspect.isroutine(value) or inspect.ismodule(value):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if objects.slots(type(value)) and not objects.is_machinery(type(value)):
        return objects.attributes(value)
    return getattr(value, "__dict__", None)


def tensors_in(value: object) -> list[torch.Tensor]:
    """Each tensor once, in an order that a copy of the value shares."""
    found: list[torch.Tensor] = []
    seen: set[int] = set()

    def visit(item: object, depth: int) -> None:
        if id(item) in seen or depth > _MAX_DEPTH:
            return
        seen.add(id(item))
        children: Iterable[object] = ()
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple, collections.deque)):
            children = item
        elif held := (item if isinstance(item, dict) else attributes(item)):
            children = held.values() if isinstance(held, Mapping) else ()
        for child in children:
            visit(child, depth + 1)

    visit(value, 0)
    return found


def with_tensors(value: Any, replacements: Iterable[Any]) -> Any:
    """A deep copy that holds the replacements where `tensors_in` finds the originals."""
    pairs = zip(tensors_in(value), replacements, strict=True)
    return copy.deepcopy(value, {id(old): new for old, new in pairs})


class Inputs:
    """A call's own copy of its arguments, with their strides, offsets and shared memory."""

    def __init__(self, call: Call, change: Callable[[Any], Any] = lambda tensor: tensor) -> None:
        given = (call.args, call.kwargs)
        memo: dict[int, Any] = {}
        self.tensors: list[torch.Tensor] = []
        #: What gradients are taken for. They stay as they are when the call writes to `tensors`.
        self.leaves: list[torch.Tensor] = []
        for original in tensors_in(given):
            tensor = change(copy.deepcopy(original.detach(), memo))
            if isinstance(original, torch.nn.Parameter):
                tensor = torch.nn.Parameter(tensor, original.requires_grad)
            if original.requires_grad:
                self.leaves.append(tensor.requires_grad_())
            if not original.is_leaf:  # autograd lets a function write to this, but not to a leaf
                with torch.enable_grad():
                    tensor = tensor.clone()
            self.tensors.append(tensor)
        self.args, self.kwargs = with_tensors(given, self.tensors)

    @property
    def call(self) -> Call:
        """The copy as a call."""
        return Call(*self.args, **self.kwargs)

    def given_to(self, function: Callable[..., Any]) -> Any:
        """Call a function with these arguments."""
        return function(*self.args, **self.kwargs)


def is_inexact(tensor: torch.Tensor) -> bool:
    """Whether it is floating or complex, and so can have a gradient."""
    return bool(tensor.is_floating_point() or tensor.is_complex())


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """In double precision, if it is inexact."""
    if not is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def briefly(value: Any) -> str:
    """Show a value briefly, with tensors as `dtype[shape]`."""
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value)}{list(value.shape)}"
    if isinstance(value, (list, tuple)):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening + ", ".join(map(briefly, value)) + closing
    return type(value).__name__ if isinstance(value, torch.nn.Module) else repr(value)[:80]


def dtype_name(tensor: torch.Tensor) -> str:
    """Such as `float32`."""
    return str(tensor.dtype).removeprefix("torch.")
