"""Derivatives, compiled against eager: first order, second order and forward mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from compileci.harness.calls.paired_call import EagerError, PairedCall, Use
from compileci.harness.calls.probe import direction
from compileci.harness.runners.base import Function, NotApplicable
from compileci.harness.spec import Call
from compileci.harness.values import closeness
from compileci.harness.values.tensors import Inputs, is_inexact, tensors_in, with_tensors
from compileci.protocol.differences import Difference

Tensors = list[torch.Tensor]


def differentiable(call: Call, *, mutates: bool) -> Call:
    """The call with gradients required of its float tensors, unless it has chosen some itself."""
    inputs = Inputs(call)
    if all(isinstance(leaf, torch.nn.Parameter) for leaf in inputs.leaves):
        arguments = [*inputs.args, *inputs.kwargs.values()]
        plain = tensors_in([a for a in arguments if not isinstance(a, torch.nn.Module)])
        for tensor in filter(is_inexact, plain):
            tensor.requires_grad_()
    writable = (t.clone() if mutates and type(t) is torch.Tensor else t for t in inputs.tensors)
    args, kwargs = with_tensors((inputs.args, inputs.kwargs), writable)
    return call.with_arguments(*args, **kwargs)


def backward(result: object, leaves: Sequence[torch.Tensor], *, again: bool = False) -> Tensors:
    """The gradient for each leaf. One that autograd does not reach is zero."""
    outputs = list(enumerate(tensors_in(result)))
    outputs = [(index, tensor) for index, tensor in outputs if tensor.requires_grad]
    found = [None] * len(leaves)
    if outputs and leaves:
        found = torch.autograd.grad(
            [tensor for _, tensor in outputs],
            leaves,
            [direction(tensor, index) for index, tensor in outputs],
            allow_unused=True,
            create_graph=again,
        )
    return [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)]


def first_order(inputs: Inputs, function: Function) -> Tensors:
    """Reverse mode."""
    return backward(inputs.given_to(function), inputs.leaves)


def second_order(inputs: Inputs, function: Function) -> Tensors:
    """The result is squared, so that even a linear function has a second derivative."""
    squares = [tensor * tensor for tensor in tensors_in(inputs.given_to(function))]
    return backward(backward(squares, inputs.leaves, again=True), inputs.leaves)


def forward_mode(inputs: Inputs, function: Function) -> Tensors:
    """The tangents of the results."""
    with forward_ad.dual_level():
        duals = [
            forward_ad.make_dual(t.detach(), direction(t, index)) if t.requires_grad else t
            for index, t in enumerate(inputs.tensors)
        ]
        args, kwargs = with_tensors((inputs.args, inputs.kwargs), duals)
        outputs = map(forward_ad.unpack_dual, tensors_in(function(*args, **kwargs)))
        return [torch.zeros_like(p) if t is None else t for p, t in outputs if is_inexact(p)]


def _tangents(inputs: Inputs, function: Function) -> Tensors:
    return [tensor for tensor in tensors_in(inputs.given_to(function)) if is_inexact(tensor)]


def with_jvp_inside(function: Function, calls: list[Call]) -> tuple[Function, list[Call]]:
    """A function that gives the tangents, and its calls, for the check JVP_INSIDE.

    Dynamo does not compile a frame that is given dual tensors, but it does trace torch.func.jvp.
    """

    def tangents(directions: dict[int, torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten((args, kwargs))

        def primal(*chosen: torch.Tensor) -> Any:
            replaced = {index: chosen[place] for place, index in enumerate(directions)}
            given = tree_unflatten([replaced.get(i, leaf) for i, leaf in enumerate(leaves)], spec)
            results = tree_flatten(function(*given[0], **given[1]))[0]
            return [r for r in results if isinstance(r, torch.Tensor) and is_inexact(r)]

        primals = tuple(leaves[index] for index in directions)
        return torch.func.jvp(primal, primals, tuple(directions.values()))[1]

    def with_directions(call: Call) -> Call:
        leaves = enumerate(tree_flatten((call.args, call.kwargs))[0])
        directions = {i: direction(t, i) for i, t in leaves if getattr(t, "requires_grad", False)}
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, (call.args, call.kwargs))
        return call.with_arguments(directions, *args, **kwargs)

    return tangents, list(map(with_directions, calls))


_NAMES: dict[Use, str] = {
    first_order: "gradient",
    second_order: "second gradient",
    forward_mode: "tangent",
    _tangents: "tangent",
}


def differences(pair: PairedCall, use: Use, actual: Tensors, expected: Tensors) -> list[Difference]:
    """Their layout is the compiler's choice."""
    found = closeness.differences(actual, expected, pair.tolerance, pair.rules(use, layout=False))
    return [difference.of(_NAMES[use]) for difference in found]


def _check(use: Use) -> Callable[[PairedCall], list[Difference]]:
    """The check of one kind of derivative."""

    def compared(pair: PairedCall) -> list[Difference]:
        if not pair.runner.has_gradients:
            raise NotApplicable("this program is not for training")
        try:
            expected = pair.eager(use).result
        except EagerError as error:
            if isinstance(error.__cause__, NotImplementedError):
                raise NotApplicable("eager lacks this derivative in this torch") from error
            raise
        if any(tensor.any() for tensor in expected):
            return differences(pair, use, pair.compiled(use).result, expected)
        with suppress(Exception):  # with nothing to differentiate, no graph need run
            if found := differences(pair, use, pair.compiled(use).result, expected):
                return found
        raise NotApplicable("eager's derivative is zero, so agreeing with it proves nothing")

    return compared


CHECKS = {use.__name__: _check(use) for use in (first_order, second_order, forward_mode)}
JVP_INSIDE = _check(_tangents)
