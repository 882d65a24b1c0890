"""What the eager pass tells the compiled pass. It never leaves the machine."""

from __future__ import annotations

import dataclasses
import enum
import traceback
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from compileci.harness.calls.outcome import Outcome, Values
from compileci.harness.capture.choice import Profile
from compileci.harness.runtime.randomness import States
from compileci.harness.values.arrays import Array, Span


class Trait(enum.Flag):
    """What a call was seen to do, beside computing."""

    NONE = 0
    #: It wrote, deleted, connected or started a process.
    EFFECTS = enum.auto()
    CALLS_A_MOCK = enum.auto()
    #: It asked for the time, a process id or a unique name.
    READS_A_CLOCK = enum.auto()
    #: It drew from one of Python's generators; and from one that no seed governs.
    DRAWS = enum.auto()
    UNSEEDED = enum.auto()
    #: It added to what a module keeps, as the first call to need a cached value does.
    WARMS_UP = enum.auto()


class ShownWarning(NamedTuple):
    """The test may expect it."""

    text: str
    module: str
    category: str
    filename: str
    lineno: int


@dataclass
class CallNote:
    """One outermost call of a subject."""

    #: Its arguments. Of their tensors, only the digests.
    before: Values
    outcome: Outcome
    traits: Trait
    #: The modules outside torch and Python whose code it ran.
    modules: list[str]
    #: The generators' states before and after, if it drew from any.
    drawn: tuple[States, States] | None
    warnings: list[ShownWarning]


class Pool(NamedTuple):
    """Calls that share a budget. Those that raise or have no tensor must crowd out no others."""

    subject: str
    raised: bool
    has_a_tensor: bool


class Candidate(NamedTuple):
    """A call that has been noted, and so can be chosen."""

    pool: Pool
    #: Among the outermost calls of its subject in its test, from 1.
    number: int
    profile: Profile
    requires_grad: bool
    #: Of its `CallNote`.
    span: Span
    #: It has the same number as the calls that it repeats on the same `self`. 0 if it has raised.
    series: int = 0
    #: A digest of all that its repeats have in common.
    call: bytes = b""

    @property
    def subject(self) -> str:
        """Its name."""
        return self.pool.subject


class BackwardNote(NamedTuple):
    """One of the test's own backwards."""

    #: A digest of the tensors that it was given.
    given: bytes
    #: Each with what tells its tensor from others.
    gradients: list[tuple[object, Array]]


def fingerprint(error: BaseException, test_file: Path) -> object:
    """Tells a test's own error again in the other pass, where its message may differ."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = (line for frame, line in frames if frame.f_code.co_filename == str(test_file))
    return type(error).__name__, next(lines, None)


@dataclass
class TestNotes:
    """One test."""

    #: The last lines of its error, if it has failed.
    failure: str | None = None
    #: The `fingerprint` of each of its errors.
    errors: set[object] = field(default_factory=set)
    #: By subject, fields of `SubjectCounts`.
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    candidates: list[Candidate] = field(default_factory=list)
    #: How many calls with these features the budget had no room for.
    passed_over: Counter[tuple[Pool, frozenset[Hashable]]] = field(default_factory=Counter)
    #: The subjects that it calls from outside any other.
    outermost: set[str] = field(default_factory=set)
    #: By their number from 1, each as a `BackwardNote`.
    backwards: dict[int, Span] = field(default_factory=dict)
    #: The number of the last one that has not raised.
    last_backward: int = 0
    #: Whether anything runs backward through a call's graph after that call has ended.
    reuses_graphs: bool = False
    #: Whether it differentiates a gradient, which AOTAutograd cannot.
    second_order: bool = False
    #: Whether a profiler of its own has taken the place of ours.
    is_unwatched: bool = False
    compiles_itself: bool = False
    uses_the_fixture: bool = False

    def with_own_counts(self) -> TestNotes:
        """A copy for one attempt at the test, which adds to the counts."""
        counts = {subject: Counter(each) for subject, each in self.counts.items()}
        return dataclasses.replace(self, counts=defaultdict(Counter, counts))


class Order(NamedTuple):
    """Run this test."""

    test: str
    begins_a_group: bool
    #: The one after it, if that is known; and whether it is known that there is none.
    then: str | None
    is_last: bool
