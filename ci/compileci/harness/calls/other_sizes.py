"""Give a graph that was made for dynamic shapes other sizes, and compare it with eager again."""

from __future__ import annotations

import dataclasses

from compileci.harness.calls import noise
from compileci.harness.calls.observation import is_a_method
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.runners.base import Function
from compileci.harness.values import resizing
from compileci.harness.values.arrays import Array
from compileci.protocol.differences import Difference

#: Scales the floats that fill a larger tensor. Sorting may put equal ones in any order.
_FOR_REPEATS = 0.75


def find_differences(pair: PairedCall) -> list[Difference]:
    """Change each of the call's sizes in turn, and return the first differences.

    Call this after a compiled run. It does nothing unless the runner has `for_other_sizes`.
    """
    function = pair.runner.for_other_sizes
    if function is None:
        return []
    has_a_self = is_a_method(pair.runner.function, pair.call)
    for size in resizing.list_sizes(pair.call, has_a_self):
        for new in size.others:
            resized = dataclasses.replace(pair, call=size.change(pair.call, new, _FOR_REPEATS))
            try:
                found = _compare_tensors(resized, function)
            except EagerError:
                continue
            if found:
                change = f"with the size {new} in place of {size.value}"
                return [
                    dataclasses.replace(d.prefixed("resized"), expected=f"{d.expected} {change}")
                    for d in found
                ]
            break
    return []


def _compare_tensors(pair: PairedCall, function: Function) -> list[Difference]:
    """Compare the tensors of the result. Its numbers and strings are no part of the graph."""
    expected = pair.eager()
    comparison = pair.compare(pair.run(function, pair.copy()), expected, [Part.RESULT])
    values = expected.outcome.values
    comparison.drop([path for path in values if not isinstance(values[path], Array)])
    noise.drop_unrepeatable(comparison, pair)
    return [] if pair.draws_other_numbers(comparison) else comparison.differences()
