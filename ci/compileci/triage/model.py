"""Define the result of judging a run. Every renderer shows this and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from compileci.causes.cause import Cause
from compileci.common.errors import Exit
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.differences import MismatchRecord
from compileci.results.diffs import Rewrite
from compileci.results.header import Header
from compileci.results.places import Places
from compileci.results.subjects import Costs


class Verdict(str, Enum):
    """The judgement on one test. docs/reference/verdicts.md gives the evidence for each."""

    EAGER_FAILURE = "eager_failure"
    UNSTABLE = "unstable"
    NOT_RUN = "not_run"
    KNOWN = "known"
    FLAKY = "flaky"
    UPSTREAM = "upstream"
    BROKEN_TRUNK = "broken_trunk"
    NEW = "new"
    UNCLASSIFIED = "unclassified"
    FIXED = "fixed"
    REMOVED = "removed"
    NEWLY_SKIPPED = "newly_skipped"


#: The verdicts that make a run fail.
BLOCKS_A_CHANGE = frozenset({Verdict.NEW, Verdict.UNCLASSIFIED})
BLOCKS_TRUNK = BLOCKS_A_CHANGE | {Verdict.UPSTREAM, Verdict.BROKEN_TRUNK}


@dataclass(frozen=True, slots=True)
class Finding:
    """The verdict on one test in one cell."""

    cell: str
    nodeid: str
    verdict: Verdict
    cause: str | None = None
    evidence: str = ""
    excerpt: str | MismatchRecord = ""
    link: str | None = None
    #: Whether the test fails without compiling too.
    eager: bool = False
    #: The version of torch with which trunk last passed the test, if the verdict is `upstream`.
    last_good: str | None = None
    #: The single causes that `cause` joins.
    causes: tuple[Cause, ...] = ()
    #: The time to run the test again, with the tests that it is never parted from.
    seconds: float = 0.0
    #: Whether this is about what a subject has gained or lost, which the test only shows.
    is_of_a_subject: bool = False
    #: Whether a known failure fits, but the base has that entry too and does better.
    overrides_an_entry: bool = False
    #: The commit or local run that the backend's work in this test was carried over from.
    carried_from: str = ""
    #: By subject, the changed lines that its calls have run in this test, if the failure is new.
    changed_lines: Mapping[str, list[str]] = field(default_factory=dict, compare=False)
    #: Those of the causes of a new failure that the base has too.
    old_causes: tuple[Cause, ...] = ()
    #: False if the base is known not to run the test.
    is_run_by_the_base: bool = True

    @property
    def main_cause(self) -> Cause:
        """Return the cause of the first error in the first attempt."""
        return self.causes[0] if self.causes else Cause(self.cause or "")

    @property
    def is_a_failure(self) -> bool:
        """Return whether this is a failure, as opposed to a missing result or news."""
        return bool(self.cause) and self.verdict != Verdict.FIXED

    @property
    def is_a_missing_result(self) -> bool:
        """Return whether the test has no result, even if its cell is unstable."""
        return self.verdict in (Verdict.NOT_RUN, Verdict.UNSTABLE) and not self.cause


@dataclass(frozen=True)
class Obstacle:
    """A failure outside the tests. `rule` is None if no rule recognises it."""

    cell: str | None
    message: str
    blocks: bool = True
    #: missing, pending, cancelled or error.
    kind: str = "error"
    rule: str | None = None
    remedy: str | None = None
    log: str = ""


@dataclass(frozen=True)
class GraphChange:
    """A subject that makes other graphs than on the base: (before, after) of each count."""

    cell: str
    nodeid: str
    function: str
    graphs: tuple[int, int]
    breaks: tuple[int, int]
    same_build: bool
    #: The recompiles, or the fields of `CompileWork` that have risen much. None means not measured.
    counts: Mapping[str, tuple[int | None, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class StandingBreak:
    """A place that breaks the graph, with the subjects and the tests that come to it."""

    cause: Cause
    subjects: list[str]
    tests: list[str]


@dataclass(frozen=True)
class CellSummary:
    """A row of the matrix table.

    `failed` includes known and flaky failures, and the tests that show what a subject has lost.
    """

    name: str
    #: The headers of its shards, one that got as far as any first.
    headers: list[Header]
    passed: int
    failed: int
    skipped: int
    not_run: int
    #: Failing tests on the base, if it ran the same selection on the same build.
    base_failed: int | None
    #: The time of the slowest shard.
    seconds: float
    predicted_seconds: float | None
    #: The calls of each watched function. Empty if only one of several shards was judged.
    reach: dict[str, SubjectCounts] = field(default_factory=dict)
    #: Whether the cell was skipped, and shows the results of its last run.
    repeated: bool = False
    #: The costs of each compiled function, also of `compile_check`. Empty when `reach` is.
    costs: dict[str, Costs] = field(default_factory=dict)
    #: By test, where the backend's work was carried over from. Its result counts as any other.
    carried: dict[str, str] = field(default_factory=dict)
    #: The new name of each subject that has been renamed.
    renames: dict[str, str] = field(default_factory=dict)
    #: The chosen calls that a time limit has kept from being compiled.
    left_out: int = 0
    places: Places = field(default_factory=Places)

    @property
    def header(self) -> Header | None:
        """Return one header, for what all the cell's shards share."""
        return self.headers[0] if self.headers else None

    def header_of(self, test: str) -> Header | None:
        """Return the header of the shard that a test belongs to, or else of another shard."""
        return self._header_by_test.get(test, self.header)

    @functools.cached_property
    def _header_by_test(self) -> dict[str, Header]:
        return {test: header for header in self.headers for test in header.own_tests}


