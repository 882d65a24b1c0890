"""Times a cell's saved calls. Only one process computes at a time."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from compileci.common import console
from compileci.common.errors import SetupError
from compileci.pipeline import installing, saved_calls
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.saved_calls import SavedCalls
from compileci.protocol import entry_points, sentences
from compileci.protocol.saved import CallOnDisk, Lap, PreparedCall
from compileci.results.header import InstalledBuild
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop
from compileci.tools.speed import figures
from compileci.tools.speed.figures import Row, Timing

#: How many kinds of call are timed for each subject.
_MAX_KINDS = 3
#: A call gets the most laps, unless it has had the fewest and has used up the seconds.
_MAX_LAPS, _MIN_LAPS, _SECONDS_PER_CALL = 21, 7, 10
#: In how many further pairs of processes a change must show again.
_CONFIRMATIONS = 2

#: One side of a comparison: a commit's saved calls, and the one of them to time.
_Side = tuple[SavedCalls, CallOnDisk]


@dataclass(frozen=True)
class Speeds:
    """The timings of one cell's saved calls."""

    cell: str
    build: InstalledBuild | None
    base: str | None
    #: Each subject's rows, the largest call first.
    rows: dict[str, list[Row]]
    #: The subjects without a saved call, each with the reason.
    refused: dict[str, str]


def measure(request: Request, spec: ShardSpec, stop: Stop) -> Speeds:
    """Save the calls that a cell's tests make, and time them, on the base too if there is one.

    Raise SetupError if the tests make no call that could be saved.
    """
    with stop.catching_signals(), ExitStack() as resources:
        with stop.catching_signals(at_once=True):
            space = installing.install(request, spec, resources)
        head = saved_calls.collect_from_change(request, spec.cell, space, stop)
        if not (head.by_subject or head.refused):
            raise SetupError("no test makes a call of a `compile` pattern or of `compile_check`")
        base = None
        if request.against:
            base = saved_calls.collect_from_base(request, head, space, stop)
        calls = [call for each in head.by_subject.values() for call in _pick_largest(each)]
        sides = [[(head, call), *_find_on_base(call, base)] for call in calls]
        rows = [Row(timing, next(iter(rest), None)) for timing, *rest in _time_all(sides, stop)]
        _confirm_changes(rows, sides, stop)
    by_subject = {
        name: [r for r in rows if r.head.call.subject == name] for name in head.by_subject
    }
    return Speeds(spec.cell.name, head.build, request.against, by_subject, head.refused)


def _pick_largest(calls: list[CallOnDisk]) -> list[CallOnDisk]:
    """Return the largest call of each kind, largest first, for the first few kinds."""
    by_kind: dict[str, CallOnDisk] = {}
    for call in sorted(calls, key=lambda call: -call.size):
        by_kind.setdefault(call.kind, call)
    return list(by_kind.values())[:_MAX_KINDS]


def _find_on_base(call: CallOnDisk, base: SavedCalls | None) -> list[_Side]:
    """Return a list of the base's counterpart of a call, which is empty if it has none.

    A counterpart has the same kind and arguments, and the same size or test: a module that the same
    test makes may have other weights there.
    """
    theirs = base.by_subject.get(call.subject, []) if base else []
    alike = [each for each in theirs if (each.kind, each.arguments) == (call.kind, call.arguments)]
    same = [each for each in alike if each.size == call.size]
    same += [each for each in alike if each.test == call.test]
    return [(base, same[0])] if base and same else []


def _confirm_changes(rows: list[Row], sides: list[list[_Side]], stop: Stop) -> None:
    """Set each row's changes to those that show again in new pairs of processes.

    One pair proves nothing: two processes may differ throughout, as in where their memory lies.
    """
    tries = {
        n: [figures.changes_beyond_noise(r.head, r.base)] for n, r in enumerate(rows) if r.base
    }
    for _ in range(_CONFIRMATIONS):
        if doubtful := [number for number in tries if figures.confirmed_changes(tries[number])]:
            console.say(f"timing {console.count(len(doubtful), 'call')} again, in new processes")
            again = _time_all([sides[number] for number in doubtful], stop)
            for number, (head, base) in zip(doubtful, again, strict=True):
                tries[number].append(figures.changes_beyond_noise(head, base))
    for number, ratios in tries.items():
        rows[number].changes = figures.confirmed_changes(ratios)


def _time_all(calls: list[list[_Side]], stop: Stop) -> Iterator[list[Timing]]:
    """Yield the timings of each call's sides, with a new stopwatch for each suite and commit."""
    services: dict[Path, Service] = {}
    with ExitStack() as stack:
        for number, sides in enumerate(calls, start=1):
            first = sides[0][1]
            what = sentences.describe_call(first.subject, first.arguments)
            console.say(f"  [{number}/{len(calls)}] {what}")
            for saved, call in sides:
                if (folder := Path(call.file).parent) not in services:
                    services[folder] = stack.enter_context(_make_stopwatch(saved, call, stop))
            yield _time_sides([(services[Path(call.file).parent], call) for _, call in sides])


def _make_stopwatch(saved: SavedCalls, call: CallOnDisk, stop: Stop) -> Service:
    """Return a stopwatch whose idle threads spin, as they do for users. In tests they sleep."""
    service = saved.make_service(entry_points.STOPWATCH, call, stop)
    tuned = {"OMP_WAIT_POLICY", "OPENBLAS_NUM_THREADS"} - os.environ.keys()
    env = {name: value for name, value in service.target.env.items() if name not in tuned}
    service.target = dataclasses.replace(service.target, env=env)
    return service


def _time_sides(sides: list[tuple[Service, CallOnDisk]]) -> list[Timing]:
    """Time the sides of one call lap by lap. They take turns, in an order that alternates."""
    timings = [Timing(call, _prepare(service, call)) for service, call in sides]
    running = [(s, t) for (s, _), t in zip(sides, timings, strict=True) if not t.prepared.problem]
    began = time.monotonic()
    for lap in range(_MAX_LAPS):
        if lap >= _MIN_LAPS and time.monotonic() - began > _SECONDS_PER_CALL:
            break
        running.reverse()
        for service, timing in list(running):
            try:
                timing.laps.append(Lap(**service.call("lap", service.target.timeout)))
            except ServiceError as error:
                timing.laps, timing.prepared = (
                    [],
                    PreparedCall(problem=f"a later call failed: {error}"),
                )
                running.remove((service, timing))
    return timings


def _prepare(service: Service, call: CallOnDisk) -> PreparedCall:
    """Have a stopwatch load and compile a call. A failure is returned as the problem."""
    try:
        reply = service.call(
            "prepare", service.target.timeout, file=call.file, subject=call.subject
        )
    except ServiceError as error:
        ending = "its process ended" if error.death else "it cannot be loaded"
        return PreparedCall(problem=f"{ending}: {error}")
    return PreparedCall(**reply)
