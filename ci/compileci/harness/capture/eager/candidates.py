"""In the eager pass, record the outermost calls that may be chosen."""

from __future__ import annotations

import functools
import itertools
import sys
from collections import defaultdict
from typing import Any, NamedTuple

import torch
import torch._dynamo
import torch.utils.checkpoint
import torch.utils.hooks

from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import RESULT
from compileci.harness.calls.signatures import digest
from compileci.harness.capture import first_runs
from compileci.harness.capture.choice import CallProfile, RecordingBudget
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.eager import note_taker
from compileci.harness.capture.eager.note_taker import NoteTaker
from compileci.harness.capture.notes import (
    BudgetKey,
    CallBehaviour,
    CallNote,
    CandidateCall,
    TestNotes,
)
from compileci.harness.capture.subjects.index import Subject
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.arrays import Array, raw_access
from compileci.harness.values.objects import is_a, own_dict

#: How many of the test's own backwards are noted after each noted call.
_MAX_BACKWARDS = 2


class CallStart(NamedTuple):
    """The facts about an outermost call that are known as it begins."""

    subject: Subject
    #: A digest of what a compiler tells apart in the call's tensors and modes.
    tensors: bytes
    #: A digest of that, and of the call's flags and strings.
    kind: bytes
    signature: bytes
    has_a_tensor: bool
    #: See `CandidateCall`.
    number: int
    fixture: str


class CandidateRecorder:
    """Adds the calls that the budgets have room for to the notes of a test."""

    def __init__(self, context: PassContext, *, keeps_notes: bool) -> None:
        """Without `keeps_notes`, calls are counted and chosen, but could not be compared."""
        self._context = context
        self._keeps_notes = keeps_notes

    def renew_budgets(self) -> None:
        """Forget what has been recorded: it is of another group, or will not be compiled."""
        self._budgets: dict[BudgetKey, RecordingBudget] = defaultdict(
            lambda: RecordingBudget(self._context.max_compiles)
        )

    def begin_test(self, notes: TestNotes) -> None:
        self.notes = notes
        self.copies = first_runs.CallCopies(self._context.device)
        #: Whether the test would notice a gradient that it has not asked for.
        self.has_hooks = False
        #: How many more of the test's own backwards are to be noted.
        self.backwards_due = 0

    def begin(
        self, subject: Subject, function: Any, call: Call, number: int, fixture: str
    ) -> tuple[Observation, CallStart]:
        """Look at a call that is about to run."""
        if self._context.first_runs:
            self.copies.before_a_call(call, has_had_effects=self.notes.has_lasting_effects)
        observation = Observation(function, call, self._context.scope)
        return observation, self.describe_start(observation, subject, function, number, fixture)

    def describe_start(
        self, observation: Observation, subject: Subject, function: Any, number: int, fixture: str
    ) -> CallStart:
        kind = observation.signature.kind()
        circumstances = Modes.current(self._context.device), function.__name__
        tensors = [each for each, _ in itertools.groupby(kind.tensors)]  # of a list of any length
        with raw_access():
            given = observation.contents.tensors.values()
            self.notes.reuses_graphs |= not all(tensor.is_leaf for tensor in given)
        return CallStart(
            subject,
            tensors=digest((tensors, *circumstances)),
            kind=digest((kind, *circumstances)),
            signature=observation.signature.of_details(),
            has_a_tensor=bool(tensors),
            number=number,
            fixture=fixture,
        )

    def record(
        self, start: CallStart, taker: NoteTaker, result: Any, *, raised: bool
    ) -> str | None:
        """Make a call that has ended a candidate, if the budget has room for it.

        Return the field of the ledger that says why it cannot be one, if there is such a reason.
        """
        subject, store = start.subject, self._context.store
        has_own_backward = taker.observation.has_a_backward_in_python(result)
        may_differentiate = (self._keeps_notes or has_own_backward) and not self.has_hooks
        take_note = functools.cache(
            lambda: taker.make_note(result, raised=raised, may_differentiate=may_differentiate)
        )
        if has_own_backward:
            take_note()  # the lines of a backward show only as the gradients are taken
        # A subject that is only called inside others is compiled only if such a call is chosen.
        features = frozenset({start.tensors, *taker.tracer.lines, *taker.inner_subjects})
        features |= list_homes(subject) if self._context.changes else set()
        profile = CallProfile(features, (start.kind, features), start.signature)
        budget_key = BudgetKey(subject.name, raised, start.has_a_tensor)
        if not self._budgets[budget_key].admits(profile):
            self.notes.passed_over[budget_key, features] += 1
            return None
        note = take_note()
        if reason := self._why_not_comparable(note, result, taker.tracer.error if raised else None):
            return reason
        with raw_access():
            tensors = taker.observation.contents.tensors.values()
            requires_grad = any(t.grad_fn is not None for t in tensors)
        if self._keeps_notes:
            note.surroundings = self._context.surroundings.of_a_call(note.modules)
            for file, line in sorted({each[:2] for each in taker.tracer.lines if each[1]}):
                note.lines.setdefault(file, []).append(line)
        span = store.put_record(note_taker.store_note(note, store)) if self._keeps_notes else None
        self._budgets[budget_key].add(profile)
        self.notes.candidates.append(
            CandidateCall(
                budget_key,
                start.number,
                profile,
                requires_grad,
                span,
                start.fixture,
                _digest_results(note) if self._context.changes else b"",
            )
        )
        if self._context.first_runs:
            self.copies.add(self.notes.candidates[-1], taker.function, taker.call, note)
        if requires_grad and self._keeps_notes and not start.fixture:
            self.backwards_due = _MAX_BACKWARDS
        return None

    def _why_not_comparable(
        self, note: CallNote, result: Any, error: BaseException | None
    ) -> str | None:
        """Return the field of the ledger that says why a call cannot be compared, or None."""
        values = note.outcome.values
        tensors = {p: v for p, v in values.items() if isinstance(v, Array) and v.is_tensor}
        devices = {value.device.partition(":")[0] for value in tensors.values()}
        if devices and self._context.device not in devices:
            return "elsewhere"
        if any(getattr(value, "text", "").endswith(" on meta") for value in values.values()):
            return "elsewhere"
        if error:
            # The test needs eager's own error, for which the call may have to be made again.
            is_usual = isinstance(error, Exception) and not isinstance(error, Warning)
            return None if is_usual and CallBehaviour.EFFECTS not in note.behaviour else "raised"
        takes_a_tensor = any(not path.startswith(RESULT) for path in tensors)
        if not takes_a_tensor and is_a(result, torch.nn.Module):
            return "no_operator"  # a factory of models
        return None if tensors or note.outcome.changed else "no_operator"


@functools.cache
def list_homes(subject: Subject) -> frozenset[tuple[str, int]]:
    """Return line 0 of each module that names a subject, which stands for a change there.

    All the lines that it runs may be elsewhere, as those of a method that it inherits.
    """
    found = set()
    for name in subject.names:
        parts = name.split(".")
        modules = (sys.modules.get(".".join(parts[:n])) for n in range(len(parts), 0, -1))
        if file := own_dict(next(filter(None, modules), None)).get("__file__"):
            found.add((file, 0))
    return frozenset(found)


def _digest_results(note: CallNote) -> bytes:
    if note.behaviour & (CallBehaviour.UNSEEDED | CallBehaviour.READS_A_CLOCK):
        return b""
    results = (path for path in note.outcome.products if path.startswith(RESULT))
    return digest([note.outcome.values[path].digest for path in results])
