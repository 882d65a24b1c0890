"""Give a graph that was made for dynamic shapes other sizes, and compare it with eager again."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from compileci.harness.calls import noise
from compileci.harness.calls.observation import is_a_method
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.runners.base import Function
from compileci.harness.spec import Call
from compileci.harness.values import resizing
from compileci.harness.values.arrays import Array
from compileci.harness.values.resizing import Shapes
from compileci.protocol.differences import Difference


def find_differences(pair: PairedCall) -> list[Difference]:
    """Compare the call at each of its other sizes that eager accepts, until one fails.

    Call this after a compiled run. It does nothing unless the runner has a `dynamic_graph`.
    """
    graph = pair.runner.dynamic_graph
    if graph is None:
        return []
    has_a_self = is_a_method(pair.runner.function, pair.call)
    for shapes in dict.fromkeys([*_list_shapes(pair.call, has_a_self), *graph.crossing_shapes()]):
        call = resizing.with_shapes(pair.call, has_a_self, shapes)
        pair.record.other_shapes = resizing.shapes_of(call)
        words = f"for tensors of {' and '.join(str(list(s)) for s in pair.record.other_shapes)}"
        try:
            found = _compare_tensors(dataclasses.replace(pair, call=call), graph.function)
        except EagerError:
            continue
        except RuntimeError as error:
            error.args = (str(error).replace("\n", f"\nIt fails {words}.\n", 1),)
            raise
        if found:
            return [
                dataclasses.replace(d.prefixed("resized"), expected=f"{d.expected} {words}")
                for d in found
            ]
    pair.record.other_shapes = ()
    return []


def _list_shapes(call: Call, has_a_self: bool) -> Iterator[Shapes]:
    """Yield other shapes, which show a size that has become a constant of the graph.

    Each size is made larger and smaller, in all axes that have it. Then all grow at once, for
    sizes that depend on each other.
    """
    own, sizes = resizing.shapes_of(call), resizing.list_sizes(call, has_a_self)
    changes = [{size.value: new} for size in sizes for new in (*size.others, size.value + 1)]
    for change in [*changes, {size.value: size.value + 1 for size in sizes}] if sizes else ():
        yield tuple(tuple(change.get(size, size) for size in shape) for shape in own)


def _compare_tensors(pair: PairedCall, function: Function) -> list[Difference]:
    """Compare the tensors of the result. Its numbers and strings are no part of the graph."""
    expected = pair.eager()
    comparison = pair.compare(pair.run(function, pair.copy()), expected, [Part.RESULT])
    values = expected.outcome.values
    comparison.drop([path for path in values if not isinstance(values[path], Array)])
    noise.drop_unrepeatable(comparison, pair)
    return comparison.differences()
