"""Take a call's gradients, and leave no trace on its tensors, which may be a test's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, get_gradient_edge

from compileci.harness.runtime import randomness


def edges_of(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Return where each input joins autograd's graph. Ask before the call can write to it."""
    if not torch.is_grad_enabled():
        return {}
    with torch._C.DisableTorchFunction():
        once = {id(tensor): (path, tensor) for path, tensor in reversed(tensors.items())}
        return {
            path: edge_of(tensor)
            for path, tensor in reversed(once.values())
            if tensor.requires_grad and not tensor.is_inference()
        }


def edge_of(tensor: torch.Tensor) -> Any:
    """Return where a tensor that requires a gradient joins autograd's graph."""
    if tensor.layout == torch.strided and not tensor.is_nested:
        return get_gradient_edge(tensor)
    # That function makes a view, which these tensors may not have.
    return GradientEdge(*tensor.clone().grad_fn.next_functions[0])


def nodes_behind(tensors: Iterable[torch.Tensor], up_to: Iterable[Any] = ()) -> Iterator[Any]:
    """Yield each node of their graph once, and stop short of the edges `up_to`."""
    waiting, seen = [tensor.grad_fn for tensor in tensors], {None, *(e.node for e in up_to)}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node


def has_hooks(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether the test would notice a gradient that reaches one of these tensors."""
    with torch._C.DisableTorchFunction():
        return any(tensor._backward_hooks or tensor.retains_grad for tensor in tensors)


def take(
    outputs: Sequence[torch.Tensor | None],
    edges: Sequence[Any],
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> Sequence[torch.Tensor | None]:
    """Return the gradient at each edge, or None where the outputs do not depend on it.

    Each output is weighted by a `direction` that its position fixes. Backward runs outside
    autocast, and leaves the generators and each `.grad` as they were.
    """
    with ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(randomness.preserved())
        used = {n: t for n, t in enumerate(outputs) if t is not None and t.requires_grad}
        if not (used and edges):
            return [None] * len(edges)
        _shield(stack, used.values(), edges)
        found: Sequence[torch.Tensor | None] = torch.autograd.grad(
            list(used.values()),
            list(edges),
            [direction(tensor, position) for position, tensor in used.items()],
            allow_unused=True,
            retain_graph=retain_graph or create_graph,
            create_graph=create_graph,
        )
    return found


def _shield(stack: ExitStack, outputs: Iterable[torch.Tensor], edges: Iterable[Any]) -> None:
    """Keep a backward inside the call, and have `stack` undo what it changes."""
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
    """Return weights for a result: random, as ones would hide a permutation, and the same in every
    precision.
    """
    generator = torch.Generator().manual_seed(index)
    dtype = torch.complex64 if like.is_complex() else torch.float32
    drawn = torch.rand(like.shape, generator=generator, dtype=dtype, device="cpu") + 0.5
    return (drawn if like.is_complex() else drawn.bfloat16()).to(like.device, like.dtype)
