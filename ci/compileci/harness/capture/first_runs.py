"""Keep the calls of a test that may not run twice, and make them again in place of that test.

Such a test makes a fixed folder, say, or uses up a file. Only a second run shows whether it can.
"""

from __future__ import annotations

import pickle
import sys
import types
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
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


class CallCopies:
    """Copies of one test's candidates, as far as they can be made again outside the test."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.by_candidate: dict[CandidateCall, CheckRequest] = {}
        self._room = _MAX_BYTES
        self._shared: set[int] = set()

    def add(
        self, candidate: CandidateCall, function: types.FunctionType, call: Call, note: CallNote
    ) -> None:
        """Copy a call that has just ended, unless it has effects or there is no room."""
        # A test may assert on how much of a GPU's memory is in use.
        would_show = self._device != "cpu" and not effects.has_any_lasted()
        if would_show or note.behaviour & (CallBehaviour.EFFECTS | CallBehaviour.CALLS_A_MOCK):
            return
        with suppress(Exception):
            copy = Inputs(call, is_strict=True, may_share=self._take_room)
            target, modes = function_to_compile(function), Modes.current(self._device)
            request = CheckRequest(results.VALUES, target, [copy.call], "", modes=modes)
            self.by_candidate[candidate] = request

    def _take_room(self, storage: torch.UntypedStorage) -> bool:
        """Count a storage, and return whether to share it. Raise MemoryError if it does not fit."""
        if storage._cdata not in self._shared:
            if storage.nbytes() > self._room:
                raise MemoryError
            self._room -= storage.nbytes()
        if is_large := storage.nbytes() > _LARGE_BYTES:
            self._shared.add(storage._cdata)
        return bool(is_large)


@dataclass
class FirstRun:
    """What is kept of a test that has passed, and has had lasting effects."""

    #: The number of outermost calls of each subject.
    outermost: Counter[str]
    #: The files of the saved calls, in the order of the test.
    saved: list[Path]
    #: The ledger of all other calls.
    counts: dict[str, Counter[str]]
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
        self.write(test, FirstRun(notes.outermost, saved, dict(counts)))

    def write(self, test: str, run: FirstRun) -> None:
        with suppress(OSError):  # a test that then cannot run again fails
            self._path_of(test).write_bytes(pickle.dumps(run))

    def _path_of(self, test: str) -> Path:
        return self._folder / f"{digest(test).hex()}.run"
