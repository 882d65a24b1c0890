"""Give a graph that was made for dynamic shapes other sizes, and compare it with eager again."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

import torch

from compileci.harness.calls import noise
from compileci.harness.calls.comparison import Comparison
from compileci.harness.calls.observation import is_a_method
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import CallRun, EagerError, PairedCall
from compileci.harness.calls.undefined import OperatorWatch
from compileci.harness.runners.base import Crossing, DynamicGraph, Function
from compileci.harness.spec import Call
from compileci.harness.values import resizing
from compileci.harness.values.arrays import Array
from compileci.harness.values.resizing import Shapes
from compileci.harness.values.rounding import LIMITS
from compileci.protocol.differences import Difference, MismatchSize

#: How many of the calls that break a condition are traced in their turn.
_MAX_TRACES = 32
#: The most that a long sum's rounding may come to, as a share of the result's range.
_ROUNDING_SHARE = LIMITS[torch.float32].cap


def find_differences(pair: PairedCall) -> list[Difference]:
    """Compare the call at other sizes that eager accepts, until one fails.

    Call this after a compiled run. It does nothing unless the runner has a `dynamic_graph`.
    Beyond one condition there may be another, as in `h > 64 and w > 64`. So a call that has broken
    a condition is traced too, for more of them. The pair's record notes if a limit has ended that.
    """
    graph = pair.runner.dynamic_graph
    if graph is None:
        return []
    has_a_self = is_a_method(pair.runner.function, pair.call)
    crossings = {each.name: each for each in graph.list_crossings(None)}
    waiting = [Crossing("", [shapes]) for shapes in _list_shapes(pair.call, has_a_self)]
    waiting += crossings.values()
    accepted, traces, record = {resizing.shapes_of(pair.call)}, 0, pair.record
    for name, candidates, is_a_sample in waiting:
        record.has_untried_sizes |= not candidates
        for shapes in itertools.takewhile(lambda s: s not in accepted, candidates):
            call = resizing.with_shapes(pair.call, has_a_self, shapes)
            resized = dataclasses.replace(pair, call=call)
            try:
                expected = resized.eager()
            except EagerError:
                continue
            record.other_shapes = resizing.shapes_of(call)
            if found := _compare_resized(resized, graph, expected):
                return found
            accepted.add(shapes)
            traces += bool(name)
            record.has_untried_sizes |= is_a_sample or traces > _MAX_TRACES
            if name and not is_a_sample and traces <= _MAX_TRACES:
                new = {c.name: c for c in graph.list_crossings(call) if c.name not in crossings}
                crossings |= new
                waiting.extend(new.values())
            break
    pair.record.other_shapes = ()
    return []


def _compare_resized(pair: PairedCall, graph: DynamicGraph, expected: CallRun) -> list[Difference]:
    """Compare a resized call, and say in each difference or error what the shapes are."""
    words = f"for tensors of {' and '.join(str(list(s)) for s in resizing.shapes_of(pair.call))}"
    try:
        comparison = _compare_tensors(pair, graph.function, expected)
    except RuntimeError as error:
        error.args = (str(error).replace("\n", f"\nIt fails {words}.\n", 1),)
        raise
    noise.drop_unrepeatable(comparison, pair)
    found = comparison.differences()
    if found and _may_be_left_open(found, pair) and _agrees_with_a_new_graph(pair, graph):
        return []
    return [
        dataclasses.replace(each.prefixed("resized"), expected=f"{each.expected} {words}")
        for each in found
    ]


def _may_be_left_open(found: list[Difference], pair: PairedCall) -> bool:
    """Return whether a long sum's rounding, or what torch leaves open, could explain all of these.

    Resizing repeats values, and a sort may put equal ones in any order.
    """
    watch = OperatorWatch()
    try:
        with watch:
            pair.eager()
    except EagerError:  # what cannot be watched has no excuse
        return False

    def is_open(size: MismatchSize) -> bool:
        is_small = size.distance <= _ROUNDING_SHARE * size.span
        return bool(watch.reason) or (watch.has_picked_among_equals if size.integers else is_small)

    return all(each.size and is_open(each.size) for each in found)


def _agrees_with_a_new_graph(pair: PairedCall, graph: DynamicGraph) -> bool:
    """Return whether a graph that is made for these very sizes gives the same result.

    That has the same runtime's rounding and order, and takes eager's side of every branch.
    """
    try:
        expected = pair.run(graph.make_another(pair.copy), pair.copy())
    except Exception:
        return False
    return not _compare_tensors(pair, graph.function, expected).found


def _list_shapes(call: Call, has_a_self: bool) -> Iterator[Shapes]:
    """Yield other shapes, which show a size that has become a constant of the graph.

    Each size is made larger and smaller, in all axes that have it. Then all grow at once, for
    sizes that depend on each other.
    """
    own, sizes = resizing.shapes_of(call), resizing.list_sizes(call, has_a_self)
    changes = [{size.value: new} for size in sizes for new in (*size.others, size.value + 1)]
    for change in [*changes, {size.value: size.value + 1 for size in sizes}] if sizes else ():
        yield tuple(tuple(change.get(size, size) for size in shape) for shape in own)


def _compare_tensors(pair: PairedCall, function: Function, expected: CallRun) -> Comparison:
    """Compare the tensors of the result. Its numbers and strings are no part of the graph."""
    comparison = pair.compare(pair.run(function, pair.copy()), expected, [Part.RESULT])
    sides = comparison.actual.values, comparison.expected.values
    tensors = {path for side in sides for path in side if isinstance(side[path], Array)}
    comparison.drop(comparison.expected.values.keys() - tensors)
    return comparison