@dataclass
class Judgement:
    """Everything that there is to say about a run."""

    trunk: bool = False
    #: False if only one of several shards was judged.
    whole: bool = True
    commit: str | None = None
    base_commit: str | None = None
    cells: list[CellSummary] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    graph_changes: list[GraphChange] = field(default_factory=list)
    #: Every graph break, the most widespread first.
    graph_breaks: list[StandingBreak] = field(default_factory=list)
    #: The subjects that have shed a graph break or a recompile, those that differ in eager first.
    rewrites: list[Rewrite] = field(default_factory=list)
    #: How the change weakens the checks: details by kind, such as "cell dropped".
    loosened: dict[str, list[str]] = field(default_factory=dict)
    #: Known failures that did not happen: (cell, cause).
    unused_known: list[tuple[str, str]] = field(default_factory=list)

    @property
    def has_uncommitted_edits(self) -> bool:
        return any(header.changes for cell in self.cells for header in cell.headers)

    @functools.cached_property
    def touched(self) -> frozenset[str] | None:
        """Return the subjects that a change touches, or None if this is no change."""
        lists = [h.touched for cell in self.cells for h in cell.headers if h.touched is not None]
        return frozenset().union(*lists) if lists and not self.trunk else None

    def blocks(self, verdict: Verdict) -> bool:
        """Return whether a test with this verdict fails the run."""
        return verdict in (BLOCKS_TRUNK if self.trunk else BLOCKS_A_CHANGE)

    @property
    def conclusion(self) -> str:
        """Return `success`, `failure` or `incomplete`. A failure wins over a gap."""
        verdicts = {finding.verdict for finding in self.findings}
        if any(map(self.blocks, verdicts)):
            return "failure"
        if Verdict.NOT_RUN in verdicts or any(obstacle.blocks for obstacle in self.obstacles):
            return "incomplete"
        return "success"

    @property
    def exit_code(self) -> Exit:
        """Return the conclusion as a command's exit code."""
        codes = {"success": Exit.OK, "failure": Exit.BLOCKED, "incomplete": Exit.INCOMPLETE}
        return codes[self.conclusion]
