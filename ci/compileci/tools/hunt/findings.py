"""Turn a failure in a round into a finding: a known one, or one reduced, confirmed and written."""

from __future__ import annotations

import functools
import re
import tempfile
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compileci.causes import identity
from compileci.causes.cause import Cause, cause_of_error
from compileci.causes.known import KnownFailure
from compileci.common import console, files
from compileci.pipeline.saved_calls import SavedCalls
from compileci.protocol.saved import CallOnDisk, ReducedFailure, Round, Step
from compileci.render.excerpts import excerpt
from compileci.results import hunts
from compileci.results.hunts import Hunt, HuntFinding
from compileci.results.outcomes import error_of
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop
from compileci.tools.hunt import confirming

#: The folder, below that of the scripts, which has the same findings as tests.
AS_TESTS = "as_tests"
#: How often, in all, a failure is tried if it is not confirmed.
_TRIES = 2


def cause_of_crash(crash: dict[str, Any]) -> Cause:
    """Return the cause of a candidate's error, with what is extreme about its inputs."""
    cause = cause_of_error(error_of(crash))
    return replace(cause, text=", ".join(filter(None, [cause.text, crash["circumstance"]])))


@dataclass(frozen=True)
class Suspect:
    """A failure in a round, before it is confirmed."""

    round: Round
    call: CallOnDisk
    steps: list[Step]
    cause: Cause

    def is_like(self, subject: str, cause: str) -> bool:
        """Return whether this suspect and a cause in a subject would be one finding."""
        return subject == self.round.subject and identity.is_alike(self.cause.text, cause)


