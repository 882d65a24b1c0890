"""Give a graph that was made for dynamic shapes other sizes, and compare it with eager again."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

from compileci.harness.calls import noise
from compileci.harness.calls.observation import is_a_method
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.runners.base import Function
from compileci.harness.spec import Call
from compileci.harness.values import resizing
from compileci.harness.values.arrays import Array
from compileci.protocol.differences import Difference

#: Scales the floats that fill a larger tensor. Sorting may put equal ones in any order.
_FOR_REPEATS = 0.75


def find_differences(pair: PairedCall) -> list[Difference]:
    """Compare the call at each of its other sizes that eager accepts, until one differs.

    Call this after a compiled run. It does nothing unless the runner has `for_other_sizes`.
    """
    function = pair.runner.for_other_sizes
    if function is None:
        return []
    for call, change in _resize(pair.call, is_a_method(pair.runner.function, pair.call)):
        with suppress(EagerError):
            if found := _compare_tensors(dataclasses.replace(pair, call=call), function):
                return [
                    dataclasses.replace(d.prefixed("resized"), expected=f"{d.expected} {change}")
                    for d in found
                ]
    return []


def _resize(call: Call, has_a_self: bool) -> Iterator[tuple[Call, str]]:
    """Yield the call with other sizes, each with words for the change.

    The exporter drops a branch on a size without a word. So each size is made larger, smaller, of
    the other parity and least. Then all grow at once, for sizes that depend on each other.
    """
    sizes = resizing.list_sizes(call, has_a_self)
    for size in sizes:
        for new in dict.fromkeys([*size.others, size.value + 1, 2]):
            if new != size.value:
                words = f"with the size {new} in place of {size.value}"
                yield size.change(call, new, _FOR_REPEATS), words
    if len(sizes) > 1:
        for size in sorted(sizes, key=lambda size: -size.value):
            call = size.change(call, size.value + 1, _FOR_REPEATS)
        yield call, "with each size larger by 1"


def _compare_tensors(pair: PairedCall, function: Function) -> list[Difference]:
    """Compare the tensors of the result. Its numbers and strings are no part of the graph."""
    expected = pair.eager()
    comparison = pair.compare(pair.run(function, pair.copy()), expected, [Part.RESULT])
    values = expected.outcome.values
    comparison.drop([path for path in values if not isinstance(values[path], Array)])
    noise.drop_unrepeatable(comparison, pair)
    return [] if pair.draws_other_numbers(comparison) else comparison.differences()
