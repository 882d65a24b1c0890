"""Turn a failure in a round into a finding: a known one, or one reduced, confirmed and written."""

from __future__ import annotations

import functools
import json
import re
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from compileci.causes import identity
from compileci.causes.cause import Cause, cause_of_error
from compileci.causes.known import KnownFailure
from compileci.common import console, files
from compileci.pipeline.saved_calls import SavedCalls
from compileci.protocol.saved import CallOnDisk, ReducedFailure
from compileci.render.excerpts import excerpt
from compileci.results import hunts
from compileci.results.hunts import Hunt, HuntFinding
from compileci.results.outcomes import error_of
from compileci.running.pytest_process import PytestTarget
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop
from compileci.tools.hunt.suspects import Suspect, Suspects
from compileci.upstream import examining
from compileci.upstream.bench import Bench, Script

#: The folder, below that of the scripts, which has the same findings as tests.
AS_TESTS = "as_tests"


def cause_of_crash(crash: dict[str, Any]) -> Cause:
    """Return the cause of a candidate's error, with what is extreme about its inputs."""
    cause = cause_of_error(error_of(crash))
    return replace(cause, text=", ".join(filter(None, [cause.text, crash["circumstance"]])))


class Confirmed(NamedTuple):
    """A finding of this cell, with all that drafting an issue needs."""

    finding: HuntFinding
    cause: Cause
    script: Script | None
    bench: Bench


@dataclass
class FindingRecorder:
    """Confirms and records the findings of one cell. Several threads share it."""

    saved: SavedCalls
    found: Hunt
    known: list[KnownFailure]
    out: Path
    stop: Stop
    suspects: Suspects
    confirmed: list[Confirmed] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        earlier = [*self.found.unmerged_findings, *self.found.known]  # of other cells
        self.suspects.claimed += [(each.function, each.cause) for each in earlier]

    def note(self, suspect: Suspect) -> None:
        """Record a failure as known, or let it wait, unless one like it has come before."""
        if not self.suspects.claim(suspect):
            return
        if entry := self._find_entry(suspect):
            known = self.make_finding(suspect, suspect.cause, reason=entry.reason)
            self._record(self.found.known, known)
        else:
            self.suspects.add(suspect)

    def is_explained(self, suspect: Suspect) -> bool:
        """Return whether a failure needs no confirming, as a finding has its fault.

        The same error in another subject is then added to that finding.
        """
        plain, is_extreme, _ = suspect.cause.text.rpartition(", with ")
        own = (each for each in self.found.findings if each.function == suspect.round.subject)
        if is_extreme and any(identity.is_alike(each.cause, plain) for each in own):
            return True
        mine = identity.error_fingerprint(suspect.cause)
        same = (c for c in self.confirmed if mine and identity.error_fingerprint(c.cause) == mine)
        if first := next(same, None):
            self._record(first.finding.also, self.make_finding(suspect, suspect.cause))
        return bool(first)

    def confirm(self, service: Service, suspect: Suspect) -> None:
        """Record a suspect as a finding, if it shows in a new process."""
        if self.is_explained(suspect):
            return
        if confirmed := self._confirm(service, suspect):
            finding = confirmed.finding
            console.say(f"  found in {finding.function}: {finding.cause} ({finding.variation})")
            self.confirmed.append(confirmed)
            self._record(self.found.findings, finding)
        else:
            self.suspects.release(suspect)
            self.found.functions[self.saved.cell.name][suspect.round.subject].unconfirmed += 1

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

    def _confirm(self, service: Service, suspect: Suspect) -> Confirmed | None:
        """Reduce a suspect to a script, and return its finding if it shows in a new process.

        A death is tried alone first, and then after the variations that were compiled before it.
        """
        target, cause, steps = service.target, suspect.cause, suspect.steps
        method = "write_unseen" if cause.death else "reduce"
        folders = _find_import_path(suspect.call, target)
        bench = Bench(target, self.saved.cell.config, self.saved.device, self.stop, folders)
        for tried in [steps[-1:], steps][: len(steps)] if cause.death else [steps]:
            path = bench.new_path()
            try:
                arguments = {"wanted": suspect.round, "steps": tried, "script": str(path)}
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
                    self.note(replace(suspect, cause=cause))
                    return None
            elif cause.text.startswith("timeout"):
                examining.limit_time(Script(path, ""), bench)
            found = functools.partial(
                self.make_finding, suspect, cause, variation=reduced.variation
            )
            name, test = _name_script(suspect), Script(path.with_stem("script_kept"), "")
            if script := bench.confirm(path, cause):
                test.copy_to(self.out / AS_TESTS / name)
                finding = found(
                    script=str(script.copy_to(self.out / name).path),
                    import_path=[str(each.relative_to(target.root)) for each in folders],
                )
                return Confirmed(finding, cause, script, bench)
            # A script compares less than the engine does: no types, strings or classes.
            if cause.mismatch and _shows_in_a_new_process(service, suspect, arguments):
                as_test = test.copy_to(self.out / AS_TESTS / name)
                return Confirmed(found(as_test=str(as_test.path)), cause, None, bench)
        return None

    def make_finding(self, suspect: Suspect, cause: Cause, **more: object) -> HuntFinding:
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


def _name_script(suspect: Suspect) -> str:
    """Return a name for a finding's script, which is the same in every hunt."""
    words = re.sub(r"[^A-Za-z0-9]+", "_", suspect.round.subject).strip("_")[-60:]
    key = suspect.round.subject, identity.without_numbers(suspect.cause.text)
    return f"{words}_{files.digest(key)[:6]}.py"


def _find_import_path(call: CallOnDisk, target: PytestTarget) -> list[Path]:
    """Return the project's folders on the import path of a call's test, except folders of tests."""
    listing = next(Path(call.file).parent.glob("*.path"))
    folders = dict.fromkeys(Path(target.root, entry) for entry in json.loads(listing.read_bytes()))
    tests = (target.root / call.test.partition("::")[0]).parent
    own = (each for each in folders if each.is_relative_to(target.root) and each.is_dir())
    return [
        each
        for each in own
        if (each == target.root or not (each == tests or any(each.glob("test_*.py"))))
        and not each.is_relative_to(target.scratch)
        and "site-packages" not in each.parts
    ]


def _shows_in_a_new_process(service: Service, suspect: Suspect, arguments: dict[str, Any]) -> bool:
    service.close()
    try:
        again = ReducedFailure(**service.call("reduce", service.target.timeout, **arguments))
    except ServiceError:
        return False
    subject = suspect.round.subject
    return not again.refused and suspect.is_like(subject, cause_of_crash(again.crash).text)
