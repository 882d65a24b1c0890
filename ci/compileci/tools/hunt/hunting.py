"""Hunt in each cell in turn, with a process for each core."""

from __future__ import annotations

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from compileci.causes.cause import Cause, causes_of
from compileci.causes.known import KnownFailure
from compileci.common import console, files
from compileci.common.errors import SetupError
from compileci.pipeline import installing, saved_calls
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.saved_calls import SavedCalls
from compileci.protocol.saved import CallOnDisk, Round, RoundResult
from compileci.results.hunts import Hunt
from compileci.results.outcomes import Failure, Result
from compileci.running import machine
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop
from compileci.tools.hunt.findings import Findings, Suspect, of_crash
from compileci.tools.hunt.turns import Turns

_HUNTER = "compileci.harness.services.hunter:Hunter"
_RESULT = TypeAdapter(RoundResult)
_PROGRESS_SECONDS, _STARTUP_SECONDS = 60, 120


def hunt(request: Request, specs: list[ShardSpec], found: Hunt, seconds: float, stop: Stop) -> None:
    """Add to `found`, which is on disk after each finding. The cells share the seconds."""
    known = request.project.known_failures()
    if not request.out.exists():
        files.replace(request.out / ".gitignore", b"*\n")
    with stop.catching_signals():
        try:
            for spec in specs:
                _hunt_in(request, spec, found, known, seconds / len(specs), stop)
        except KeyboardInterrupt:
            found.problems.append("the hunt was cancelled")
        found.write(request.out)


def _hunt_in(
    request: Request,
    spec: ShardSpec,
    found: Hunt,
    known: list[KnownFailure],
    seconds: float,
    stop: Stop,
) -> None:
    with ExitStack() as resources:
        try:
            with stop.catching_signals(at_once=True):
                space = installing.install(request, spec, resources)
            saved = saved_calls.of_the_change(request, spec.cell, space, stop)
        except SetupError as error:
            console.say(f"error: {error}\n{error.log}".rstrip())
            found.problems.append(f"{spec.cell.name}: {error}")
            return
        found.not_hunted |= saved.refused
        _CellHunt(request, saved, found, known, time.monotonic() + seconds, stop).run()


@dataclass
class _CellHunt:
    request: Request
    saved: SavedCalls
    found: Hunt
    known: list[KnownFailure]
    deadline: float
    stop: Stop
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _told: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        cell, found = self.saved.cell.name, self.found
        self._turns = Turns(self.saved.by_subject, found.before.subjects.get(cell, {}), found.seed)
        found.functions[cell] = {name: each.hunted for name, each in self._turns.quarries.items()}
        self._findings = Findings(self.saved, found, self.known, self.request.out, self.stop)
        workers = self.request.workers or machine.worker_count()
        subjects = console.count(len(self.saved.by_subject), "function")
        console.say(f"  hunting in {subjects}; {console.count(workers, 'worker')}")
        with ThreadPoolExecutor(workers) as pool:
            for work in [pool.submit(self._work) for _ in range(workers)]:
                work.result()
        if not any(each.compared for each in found.functions[cell].values()):
            found.problems.append(f"{cell}: no variation of any call could be compared")

    def _work(self) -> None:
        services: dict[Path, Service] = {}
        with ExitStack() as stack:
            while time.monotonic() < self.deadline and (turn := self._turns.next()):
                wanted, call = turn
                if (folder := Path(call.file).parent) not in services:
                    service = self.saved.service(_HUNTER, call, self.stop)
                    services[folder] = stack.enter_context(service)
                for suspect in self._round(services[folder], wanted, call):
                    self._findings.take_up(services[folder], suspect)
                self._show_progress()

    def _round(self, service: Service, wanted: Round, call: CallOnDisk) -> list[Suspect]:
        began, hunted = time.monotonic(), self._turns.quarries[wanted.subject].hunted
        result = RoundResult()
        try:
            service.ask("start", max(service.target.timeout, _STARTUP_SECONDS))
            began = time.monotonic()
            left = self.deadline - began
            reply = service.ask("hunt", service.target.timeout, wanted=wanted, seconds=left)
            result = _RESULT.validate_python(reply)
            causes = [(each.steps, of_crash(each.crash)) for each in result.candidates]
        except ServiceError as error:
            result.errors = 1
            causes = [(error.progress, _of_death(error))] if error.death and error.progress else []
            if not error.death:
                self.found.not_hunted[wanted.subject] = f"a saved call cannot be varied: {error}"
        if result.unjudged:
            self.found.not_hunted[wanted.subject] = f"compileci failed on {result.unjudged}"
        with self._lock:
            hunted.compared += result.compared
            hunted.refused += result.refused
            hunted.dropped += result.dropped
        has_failed = bool(result.errors) and not result.compared
        seconds = time.monotonic() - began
        self._turns.done(wanted.subject, seconds, compared=result.compared, has_failed=has_failed)
        return [Suspect(wanted, call, steps, cause) for steps, cause in causes]

    def _show_progress(self) -> None:
        with self._lock:
            now = time.monotonic()
            if self._told + _PROGRESS_SECONDS <= now < self.deadline:
                self._told = now
                compared = console.count(self.found.compared, "variation")
                console.say(f"  {compared} so far; {console.duration(self.deadline - now)} left")


def _of_death(error: ServiceError) -> Cause:
    return causes_of(Result("failed", failures=(Failure((), error.death, error.log),)))[0]
