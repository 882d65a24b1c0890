"""Define what `compileci diff` finds. A shard's report has a part of it for each rewrite."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeVar

from pydantic import BaseModel

from compileci.protocol.diffing import Aspect, Rank

Sameness = Literal["same", "differs", "not_compared"]
#: A count on the base and on the change. None means that it was not measured there.
Counts = tuple[int | None, int | None]


class Drift(BaseModel, frozen=True):
    """One way in which a subject does something else in eager than on the base."""

    kind: Aspect
    #: The test that has made the call, and the changes to that call, if any.
    test: str
    variation: str = ""
    rank: Rank = Rank.TEST
    #: The smallest arguments that were found to show it.
    arguments: list[str] = []
    #: Where the value is, such as `result[0]` or `self.total`, and what each tree has there.
    where: str = ""
    before: str
    after: str
    #: The worst element of a tensor, in words.
    worst: str = ""
    script: str | None = None


class EagerDiff(BaseModel):
    """A subject's eager calls on the change, held against those on the base."""

    function: str
    eager: Sameness = "not_compared"
    #: How many of the tests' calls, and how many variations of them, were made in both trees.
    calls: int = 0
    variations: int = 0
    #: How many more variations would have been made if they took less time.
    left_out: int = 0
    #: How many of the tests' calls were not compared, by the reason.
    not_compared: dict[str, int] = {}
    differences: list[Drift] = []
    #: The differences that do not count, as the base's code was not written for their inputs.
    remarks: list[Drift] = []


class Rewrite(EagerDiff):
    """A subject of a pull request that has fewer graph breaks or recompiles than on the base."""

    breaks: tuple[int, int]
    recompiles: tuple[int, int]


_Diff = TypeVar("_Diff", bound=EagerDiff)


def gravest_by_function(diffs: Iterable[_Diff]) -> dict[str, _Diff]:
    """Return one diff for each subject, though several suites, shards or cells may have one."""

    def gravity(diff: _Diff) -> tuple[bool, bool, bool]:
        return diff.eager == "differs", bool(getattr(diff, "worse", ())), diff.eager != "same"

    return {each.function: each for each in sorted(diffs, key=gravity)}


class SubjectDiff(EagerDiff):
    """All that a change has done to a subject. A changed function that no call runs has one too."""

    place: str = ""
    breaks: Counts = (None, None)
    graphs: Counts = (None, None)
    recompiles: Counts = (None, None)
    #: Whether the change's compiled calls equal its eager ones, and the first that does not.
    compiled: Sameness = "not_compared"
    failure: str = ""
    #: How compiling has got worse, in words.
    worse: list[str] = []
    #: The script of the first difference.
    script: str | None = None


class Diff(BaseModel):
    """The result of `compileci diff`."""

    format: int = 1
    base: str
    cell: str = ""
    #: What the calls were compiled under, in words.
    config: str = ""
    torch: str = ""
    seed: int = 0
    functions: list[SubjectDiff] = []
    #: The `file:line` of the changed statements that no call has run, in reached functions.
    lines_not_run: list[str] = []
    #: The changes that callers can notice though no call may show them, as of a default.
    interface: list[str] = []
    #: The library's files that differ from the base's.
    changed_files: list[str] = []
    #: The tests that fail on the change, and pass with the base's code.
    newly_failing: list[str] = []
    #: What has kept tests from running.
    problems: list[str] = []

    @property
    def has_got_worse(self) -> bool:
        return bool(self.newly_failing) or any(
            f.eager == "differs" or f.worse for f in self.functions
        )
