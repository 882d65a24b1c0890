"""The checks of derivatives: first order, second order and forward mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from compileci.harness.calls import gradients
from compileci.harness.calls.gradients import direction
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.checks.request import Check
from compileci.harness.runners.base import Function, NotApplicable
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs, with_tensors
from compileci.harness.values.tensors import is_inexact
from compileci.harness.values.walking import tensors_in
from compileci.protocol.differences import Difference

Tensors = list[torch.Tensor]


def require_gradients(call: Call, *, mutates: bool) -> Call:
    """Return the call with gradients required of its float tensors, unless it has chosen some."""
    inputs = Inputs(call)
    if all(isinstance(leaf, torch.nn.Parameter) for leaf in inputs.leaves):
        arguments = [*inputs.args, *inputs.kwargs.values()]
        plain = tensors_in([a for a in arguments if not isinstance(a, torch.nn.Module)])
        for tensor in filter(is_inexact, plain):
            tensor.requires_grad_()
    writable = (t.clone() if mutates and type(t) is torch.Tensor else t for t in inputs.tensors)
    args, kwargs = with_tensors((inputs.args, inputs.kwargs), writable)
    return call.with_arguments(*args, **kwargs)


def _gradients_of(
    result: object, leaves: Sequence[torch.Tensor], *, create_graph: bool = False
) -> Tensors:
    """Return the gradient for each leaf. One that autograd does not reach is zero."""
    edges = list(map(gradients.edge_of, leaves))
    found = gradients.take(tensors_in(result), edges, create_graph=create_graph)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)]


def _first_order(inputs: Inputs, function: Function) -> Tensors:
    return _gradients_of(inputs.given_to(function), inputs.leaves)


def _first_order_with_state(inputs: Inputs, function: Function) -> Tensors:
    """Also differentiate what the call leaves in its arguments, such as a loss on `self`."""
    before = [tensor.grad_fn for tensor in inputs.tensors]
    results = tensors_in(inputs.given_to(function))
    state = tensors_in((results, inputs.args, inputs.kwargs))[len(results) :]
    # Each keeps its position, which fixes its weights.
    made = (torch.empty(0) if t.grad_fn in (None, *before) else t for t in state)
    return _gradients_of([*results, *made], inputs.leaves)


def _second_order(inputs: Inputs, function: Function) -> Tensors:
    """Return second derivatives of the squared result, so that even a linear function has some."""
    squares = [tensor * tensor for tensor in tensors_in(inputs.given_to(function))]
    return _gradients_of(_gradients_of(squares, inputs.leaves, create_graph=True), inputs.leaves)


def _forward_mode(inputs: Inputs, function: Function) -> Tensors:
    """Return the tangents of the results."""
    with forward_ad.dual_level():
        duals = [
            forward_ad.make_dual(t.detach(), direction(t, index)) if t.requires_grad else t
            for index, t in enumerate(inputs.tensors)
        ]
        args, kwargs = with_tensors((inputs.args, inputs.kwargs), duals)
        outputs = map(forward_ad.unpack_dual, tensors_in(function(*args, **kwargs)))
        return [torch.zeros_like(p) if t is None else t for p, t in outputs if is_inexact(p)]


def _returned_tangents(inputs: Inputs, function: Function) -> Tensors:
    """Return the tangents that a function from `with_jvp_inside` gives as its result."""
    return [tensor for tensor in tensors_in(inputs.given_to(function)) if is_inexact(tensor)]


def with_jvp_inside(function: Function, calls: list[Call]) -> tuple[Function, list[Call]]:
    """Return a function that gives the tangents, and its calls, for the check `JVP_INSIDE`.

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


def _derivative_check(name: str, use: Callable[[Inputs, Function], Tensors]) -> Check:
    """Return the check that compares what `use` gives. Its layout is the compiler's choice."""

    def differences(pair: PairedCall) -> list[Difference]:
        if not pair.runner.has_gradients:
            raise NotApplicable("this program is not for training")
        keeps_state = use is _first_order and pair.runner.config.traits.uses_dynamo
        pair = dataclasses.replace(pair, use=_first_order_with_state if keeps_state else use)
        try:
            expected = pair.eager()
        except EagerError as error:
            if isinstance(error.__cause__, NotImplementedError):
                raise NotApplicable("eager lacks this derivative in this torch") from error
            raise
        is_zero = not any(tensor.any() for tensor in expected.result)
        # With nothing to differentiate, no graph need run.
        with suppress(Exception) if is_zero else nullcontext():
            comparison = pair.compare(pair.compiled(), expected, [Part.RESULT], layout=False)
            if comparison.found or not is_zero:
                return [difference.prefixed(name) for difference in comparison.differences()]
        raise NotApplicable("eager's derivative is zero, so agreeing with it proves nothing")

    is_plain = use is _first_order
    return Check(name, differences, counts_recompiles=is_plain, can_be_a_script=is_plain)


#: The checks, by the `mode` of `compile_check.gradients`.
CHECKS = {
    "first_order": _derivative_check("gradient", _first_order),
    "second_order": _derivative_check("second gradient", _second_order),
    "forward_mode": _derivative_check("tangent", _forward_mode),
}
JVP_INSIDE = _derivative_check("tangent", _returned_tangents)
