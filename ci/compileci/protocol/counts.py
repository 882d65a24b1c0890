"""What the harness counts during a test. It is stored as the `metadata` of the test's entry."""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict

from compileci.protocol.keys import Key, Mode

#: The first repeat may compile again for a cache that has been filled. The second shows a counter.
MOST_REPEATS = 2


class GraphBreak(TypedDict):
    """One place that broke the graph."""

    reason: str
    #: `file:line in function`, or nothing if dynamo gave up a whole frame.
    where: str
    #: Tells apart the breaks of one line. Before Python 3.11 it is always 0.
    column: int
    #: What was being compiled.
    subject: str
    #: Dynamo could not resume after it, as in a loop, and left a whole function to eager.
    gives_up: bool
    #: The call has changed a module's variables, as the first to fill a cache does.
    warms_up: bool


class RepeatedCall(TypedDict):
    """A call that was made again on the same `self`, with the same kind, sizes and scalars."""

    subject: str
    #: A digest of its kind and its arguments.
    call: str
    #: How often it was made again, up to `MOST_REPEATS`, and how many of those compiled again.
    repeats: int
    recompiles: int
    #: For the last of those: the guard that failed, and `file:line in function`.
    guard: str
    where: str


class Work(NamedTuple):
    """What compiling a call has made. Unlike its seconds, these are the same in every run."""

    graphs: int = 0
    nodes: int = 0
    guards: int = 0
    kernels: int = 0

    def plus(self, other: Work) -> Work:
        """That of both."""
        return Work(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class TestCounts(TypedDict, total=False):
    """What the compiler made of a test. It is empty until a check has begun."""

    function: str
    calls: int
    graphs: int
    #: Calls of `compile_check` that needed another graph, also for other sizes or scalars.
    recompiles: int
    graph_breaks: list[GraphBreak]
    #: Each that was given to the compiler, with its graphs.
    subjects: dict[str, int]
    #: By subject and a digest of the arguments, whether that call compiled without a graph break.
    signatures: dict[str, dict[str, bool]]
    #: Without an entry for a subject, its recompiles were not measured.
    repeated: list[RepeatedCall]
    #: By subject and a digest of the arguments, the fields of `Work`.
    work: dict[str, dict[str, dict[str, int]]]
    #: By subject, the files outside torch and Python whose code dynamo has traced.
    traced: dict[str, list[str]]


class SubjectCounts(NamedTuple):
    """A subject's row of the ledger: what became of the calls that tests made to it.

    Each call is in exactly one of `compared` and the fields after `chosen`.
    """

    calls: int = 0
    compared: int = 0
    graphs: int = 0
    #: Calls that the compiled pass was to compile.
    chosen: int = 0
    # Calls that were not compared, by the reason. `coverage.REASONS` has each in words.
    failed: int = 0
    not_recorded: int = 0
    lost: int = 0
    left_to_eager: int = 0
    unrepeatable: int = 0
    other_draws: int = 0
    not_saved: int = 0
    second_order: int = 0
    unreadable: int = 0
    own_compiler: int = 0
    own_break: int = 0
    wide_fixture: int = 0
    other_thread: int = 0
    checked: int = 0
    no_operator: int = 0
    elsewhere: int = 0
    raised: int = 0
    inside: int = 0
    not_in_this_mode: int = 0
    over_budget: int = 0

    @classmethod
    def of(cls, stored: dict[str, int]) -> SubjectCounts:
        """From an entry, which leaves out the counts that are zero."""
        return cls(*(int(stored.get(name, 0)) for name in cls._fields))

    def plus(self, other: SubjectCounts) -> SubjectCounts:
        """The counts of both."""
        return SubjectCounts(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Metadata(TypedDict, total=False):
    """Keys with nothing to say are left out."""

    compileci: TestCounts
    #: By subject, the fields of `SubjectCounts`.
    compileci_calls: dict[str, dict[str, int]]
    #: By subject, digests of its first chosen call, eager's result and its code. None has its name.
    compileci_first_calls: dict[str, list[str]]
    #: A profiler of its own has displaced the eager pass's, which may have missed calls since.
    compileci_unwatched: bool
    compileci_skips_a_subtest: bool
    #: The test failed before anything was compiled.
    compileci_eager: bool
    #: Only if it has failed: by subject and a digest of a call, how often it was made and failed.
    compileci_tally: dict[str, dict[str, list[int]]]
    #: The id of the test that ran before it in its process.
    compileci_after: str
    #: It is a retry, made after the same tests as the first attempt.
    compileci_replay: bool
    #: What the backend's work in this test rests on.
    compileci_key: Key
    #: The backend was left out, so this entry is no result. Only a journal has such entries.
    compileci_mode: Mode
    #: It was traced, and the backend's work is that of this commit, or else of the last run.
    compileci_carried: str
    #: An `Answer`, if a `Question` was asked.
    compileci_answer: Any
