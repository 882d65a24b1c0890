"""Keep the calls of a test that may not run twice, and make them again in place of that test.

Such a test makes a fixed folder, say, or uses up a file. Only a second run shows whether it can.
"""

from __future__ import annotations

import pickle
import sys
import types
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch

from compileci.harness.calls.signatures import digest
from compileci.harness.capture.notes import CallBehaviour, CallNote, CandidateCall, TestNotes
from compileci.harness.capture.subjects.index import function_to_compile
from compileci.harness.checks import results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runtime import effects, isolation
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.standalone import files
from compileci.harness.values.copying import Inputs
from compileci.protocol.config import CompileConfig

#: The memory of the tensors that one test's copies may hold.
_MAX_BYTES = 128 << 20
#: From this size on, a copy shares a tensor's memory with the test.
_LARGE_BYTES = 1 << 16


@dataclass
class _Copy:
    """A copy of a call, with the bytes that it adds and the storages that it shares."""

    call: Call
    size: int = 0
    shared: set[int] = field(default_factory=set)


class CallCopies:
    """Copies of one test's candidates, as far as they can be made again outside the test."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.by_candidate: dict[CandidateCall, CheckRequest] = {}
        self._room = _MAX_BYTES
        self._shared: set[int] = set()
        self._early: _Copy | None = None

    def before_a_call(self, call: Call, *, has_had_effects: bool) -> None:
        """Copy a call that is about to run, if its test has had a lasting effect by now.

        For most tests that would be wasted, as few of their calls become candidates.
        """
        is_likely_needed = has_had_effects or effects.has_any_lasted()
        self._early = self._copy(call, shares=False) if is_likely_needed else None

    def add(
        self, candidate: CandidateCall, function: types.FunctionType, call: Call, note: CallNote
    ) -> None:
        """Keep a copy of a call that has just ended, unless it has effects or there is no room."""
        copy, self._early = self._early, None
        if note.behaviour & (CallBehaviour.EFFECTS | CallBehaviour.CALLS_A_MOCK):
            return
        # A test may assert on how much of a GPU's memory is in use.
        if not copy and not note.outcome.changed and self._device == "cpu":
            copy = self._copy(call, shares=True)
        if copy:
            self._room -= copy.size
            self._shared |= copy.shared
            target, modes = function_to_compile(function), Modes.current(self._device)
            request = CheckRequest(results.VALUES, target, [copy.call], "", modes=modes)
            self.by_candidate[candidate] = request

    def _copy(self, call: Call, *, shares: bool) -> _Copy | None:
        """Return a copy, if one can be made and fits. With `shares`, large tensors are shared."""
        copy = _Copy(call)

        def count(storage: torch.UntypedStorage) -> bool:
            is_shared = shares and storage.nbytes() > _LARGE_BYTES
            copy.size += 0 if is_shared and storage._cdata in self._shared else storage.nbytes()
            if copy.size > self._room:
                raise MemoryError
            copy.shared.update([storage._cdata] if is_shared else [])
            return bool(is_shared)

        with suppress(Exception):
            copy.call = Inputs(call, is_strict=True, may_share=count).call
            return copy
        return None


@dataclass
class FirstRun:
    """What is kept of a test that has passed, and that may not do so again."""

    #: The number of outermost calls of each subject.
    outermost: Counter[str]
    #: The files of the saved calls, in the order of the test.
    saved: list[Path]
    #: The ledger of all other calls.
    counts: dict[str, Counter[str]]
    #: Without effects of its own, a test is kept only once it has gone astray, and with no calls.
    has_effects: bool
    #: Whether a later run has shown that the test cannot run twice.
    is_the_only_one: bool = False

    def is_repeated_by(self, notes: TestNotes) -> bool:
        """Return whether a later run has passed too, and has left out none of the calls."""
        return not (notes.failure or notes.has_skipped or self.outermost - notes.outermost)

    def replace_body(self, item: pytest.Item) -> None:
        """Make a test consist of the saved calls, without its fixtures and its marks."""
        vars(item).update(setup=lambda: None, runtest=self._make_calls, teardown=lambda: None)
        item.own_markers = []

    def _make_calls(self) -> None:
        main = sys.modules["__main__"]
        for path in self.saved:
            try:
                with isolation.quietly():
                    request, _ = files.load(path, "", CompileConfig())
            finally:
                sys.modules["__main__"] = main
            [call], modes = request.calls, request.modes
            assert modes
            # The two passes compare errors too, and count a call that is blocked.
            with suppress(Exception), effects.forbidden(), modes.applied():
                request.function(*call.args, **call.kwargs)


class FirstRuns:
    """The folder of first runs, which all attempts in one shard and one checkout share."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._known = {path.name for path in self._folder.glob("*.run")}

    def find(self, test: str) -> FirstRun | None:
        """Return a test's first run, if an earlier start of pytest has kept one."""
        path = self._path_of(test) if self._known else None
        return pickle.loads(path.read_bytes()) if path and path.name in self._known else None

    def keep(self, test: str, notes: TestNotes, copies: CallCopies) -> None:
        """Write a test's first run. A call that cannot be written is counted as not saved."""
        counts = notes.with_own_counts().counts
        saved, lacking = [], set()
        for number, candidate in enumerate(notes.candidates):
            path = self._path_of(test).with_suffix(f".{number}.py")
            try:
                request = copies.by_candidate[candidate]
                with isolation.quietly():
                    files.render(request, CompileConfig()).save(path)
            except Exception:  # pickling runs the objects' own code
                counts[candidate.subject]["not_saved"] += 1
                lacking.add(candidate.subject)
            else:
                counts[candidate.subject]["calls"] -= 1
                saved.append(path)
        for (key, _), number in notes.passed_over.items():
            counts[key.subject]["not_saved" if key.subject in lacking else "over_budget"] += number
        self.write(test, FirstRun(notes.outermost, saved, dict(counts), notes.has_lasting_effects))

    def keep_without_calls(self, test: str, notes: TestNotes) -> None:
        """Write the first run of a test whose calls have been chosen, and count none as saved."""
        counts = {
            subject: Counter(calls=each["calls"], inside=each["inside"])
            + Counter(not_saved=each["calls"] - each["inside"])
            for subject, each in notes.counts.items()
        }
        if not self.find(test):
            self.write(test, FirstRun(notes.outermost, [], counts, has_effects=False))

    def write(self, test: str, run: FirstRun) -> None:
        with suppress(OSError):  # a test that then cannot run again fails
            self._path_of(test).write_bytes(pickle.dumps(run))

    def _path_of(self, test: str) -> Path:
        return self._folder / f"{digest(test).hex()}.run"
