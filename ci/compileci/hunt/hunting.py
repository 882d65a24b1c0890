"""Hunt in each cell in turn, with a process for each core."""

from __future__ import annotations

import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from compileci.causes import mismatch
from compileci.causes.cause import Cause, causes_of, of_error
from compileci.causes.known import KnownFailure
from compileci.common import console, files
from compileci.common.errors import SetupError
from compileci.hunt import confirming
from compileci.hunt.turns import Turns
from compileci.pipeline import installing, saved_calls
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.saved_calls import SavedCalls
from compileci.protocol.saved import CallOnDisk, Reduced, Round, RoundResult, Step
from compileci.render.excerpts import excerpt
from compileci.results import hunts
from compileci.results.hunts import Finding, Hunt
from compileci.results.outcomes import Failure, Result, error_of
from compileci.running import machine
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop

_HUNTER = "compileci.harness.hunting.hunter:Hunter"
_RESULT = TypeAdapter(RoundResult)
#: A failure that has not been confirmed is tried so often in all.
_TRIES = 2
_PROGRESS_SECONDS = 60
#: Below the folder of the scripts, the same findings as tests.
AS_TESTS = "as_tests"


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
        _write(found, request.out)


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


def _write(found: Hunt, out: Path) -> None:
    files.replace(out / hunts.FILE_NAME, found.model_dump_json(indent=1).encode())


@dataclass(frozen=True)
class _Suspect:
    """A failure in a round, before it is confirmed."""

    round: Round
    call: CallOnDisk
    steps: list[Step]
    cause: Cause

    @property
    def key(self) -> tuple[str, str]:
        """How far values are off depends on the variation, and does not make another finding."""
        return self.round.subject, mismatch.without_grades(self.cause.text)


