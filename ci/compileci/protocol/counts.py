"""The counts that the harness keeps during a test, stored as the `metadata` of its entry."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, TypedDict

from compileci.protocol.keys import Key, Mode

#: The ways in which a call is made again. In a report without one, its test has repeated it.
SAME_ARGUMENTS, OTHER_SIZES = "same arguments", "other sizes"
#: The place of all that a test's own `torch.compile` has compiled of a function.
OWN_COMPILE = "torch.compile"


class GraphBreak(TypedDict):
    """One place that broke the graph."""

    reason: str
    #: `file:line in function`, or nothing if dynamo gave up a whole frame.
    where: str
    #: The column tells apart the breaks of one line. Before Python 3.11 it is always 0.
    column: int
    #: The subject that was being compiled.
    subject: str
    #: Whether dynamo could not resume, as in a loop, and left a whole function to eager.
    gives_up: bool
    #: Whether the call has changed a module's variables, as the first to fill a cache does.
    warms_up: bool
    #: Whether the call reads or writes files, as saving or loading a model does.
    uses_files: bool


class RepeatedCall(TypedDict):
    """A call that was made again, to see whether it compiles again."""

    subject: str
    #: A digest of the call's kind and arguments. For other sizes, of its kind and the changed axes.
    call: str
    #: A digest of its test's id and code, and of its place in that test.
    test: str
    way: str
    #: The number of repeats, and how many of them compiled again.
    repeats: int
    recompiles: int
    #: The guard that failed in the last recompile, and its `file:line in function`.
    guard: str
    where: str
    #: Whether that guard is on a global variable, which all subjects share.
    is_global: bool


class CompiledCall(TypedDict, total=False):
    """A call as its test has made it, and whether that needed a new graph."""

    #: A digest that it shares with the calls that could have used the same graphs.
    series: str
    #: Digests, of which one must be the base's if it is to be the same call in an edited file.
    keys: list[str]
    #: 1 if it needed a new graph. For `OWN_COMPILE`, how often the function was compiled.
    graphs: int
    #: The sum of `graphs` over the subject's calls in the series, up to this one.
    total: int
    #: The guard that kept an earlier graph from serving it, and its `file:line in function`.
    guard: str
    where: str


#: By subject, and by the place of the call among those of the subject in its test.
CompiledCalls = dict[str, dict[str, CompiledCall]]


class CompileWork(NamedTuple):
    """The size of what compiling a call has made. Unlike its time, that never varies."""

    graphs: int = 0
    nodes: int = 0
    guards: int = 0
    kernels: int = 0

    def plus(self, other: CompileWork) -> CompileWork:
        """Return the sum of both, field by field."""
        return CompileWork(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class TestCounts(TypedDict, total=False):
    """What the compiler made of a test. It is empty until a check has begun."""

    function: str
    calls: int
    graphs: int
    #: Calls of `compile_check` that needed another graph, also for other sizes or scalars.
    recompiles: int
    graph_breaks: list[GraphBreak]
    #: The number of graphs of each subject that was given to the compiler.
    subjects: dict[str, int]
    #: By subject and a digest of the arguments, whether that call compiled without a graph break.
    signatures: dict[str, dict[str, bool]]
    #: The calls that were repeated. A subject without one has not had its recompiles measured.
    repeated: list[RepeatedCall]
    compiled_calls: CompiledCalls
    #: By subject and a digest of the arguments, the fields of `CompileWork`.
    work: dict[str, dict[str, dict[str, int]]]
    #: By subject, the files outside torch and Python whose code dynamo has traced.
    traced: dict[str, list[str]]
    #: By subject and a digest of the name of a function in those files, a digest of its bytecode.
    code: dict[str, dict[str, str]]
    #: By subject and file, the lines that its failed calls have run in eager.
    ran: dict[str, dict[str, list[int]]]
    #: By subject, the `CallKind.dtypes` of the calls whose values were compared with eager's.
    dtypes: dict[str, list[str]]
    #: By subject of `compile_check`, its public module and the `file:line` of its definition.
    homes: dict[str, list[str]]
    #: The subjects of `compile` patterns that the test's uses of `compile_check` call.
    in_checks: list[str]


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
    left_out: int = 0
    untried_sizes: int = 0

    @classmethod
    def from_stored(cls, stored: dict[str, int]) -> SubjectCounts:
        """Make the counts from their form in an entry, which leaves out zeros."""
        return cls(**{name: int(stored[name]) for name in stored.keys() & cls._field_defaults})

    def plus(self, other: SubjectCounts) -> SubjectCounts:
        """Return the sum of both, field by field."""
        return SubjectCounts._make(map(operator.add, self, other))


class Metadata(TypedDict, total=False):
    """The `metadata` of a test's entry. Keys with nothing to say are left out."""

    compileci: TestCounts
    #: By subject, the fields of `SubjectCounts`.
    compileci_calls: dict[str, dict[str, int]]
    #: By subject, digests of its first chosen call, eager's result and its code.
    #: No digest includes the subject's name.
    compileci_first_calls: dict[str, list[str]]
    #: What the test's own `torch.compile` has compiled in the eager pass.
    compileci_own_graphs: CompiledCalls
    #: The test's own profiler has displaced the eager pass's, which may have missed calls since.
    compileci_unwatched: bool
    compileci_skips_a_subtest: bool
    #: The test has had an effect beyond its temporary files, so it is not run again needlessly.
    compileci_effects: bool
    #: The test cannot run twice, and the saved calls of its first run were compiled in its place.
    compileci_reenacted: bool
    #: The test did otherwise than in the eager pass, perhaps because of what has run before it.
    #: This entry is no result yet. The value says whether it has shown a fault of a call too.
    compileci_astray: bool
    #: The test failed before anything was compiled.
    compileci_eager: bool
    #: In a failed test, by subject and a digest of a call, how often that was made and failed.
    compileci_tally: dict[str, dict[str, list[int]]]
    #: What its checks have raised and the test has caught, or expected by `xfail`. Each a `crash`.
    compileci_expected: list[dict[str, Any]]
    #: The id of the test that ran before this one in its process.
    compileci_after: str
    #: The attempt is a retry, made after the same tests as the first attempt.
    compileci_replay: bool
    #: Digests of all that the backend's work in this test rests on.
    compileci_key: Key
    #: The backend was left out, so this entry is no result. Only a journal has such entries.
    compileci_mode: Mode
    #: The test has run only eagerly, and its chosen calls were left out for lack of time.
    compileci_left_out: bool
    #: The test was traced, and the backend's work is that of this commit, or else of the last run.
    compileci_carried: str
    #: An `Answer`, if a `Question` was asked.
    compileci_answer: Any