@dataclass
class FindingRecorder:
    """Confirms and records the findings of one cell. Several threads share it."""

    saved: SavedCalls
    found: Hunt
    known: list[KnownFailure]
    out: Path
    stop: Stop
    _lock: threading.Lock = field(default_factory=threading.Lock)
    #: By subject and cause, how often a suspect has been tried. `_TRIES` while it is being tried.
    _tries: dict[tuple[str, str], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for finding in [*self.found.findings, *self.found.known]:  # from earlier cells
            self._tries[finding.function, finding.cause] = _TRIES

    def confirm_if_new(self, service: Service, suspect: Suspect) -> None:
        """Confirm and record a failure, unless one like it has been settled already."""
        with self._lock:
            alike = (each for each in self._tries if suspect.is_like(*each))
            key = next(alike, (suspect.round.subject, suspect.cause.text))
            tries = self._tries.get(key, 0)
            self._tries[key] = _TRIES
        if tries >= _TRIES or self._is_found_on_plain_inputs(suspect):
            return
        if entry := self._find_entry(suspect):
            self._record(
                self.found.known, self._make_finding(suspect, suspect.cause, reason=entry.reason)
            )
        elif finding := self._confirm(service, suspect):
            console.say(f"  found in {finding.function}: {finding.cause} ({finding.variation})")
            self._record(self.found.findings, finding)
        else:
            self._tries[key] = tries + 1
            self.found.functions[self.saved.cell.name][suspect.round.subject].unconfirmed += 1

    def _is_found_on_plain_inputs(self, suspect: Suspect) -> bool:
        """Return whether a failure with NaN or an empty tensor has been found without them."""
        plain, is_extreme, _ = suspect.cause.text.rpartition(", with ")
        others = (f for f in self.found.findings if f.function == suspect.round.subject)
        return bool(is_extreme) and any(identity.is_alike(f.cause, plain) for f in others)

    def _find_entry(self, suspect: Suspect) -> KnownFailure | None:
        """Return a known failure of the hunt, or of a test that has this very cause here."""
        assert self.saved.build
        subject = suspect.round.subject
        tests = {call.test for call in self.saved.by_subject[subject]}
        for entry in self.known:
            if not entry.applies(self.saved.cell.name, self.saved.build.torch):
                continue
            is_listed = any(suspect.is_like(subject, cause) for cause in entry.cause)
            if is_listed and entry.names_test(hunts.pseudo_test_id(subject)):
                return entry
            if any(entry.fits(test, suspect.cause) for test in tests):
                return entry
        return None

    def _confirm(self, service: Service, suspect: Suspect) -> HuntFinding | None:
        """Reduce a suspect to a script, and return its finding if it shows in a new process.

        A death is tried alone first, and then after the variations that were compiled before it.
        """
        target, cause, steps = service.target, suspect.cause, suspect.steps
        method = "write_unseen" if cause.death else "reduce"
        folders = confirming.find_import_path(suspect.call, target)
        for tried in [steps[-1:], steps][: len(steps)] if cause.death else [steps]:
            script = Path(tempfile.mkdtemp(dir=target.scratch), "script.py")
            try:
                arguments = {"wanted": suspect.round, "steps": tried, "script": str(script)}
                reduced = ReducedFailure(**service.call(method, target.timeout, **arguments))
            except ServiceError as error:
                if not error.death:  # or a fault of ours would pass for one that is gone
                    why = f"compileci failed to reduce a finding: {error}"
                    self.found.not_hunted[suspect.round.subject] = why
                return None
            if reduced.refused:
                return None
            if not cause.death:
                cause = cause_of_crash(reduced.crash)
                if not suspect.is_like(suspect.round.subject, cause.text):
                    # The new cause may be known, or have been found already.
                    self.confirm_if_new(service, replace(suspect, cause=cause))
                    return None
            elif cause.text.startswith("timeout"):
                limit = confirming.TIME_LIMIT.format(seconds=target.timeout)
                script.write_bytes(limit.encode() + script.read_bytes())
            found = functools.partial(
                self._make_finding, suspect, cause, variation=reduced.variation
            )
            if confirming.fails_with(script, cause, target, folders, self.stop):
                self._publish(script, suspect, AS_TESTS)
                return found(
                    script=self._publish(script, suspect),
                    import_path=[str(each.relative_to(target.root)) for each in folders],
                )
            # A script compares less than the engine does: no types, strings or classes.
            if cause.mismatch and _shows_in_a_new_process(service, suspect, arguments):
                return found(as_test=self._publish(script, suspect, AS_TESTS))
        return None

    def _publish(self, script: Path, suspect: Suspect, folder: str = "") -> str:
        """Copy a script, or its test, to the hunt's folder, under the same name in every hunt."""
        words = re.sub(r"[^A-Za-z0-9]+", "_", suspect.round.subject).strip("_")[-60:]
        key = suspect.round.subject, identity.without_numbers(suspect.cause.text)
        source = script.with_stem("script_kept") if folder else script
        place = self.out / folder / f"{words}_{files.digest(key)[:6]}.py"
        files.replace(place, source.read_bytes())
        if source.with_suffix(".pt").exists():
            files.replace(place.with_suffix(".pt"), source.with_suffix(".pt").read_bytes())
        else:
            place.with_suffix(".pt").unlink(missing_ok=True)
        return str(place)

    def _make_finding(self, suspect: Suspect, cause: Cause, **more: object) -> HuntFinding:
        assert self.saved.build
        root, call = self.saved.target_of(suspect.call).root, suspect.call
        fields = {
            "function": call.subject,
            "cause": cause.text,
            "cell": self.saved.cell.name,
            "torch": self.saved.build.torch,
            "test": call.test,
            "place": call.place.removeprefix(f"{root}/").rpartition("/site-packages/")[2],
            "detail": excerpt(cause.excerpt)[:2000],
            "is_new": not any(suspect.is_like(*each) for each in self.found.before.findings),
        }
        return HuntFinding.model_validate(fields | more)

    def _record(self, findings: list[HuntFinding], finding: HuntFinding) -> None:
        with self._lock:
            findings.append(finding)
            self.found.write(self.out)


def _shows_in_a_new_process(service: Service, suspect: Suspect, arguments: dict[str, Any]) -> bool:
    service.close()
    try:
        again = ReducedFailure(**service.call("reduce", service.target.timeout, **arguments))
    except ServiceError:
        return False
    subject = suspect.round.subject
    return not again.refused and suspect.is_like(subject, cause_of_crash(again.crash).text)
