"""Take a call's gradients on the test's own tensors, and leave no trace on them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from compileci.harness.runtime import randomness


def edges_of(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Before the call: where each input joins the graph. That holds even if it is written to."""
    if not torch.is_grad_enabled():
        return {}
    with torch._C.DisableTorchFunction():
        once = {id(tensor): (path, tensor) for path, tensor in reversed(tensors.items())}
        return {
            path: get_gradient_edge(tensor)
            for path, tensor in reversed(once.values())
            if tensor.requires_grad and not tensor.is_inference()
        }


def nodes_behind(tensors: Iterable[torch.Tensor], up_to: Iterable[Any] = ()) -> Iterator[Any]:
    """Yield each node of their graph once, and stop short of the edges `up_to`."""
    waiting, seen = [tensor.grad_fn for tensor in tensors], {None, *(e.node for e in up_to)}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node


def has_hooks(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether the test would notice a gradient that reaches one of them."""
    with torch._C.DisableTorchFunction():
        return any(tensor._backward_hooks or tensor.retains_grad for tensor in tensors)


def gradients(
    outputs: dict[str, torch.Tensor], edges: dict[str, Any], *, retain: bool
) -> dict[str, torch.Tensor]:
    """By the input's path, for those that the outputs depend on. It runs outside autocast."""
    with ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(randomness.kept())
        outputs = {path: tensor for path, tensor in outputs.items() if tensor.requires_grad}
        if not outputs:
            return {}
        _shield(stack, outputs.values(), edges.values())
        found = torch.autograd.grad(
            list(outputs.values()),
            list(edges.values()),
            [direction(tensor, zlib.crc32(path.encode())) for path, tensor in outputs.items()],
            allow_unused=True,
            retain_graph=retain,
        )
    return {path: each for path, each in zip(edges, found, strict=True) if each is not None}


def _shield(stack: ExitStack, outputs: Iterable[torch.Tensor], edges: Iterable[Any]) -> None:
    for node in {edge.node for edge in edges}:
        if hasattr(node, "variable"):  # a backward in Python may write to `.grad` itself
            stack.callback(setattr, node.variable, "grad", node.variable.grad)
            node.variable.grad = None
        else:  # one input may stem from another, by code that is no part of this call
            stack.callback(node.register_hook(lambda given, _: (None,) * len(given)).remove)
    for node in nodes_behind(outputs):
        if isinstance(node, BackwardCFunction):  # it may delete what it has kept on its context
            stack.callback(vars(node).update, dict(vars(node)))


def direction(like: torch.Tensor, index: int) -> torch.Tensor:
    """Random, since ones would hide a permutation, and the same in every precision."""
    generator = torch.Generator().manual_seed(index)
    dtype = torch.complex64 if like.is_complex() else torch.float32
    drawn = torch.rand(like.shape, generator=generator, dtype=dtype, device="cpu") + 0.5
    return (drawn if like.is_complex() else drawn.bfloat16()).to(like.device, like.dtype)
