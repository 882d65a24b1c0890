"""The records that the eager pass gives to the compiled pass. None leaves the machine."""

from __future__ import annotations

import dataclasses
import enum
import traceback
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

from compileci.harness.calls.outcome import Outcome, Values
from compileci.harness.calls.tracebacks import Line
from compileci.harness.capture.choice import CallProfile
from compileci.harness.runtime.randomness import States
from compileci.harness.values.arrays import Array, Span
from compileci.protocol.counts import CompiledCalls, Metadata
from compileci.protocol.events import Entry


class CallBehaviour(enum.Flag):
    """The things that a call was seen to do, besides computing."""

    NONE = 0
    #: The call wrote, deleted, connected or started a process.
    EFFECTS = enum.auto()
    CALLS_A_MOCK = enum.auto()
    #: The call asked for the time, a process id or a unique name.
    READS_A_CLOCK = enum.auto()
    #: The call drew from one of Python's generators.
    DRAWS = enum.auto()
    #: The call drew from a generator that no seed governs.
    UNSEEDED = enum.auto()
    #: The call added to what a module keeps, as the first one to need a cached value does.
    WARMS_UP = enum.auto()
    #: The call opened a file that is not code, to read or to write.
    USES_FILES = enum.auto()
    #: The call advanced an iterator, or used a queue.
    CONSUMES = enum.auto()


class ShownWarning(NamedTuple):
    """A warning of an eager call. The compiled pass repeats it, as the test may expect it."""

    text: str
    module: str
    category: str
    filename: str
    lineno: int


@dataclass
class CallNote:
    """The eager pass's record of one outermost call of a subject."""

    #: The arguments before the call. Of tensors, only the digests are kept.
    before: Values
    outcome: Outcome
    behaviour: CallBehaviour
    #: The modules outside torch and Python whose code the call ran.
    modules: list[str]
    #: The generators' states before and after, if the call drew from any.
    drawn: tuple[States, States] | None
    warnings: list[ShownWarning]
    #: Whether gradients were left out, because a hook would have shown them to the test.
    lacks_gradients: bool = False
    #: See `Surroundings.of_a_call`.
    surroundings: dict[str, str] = field(default_factory=dict)
    #: By file, the lines of the project that the call has run.
    lines: dict[str, list[int]] = field(default_factory=dict)


class BudgetKey(NamedTuple):
    """The key of the calls that share a budget.

    Calls that raise or have no tensor get their own, so that they crowd out no others.
    """

    subject: str
    raised: bool
    has_a_tensor: bool


@dataclass(eq=False)
class CandidateCall:
    """A call that has been noted, and so can be chosen."""

    budget_key: BudgetKey
    #: The call's place among the outermost calls of its subject in its test, from 1.
    number: int
    profile: CallProfile
    requires_grad: bool
    #: Where the call's `CallNote` is in the store. A survey keeps none.
    span: Span | None
    #: The fixture of a wider scope whose set-up makes the call. Its calls are numbered apart.
    fixture: str = ""
    #: A digest of the tensors that eager has returned, unless chance or a clock may have a part.
    result: bytes = b""

    @property
    def subject(self) -> str:
        return self.budget_key.subject


class BackwardNote(NamedTuple):
    """The eager pass's record of a backward that the test runs itself."""

    #: A digest of the tensors that the backward was given.
    given: bytes
    #: The gradients, each after a key that identifies its tensor.
    gradients: list[tuple[object, Array]]


def error_fingerprint(error: BaseException, test_file: Path) -> object:
    """Return an error's type and its line in the test file.

    These identify the error in the other pass, where its message may differ.
    """
    frames = traceback.walk_tb(error.__traceback__)
    lines = (line for frame, line in frames if frame.f_code.co_filename == str(test_file))
    return type(error).__name__, next(lines, None)


@dataclass
class TestNotes:
    """All that the eager pass has seen of one test."""

    #: The test's first error as text, if it has failed.
    failure: str | None = None
    #: The lines that this error has passed through.
    failure_lines: list[Line] = field(default_factory=list)
    #: The `error_fingerprint` of each of the test's errors.
    errors: set[object] = field(default_factory=set)
    #: The counts of each subject's calls, under the names of `SubjectCounts`' fields.
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    candidates: list[CandidateCall] = field(default_factory=list)
    #: How many calls with these features the budget had no room for.
    passed_over: Counter[tuple[BudgetKey, frozenset[Hashable]]] = field(default_factory=Counter)
    #: The subjects that the test calls from outside any other subject.
    outermost: Counter[str] = field(default_factory=Counter)
    #: Where the `BackwardNote` of each of the test's backwards is, by its number from 1.
    backwards: dict[int, Span] = field(default_factory=dict)
    #: The number of the last backward that has not raised.
    last_backward: int = 0
    #: Whether anything runs backward through a call's graph after that call has ended.
    reuses_graphs: bool = False
    #: Whether the test differentiates a gradient, which AOTAutograd cannot.
    second_order: bool = False
    #: Whether the test's own profiler has replaced the hook of the eager pass.
    is_unwatched: bool = False
    compiles_itself: bool = False
    own_graphs: CompiledCalls = field(default_factory=dict)
    uses_the_fixture: bool = False
    has_skipped: bool = False
    #: Whether the test or one of its fixtures has had an effect that a second run may meet.
    has_lasting_effects: bool = False
    #: Whether the test cannot run again, so that these are notes of its first run's saved calls.
    is_reenacted: bool = False
    #: The test's result, which stands if it has no chosen call. Plain pytest makes no entries.
    entries: list[Entry] = field(default_factory=list)
    #: pytest's reports in their serialisable form, if one of the project's plugins wants them.
    reports: list[dict[str, Any]] = field(default_factory=list)

    @property
    def metadata(self) -> Metadata:
        """Return what the test's entry is to say of these notes."""
        flags = Metadata(
            compileci_unwatched=self.is_unwatched,
            compileci_effects=self.has_lasting_effects,
            compileci_reenacted=self.is_reenacted,
            compileci_own_graphs=self.own_graphs,
        )
        return cast(Metadata, {name: value for name, value in flags.items() if value})

    def with_own_counts(self) -> TestNotes:
        """Return a copy for one attempt at the test, which may add to the counts."""
        counts = {subject: Counter(each) for subject, each in self.counts.items()}
        return dataclasses.replace(self, counts=defaultdict(Counter, counts))


class RunTestRequest(NamedTuple):
    """A message that asks the eager pass to run one test."""

    test: str
    begins_a_group: bool
    #: The id of the shard's next test, which decides what is torn down. Another worker may run it.
    next_test: str | None
    #: Whether the notes are to have `reports`.
    wants_reports: bool
