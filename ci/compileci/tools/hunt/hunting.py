"""Hunts in each cell in turn, with a process for each core."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from compileci.causes.cause import Cause, causes_of
from compileci.causes.known import KnownFailure
from compileci.common import console
from compileci.common.errors import SetupError
from compileci.pipeline import installing, output_folder, saved_calls
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.saved_calls import SavedCalls
from compileci.protocol import entry_points
from compileci.protocol.saved import CallOnDisk, Round, RoundResult
from compileci.results.hunts import Hunt
from compileci.results.outcomes import FailedAttempt, Result
from compileci.running import machine
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop
from compileci.tools.hunt import reporting
from compileci.tools.hunt.findings import FindingRecorder, cause_of_crash
from compileci.tools.hunt.suspects import Suspect, Suspects
from compileci.tools.hunt.turns import Turns

_RESULT = TypeAdapter(RoundResult)
#: The time between two lines of progress.
_PROGRESS_SECONDS = 60
#: The least time that a hunter gets to start, however short the tests' timeout is.
_STARTUP_SECONDS = 120
#: The share of a hunt's time that may go into confirming.
_CONFIRMING_SHARE = 1 / 3


def hunt(
    request: Request, specs: list[ShardSpec], record: Hunt, seconds: float, stop: Stop
) -> None:
    """Hunt in these cells, which share the seconds equally, and add the results to `record`.

    The record is written to the output folder after each finding, and at the end.
    """
    known = request.project.known_failures()
    output_folder.create(request.out)
    with stop.catching_signals():
        try:
            for spec in specs:
                _hunt_in_cell(request, spec, record, known, seconds / len(specs), stop)
        except KeyboardInterrupt:
            record.problems.append("the hunt was cancelled")
        record.write(request.out)


def _hunt_in_cell(
    request: Request,
    spec: ShardSpec,
    record: Hunt,
    known: list[KnownFailure],
    seconds: float,
    stop: Stop,
) -> None:
    """Install a cell, save its calls and hunt in them.

    A failure to set up is noted as a problem.
    """
    with ExitStack() as resources:
        try:
            with stop.catching_signals(at_once=True):
                space = installing.install(request, spec, resources)
            saved = saved_calls.collect_from_change(request, spec.cell, space, stop)
        except SetupError as error:
            console.say(f"error: {error}\n{error.log}".rstrip())
            record.problems.append(f"{spec.cell.name}: {error}")
            return
        record.not_hunted |= saved.refused
        _CellHunt(request, saved, record, known, time.monotonic() + seconds, stop).run()


@dataclass
class _CellHunt:
    """The hunt in one cell, in which each thread drives hunter processes of its own."""

    request: Request
    saved: SavedCalls
    record: Hunt
    known: list[KnownFailure]
    deadline: float
    stop: Stop
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _last_progress_at: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        cell, record = self.saved.cell.name, self.record
        self._turns = Turns(
            self.saved.by_subject, record.before.subjects.get(cell, {}), record.seed
        )
        record.functions[cell] = {name: each.hunted for name, each in self._turns.subjects.items()}
        device = self.request.project.matrix.file.devices[self.saved.cell.device]
        workers = self.request.workers or machine.worker_count_on(device)
        seconds = _CONFIRMING_SHARE * (self.deadline - time.monotonic())
        self._late, self._suspects = self.deadline - seconds, Suspects(workers * seconds)
        findings = self._findings = FindingRecorder(
            self.saved, record, self.known, self.request.out, self.stop, self._suspects
        )
        subjects = console.count(len(self.saved.by_subject), "function")
        console.say(f"  hunting in {subjects}; {console.count(workers, 'worker')}")
        with ThreadPoolExecutor(workers) as pool:
            for work in [pool.submit(self._work) for _ in range(workers)]:
                work.result()
        left = (each for each in self._suspects.waiting if not findings.is_explained(each))
        record.suspects += [findings.make_finding(each, each.cause) for each in left]
        reporting.draft_and_merge(record, findings.confirmed, self.request.out, workers)
        if not any(each.compared for each in record.functions[cell].values()):
            record.problems.append(f"{cell}: no variation of any call could be compared")

    def _work(self) -> None:
        """Run rounds and confirm their failures in this thread, with one hunter for each suite."""
        services: dict[Path, Service] = {}
        with ExitStack() as stack:

            def service_for(call: CallOnDisk) -> Service:
                if (folder := Path(call.file).parent) not in services:
                    service = self.saved.make_service(entry_points.HUNTER, call, self.stop)
                    services[folder] = stack.enter_context(service)
                return services[folder]

            while time.monotonic() < self.deadline and (turn := self._turns.next_round()):
                wanted, call = turn
                for suspect in self._run_round(service_for(call), wanted, call):
                    self._findings.note(suspect)
                self._confirm(service_for, is_late=time.monotonic() > self._late)
                self._show_progress()
            self._confirm(service_for, is_late=True)

    def _confirm(self, service_for: Callable[[CallOnDisk], Service], *, is_late: bool) -> None:
        while suspect := self._suspects.take(is_late=is_late):
            began = time.monotonic()
            self._findings.confirm(service_for(suspect.call), suspect)
            self._suspects.spend(time.monotonic() - began)

    def _run_round(self, service: Service, wanted: Round, call: CallOnDisk) -> list[Suspect]:
        """Run one round, count its variations, and return its failures for confirming."""
        began, hunted = time.monotonic(), self._turns.subjects[wanted.subject].hunted
        result = RoundResult()
        try:
            service.call("start", max(service.target.timeout, _STARTUP_SECONDS))
            began = time.monotonic()
            left = self.deadline - began
            reply = service.call("hunt", service.target.timeout, wanted=wanted, seconds=left)
            result = _RESULT.validate_python(reply)
            causes = [(each.steps, cause_of_crash(each.crash)) for each in result.candidates]
        except ServiceError as error:
            result.errors = 1
            causes = []
            if error.death and error.progress:
                causes.append((error.progress, _cause_of_death(error)))
            if not error.death:
                self.record.not_hunted[wanted.subject] = f"a saved call cannot be varied: {error}"
        if result.unjudged:
            self.record.not_hunted[wanted.subject] = f"compileci failed on {result.unjudged}"
        with self._lock:
            hunted.compared += result.compared
            hunted.refused += result.refused
            hunted.dropped += result.dropped
        has_failed = bool(result.errors) and not result.compared
        seconds = time.monotonic() - began
        self._turns.finish_round(
            wanted.subject, seconds, compared=result.compared, has_failed=has_failed
        )
        return [Suspect(wanted, call, steps, cause) for steps, cause in causes]

    def _show_progress(self) -> None:
        with self._lock:
            now = time.monotonic()
            if self._last_progress_at + _PROGRESS_SECONDS <= now < self.deadline:
                self._last_progress_at = now
                compared = console.count(self.record.compared, "variation")
                console.say(f"  {compared} so far; {console.duration(self.deadline - now)} left")


def _cause_of_death(error: ServiceError) -> Cause:
    """Return the cause that a test would get if its process had died in this way."""
    return causes_of(Result("failed", failures=(FailedAttempt((), error.death, error.log),)))[0]