@dataclass
class _CellHunt:
    request: Request
    saved: SavedCalls
    found: Hunt
    known: list[KnownFailure]
    deadline: float
    stop: Stop
    _lock: threading.Lock = field(default_factory=threading.Lock)
    #: By the key of a suspect, how often it has been taken up. _TRIES while that lasts.
    _tries: dict[tuple[str, str], int] = field(default_factory=dict)
    _told: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        cell, found = self.saved.cell.name, self.found
        self._turns = Turns(self.saved.by_subject, found.before.subjects.get(cell, {}), found.seed)
        found.functions[cell] = {name: each.hunted for name, each in self._turns.quarries.items()}
        for finding in [*found.findings, *found.known]:
            self._tries[finding.function, mismatch.without_grades(finding.cause)] = _TRIES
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
                    self._take_up(services[folder], suspect)
                self._show_progress()

    def _round(self, service: Service, wanted: Round, call: CallOnDisk) -> list[_Suspect]:
        began, hunted = time.monotonic(), self._turns.quarries[wanted.subject].hunted
        result = RoundResult()
        try:
            left = self.deadline - began
            reply = service.ask("hunt", service.target.timeout, wanted=wanted, seconds=left)
            result = _RESULT.validate_python(reply)
            causes = [(each.steps, _of_crash(each.crash)) for each in result.candidates]
        except ServiceError as error:
            result.errors = 1
            causes = [(error.progress, _of_death(error))] if error.death and error.progress else []
            if not error.death:
                self.found.not_hunted[wanted.subject] = f"a saved call cannot be varied: {error}"
        with self._lock:
            hunted.compared += result.compared
            hunted.refused += result.refused
            hunted.dropped += result.dropped
        has_failed = bool(result.errors) and not result.compared
        seconds = time.monotonic() - began
        self._turns.done(wanted.subject, seconds, compared=result.compared, has_failed=has_failed)
        return [_Suspect(wanted, call, steps, cause) for steps, cause in causes]

    def _take_up(self, service: Service, suspect: _Suspect) -> None:
        with self._lock:
            tries = self._tries.get(suspect.key, 0)
            self._tries[suspect.key] = _TRIES
        if tries >= _TRIES:
            return
        if entry := self._entry_for(suspect):
            self._add(self.found.known, self._finding(suspect, suspect.cause, reason=entry.reason))
        elif finding := self._confirmed(service, suspect):
            console.say(f"  found in {finding.function}: {finding.cause} ({finding.variation})")
            self._add(self.found.findings, finding)
        else:
            self._tries[suspect.key] = tries + 1
            self._turns.quarries[suspect.round.subject].hunted.unconfirmed += 1

    def _entry_for(self, suspect: _Suspect) -> KnownFailure | None:
        """One for the hunt, or one for a test that has the very same cause with this subject."""
        assert self.saved.build
        subject, cause = suspect.key
        tests = {call.test for call in self.saved.by_subject[subject]}
        for entry in self.known:
            if not entry.applies(self.saved.cell.name, self.saved.build.torch):
                continue
            is_listed = cause in map(mismatch.without_grades, entry.cause)
            if is_listed and entry.names(hunts.as_a_test(subject)):
                return entry
            if any(entry.excuses(test, suspect.cause) for test in tests):
                return entry
        return None

    def _confirmed(self, service: Service, suspect: _Suspect) -> Finding | None:
        """A death is tried alone first, and then after the variations that were compiled before."""
        target, cause, steps = service.target, suspect.cause, suspect.steps
        method = "write_unseen" if cause.death else "reduce"
        folders = confirming.import_path(suspect.call, target)
        for tried in [steps[-1:], steps][: len(steps)] if cause.death else [steps]:
            script = Path(tempfile.mkdtemp(dir=target.scratch), "script.py")
            try:
                arguments = {"wanted": suspect.round, "steps": tried, "script": str(script)}
                reduced = Reduced(**service.ask(method, target.timeout, **arguments))
            except ServiceError:
                return None
            if reduced.refused:
                return None
            if not cause.death:
                cause = _of_crash(reduced.crash)
                if (alone := replace(suspect, cause=cause)).key != suspect.key:
                    self._take_up(service, alone)  # it may be known, or have been found already
                    return None
            elif cause.text.startswith("timeout"):
                limit = confirming.TIME_LIMIT.format(seconds=target.timeout)
                script.write_bytes(limit.encode() + script.read_bytes())
            if confirming.shows(script, cause, target, folders, self.stop):
                return self._finding(
                    suspect,
                    cause,
                    variation=reduced.variation,
                    script=str(self._publish(script, suspect)),
                    import_path=[str(each.relative_to(target.root)) for each in folders],
                )
        return None

    def _publish(self, script: Path, suspect: _Suspect) -> Path:
        """A finding has the same name in every hunt."""
        words = re.sub(r"[^A-Za-z0-9]+", "_", suspect.round.subject).strip("_")[-60:]
        name, out = f"{words}_{files.digest(suspect.key)[:6]}", self.request.out
        places = {script: out / name, script.with_stem("script_kept"): out / AS_TESTS / name}
        for source, place in places.items():
            files.replace(place.with_suffix(".py"), source.read_bytes())
            if source.with_suffix(".pt").exists():
                files.replace(place.with_suffix(".pt"), source.with_suffix(".pt").read_bytes())
            else:
                place.with_suffix(".pt").unlink(missing_ok=True)
        return out / f"{name}.py"

    def _finding(self, suspect: _Suspect, cause: Cause, **more: object) -> Finding:
        assert self.saved.build
        root, call = self.saved.target_of(suspect.call).root, suspect.call
        earlier = ((f, mismatch.without_grades(c)) for f, c in self.found.before.findings)
        fields = {
            "function": call.subject,
            "cause": cause.text,
            "cell": self.saved.cell.name,
            "torch": self.saved.build.torch,
            "test": call.test,
            "place": call.place.removeprefix(f"{root}/").rpartition("/site-packages/")[2],
            "detail": excerpt(cause.excerpt)[:2000],
            "is_new": suspect.key not in earlier,
        }
        return Finding.model_validate(fields | more)

    def _add(self, findings: list[Finding], finding: Finding) -> None:
        with self._lock:
            findings.append(finding)
            _write(self.found, self.request.out)

    def _show_progress(self) -> None:
        with self._lock:
            now = time.monotonic()
            if self._told + _PROGRESS_SECONDS <= now < self.deadline:
                self._told = now
                compared = console.count(self.found.compared, "variation")
                console.say(f"  {compared} so far; {console.duration(self.deadline - now)} left")


def _of_crash(crash: dict[str, Any]) -> Cause:
    cause = of_error(error_of(crash))
    return replace(cause, text=", ".join(filter(None, [cause.text, crash["circumstance"]])))


def _of_death(error: ServiceError) -> Cause:
    return causes_of(Result("failed", failures=(Failure((), error.death, error.log),)))[0]
