"""Compare what a call does to the variables of modules, classes and closures.

Both sides begin from one snapshot in one process. The eager pass's note could not serve, since the
tests that only that pass has run may have left other values.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from compileci.harness.calls import class_state, replay
from compileci.harness.calls.comparison import Rules, compare
from compileci.harness.calls.outcome import GLOBAL, Outcome, describe_error, values_of
from compileci.harness.calls.repeatable import RepeatableCall
from compileci.harness.runners.graph_breaks import is_project_file
from compileci.harness.runtime import randomness
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.spec import Call, Tolerance
from compileci.harness.values.contents import Contents, Scope, TooLargeError
from compileci.protocol.differences import Difference

_SCOPE = Scope(max_leaves=20_000)


@dataclass
class _Run:
    """One run from the snapshot."""

    #: The arguments stay alive, so that the next run's have other addresses.
    call: Call
    #: It has only the error, if there was one.
    outcome: Outcome
    generators: randomness.States
    changed: set[str]
    #: By name, the contents of the changed variables and of some others.
    variables: dict[str, Outcome]


def find_differences(call: RepeatableCall, tolerance: Tolerance | None) -> list[Difference]:
    """Return how the variables differ after a compiled run and after an eager one."""
    expected = _run(call, call.eager)
    actual = _run(call, call.compiled, also=expected.changed)
    is_comparable = actual.outcome.raises_like(expected.outcome)
    if not (actual.variables and is_comparable and actual.generators == expected.generators):
        return []
    call.globals.restore()
    wanted = _list(call.globals, actual.changed - expected.changed) | expected.variables
    rules = Rules(tolerance=tolerance, layout=False)
    found = {
        name: differences
        for name in sorted(actual.variables.keys() & wanted.keys())
        if (differences := compare(actual.variables[name], wanted[name], rules).differences())
    }
    if found:
        with replay.vary_the_unseeded(1, call.globals.modules):
            again = _run(call, call.eager, also=found).variables
        caches = _find_caches(call, found.keys() - actual.changed)
        for name in list(found):
            is_noise = name not in again or compare(again[name], wanted[name], rules).found
            if is_noise or name in caches:
                del found[name]
    return [difference for differences in found.values() for difference in differences]


def _run(call: RepeatableCall, make: Callable[[Call], Any], also: Collection[str] = ()) -> _Run:
    call.globals.restore()
    arguments, outcome = call.copy().call, Outcome()
    try:
        make(arguments)
    except Exception as error:
        outcome.error = describe_error(error)
    changed, states = call.globals.changed(), randomness.states(call.globals.generators)
    return _Run(arguments, outcome, states, changed, _list(call.globals, changed.union(also)))


def _list(snapshot: Snapshot, names: Collection[str]) -> dict[str, Outcome]:
    """List what each of these variables holds now, unless it is too large."""
    variables, found = snapshot.variables() if names else {}, {}
    for name in names:
        with suppress(TooLargeError):
            roots = {GLOBAL + name: variables[name]} if name in variables else {}
            values = values_of(Contents(roots, _SCOPE))
            found[name] = Outcome(values, changed=set(values))
            class_state.snapshot_changes(found[name])
    return found


def _find_caches(call: RepeatableCall, names: set[str]) -> set[str]:
    """Return those of the variables that eager fills at one call, and reads at the next.

    That shows as the next takes other branches, or keeps a tensor that it could have made anew. A
    library may well leave such a cache alone while it is being compiled.
    """
    if not names:
        return set()
    call.globals.restore()
    before = _list(call.globals, names)
    first = _instructions_of(call)
    filled, after = call.globals.retake(), _list(call.globals, names)
    is_another_way = _instructions_of(call) != first
    kept = (names & before.keys() & after.keys()) - filled.changed()
    return {n for n in kept if is_another_way or len(after[n].products) > len(before[n].products)}


def _instructions_of(call: RepeatableCall) -> set[tuple[types.CodeType, int]]:
    """Make the call eagerly, and return the instructions that it runs outside Python and torch."""
    found, arguments, before = set(), call.copy().call, sys.gettrace()

    def trace(frame: types.FrameType, _event: str, _arg: object) -> Any:
        if not is_project_file(frame.f_code.co_filename):
            return None
        frame.f_trace_opcodes = True
        found.add((frame.f_code, frame.f_lasti))
        return trace

    sys.settrace(trace)
    try:
        with suppress(Exception):
            call.eager(arguments)
    finally:
        sys.settrace(before)
    return found
