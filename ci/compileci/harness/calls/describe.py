"""What a report says of a call: its arguments in brief, and its kind."""

from __future__ import annotations

import enum
import hashlib

import torch
from torch.utils._pytree import tree_leaves

from compileci.harness.calls.origins import Origin
from compileci.harness.spec import Call
from compileci.harness.values.tensors import briefly, dtype_name, tensors_in
from compileci.protocol.differences import CallKind, TensorKind

_FLAG_TYPES = (bool, str, type(None), enum.Enum, torch.dtype)


def arguments(call: Call) -> tuple[str, ...]:
    """Each as it would be written, but briefly."""
    named = (f"{key}={briefly(value)}" for key, value in call.kwargs.items())
    return (*map(briefly, call.args), *named)


def signature(description: object) -> str:
    """A short digest, by which the same call is known again in the base's run."""
    return hashlib.sha1(ascii(description).encode(), usedforsecurity=False).hexdigest()[:12]


def origin(subject: str, kind: CallKind, given: tuple[str, ...]) -> Origin:
    """What the report says of the call whose compiling has raised an error."""
    return {"subject": subject, "kind": kind, "arguments": list(given)}


def kind_of(call: Call) -> CallKind:
    """Under the present grad mode. Of a module, only whether it is training counts."""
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
    """All but its sizes and values."""
    return TensorKind(
        dtype=dtype_name(tensor),
        rank=tensor.ndim,
        layout=_layout(tensor),
        requires_grad=tensor.requires_grad,
    )


def sizes_and_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """As far as it has them."""
    if tensor.is_nested:
        return ()
    return (*tensor.shape, *(tensor.stride() if tensor.layout == torch.strided else ()))


def _layout(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided:
        return str(tensor.layout).removeprefix("torch.")
    if tensor.is_contiguous():
        return "contiguous"
    return "channels_last" if tensor.is_contiguous(memory_format=torch.channels_last) else "strided"
