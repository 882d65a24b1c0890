"""Explain a fault to a contributor: what happened, on which lines, and what usually mends it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from compileci.causes import plain_words, remedies
from compileci.causes.cause import Cause
from compileci.render.groups import FindingGroup
from compileci.results.places import without_function
from compileci.triage.model import CellSummary, Judgement, Verdict

#: How many of the changed lines are shown.
_MAX_CHANGED = 5
_BREAK_PAGES = "https://meta-pytorch.github.io/compile-graph-break-site/gb/"
_BREAK_PAGE = re.compile(rf"{re.escape(_BREAK_PAGES)}(gb\d{{1,6}})\.html")
_THE_CHANGE = (
    "the change. The base is right on the same torch, and these calls run changed lines. "
    "If those lines are right, they have met a fault of torch."
)
_TORCH = "torch, unless the code has a path of its own for compiling."
_LIKELIER = {
    Verdict.NEW: "the change, since the base does not have this fault on the same torch.",
    Verdict.UNCLASSIFIED: f"{_TORCH} No base says whether a change has brought it.",
    Verdict.UPSTREAM: "torch, since trunk was right with an earlier build.",
    Verdict.BROKEN_TRUNK: f"{_TORCH} The base has it too.",
}


class SourceLine(NamedTuple):
    """A line of the user's code, and why it is shown: `at`, `called from` or `changed`."""

    role: str
    place: str
    #: Empty if the report does not have it.
    text: str

    def describe(self) -> list[str]:
        """Return the line's role and place, and then its text if that is known."""
        return [f"{self.role}: {self.place}", *([f"    {self.text}"] if self.text else [])]


@dataclass(frozen=True)
class Explanation:
    """What to tell of one fault. Only `lines` hold the user's text."""

    #: The kind of fault, such as `Graph break`, and its meaning if that is known.
    kind: str
    meaning: str
    lines: list[SourceLine]
    #: For a wrong result, whether the change or torch is the likelier cause.
    likelier: str = ""
    #: What usually mends it. Backticks mark code.
    remedy: str = ""
    #: Dynamo's id of a graph break, and its page.
    break_id: str = ""
    link: str = ""

    def headline(self, where: str = "") -> str:
        """Return a heading such as `Graph break in f: Python branches on a tensor's values`."""
        return ": ".join(filter(None, [f"{self.kind}{where and ' in '}{where}", self.meaning]))


def explain(judgement: Judgement, group: FindingGroup) -> Explanation:
    """Explain the fault of a group of findings, by the one that is quickest to run again."""
    first = group.first
    cause = first.main_cause
    cell = next(cell for cell in judgement.cells if cell.name == first.cell)
    changed, at = group.changed_lines, [*map(without_function, group.places[:1])]
    roles = [("at (changed)" if at[0] in changed else "at", place) for place in group.places[:1]]
    roles += [("called from", place) for place in _list_callers(cause, cell)]
    roles += [("changed", place) for place in changed[:_MAX_CHANGED] if place not in at]
    lines = [SourceLine(role, place, quote(judgement, place)) for role, place in roles]
    likelier = _say_whose(group) if cause.mismatch and not first.eager else ""
    return replace(explain_cause(cause, is_eager=first.eager), lines=lines, likelier=likelier)


def explain_break(judgement: Judgement, cause: Cause) -> Explanation:
    place = cause.place
    lines = [SourceLine("at", place, quote(judgement, place))] if place else []
    return replace(explain_cause(cause), lines=lines)


def explain_cause(cause: Cause, *, is_eager: bool = False) -> Explanation:
    """Return what a cause says by itself, without any lines."""
    kind, meaning = plain_words.name_kind(cause, is_eager=is_eager)
    remedy = remedies.for_cause(cause, is_eager=is_eager)
    page = _BREAK_PAGE.search(cause.error.message if cause.error else str(cause.excerpt))
    return Explanation(kind, meaning, [], "", remedy, *((page[1], page[0]) if page else ()))


def _say_whose(group: FindingGroup) -> str:
    """Say whether the change or torch is the likelier cause of a wrong result."""
    verdict = group.first.verdict
    if verdict == Verdict.NEW and not any(each.is_run_by_the_base for each in group.findings):
        return f"{_TORCH} The base does not run this test."
    if verdict == Verdict.NEW and group.changed_lines:
        return _THE_CHANGE
    return _LIKELIER.get(verdict, "")


def quote(judgement: Judgement, place: str) -> str:
    """Return the source line at a place, or "" if no report has it."""
    sources = (header.source for cell in judgement.cells for header in cell.headers)
    return next(filter(None, (each.get(without_function(place)) for each in sources)), "")


def _list_callers(cause: Cause, cell: CellSummary) -> list[str]:
    """Return the test's line from which a failure has arisen, unless that is its own place."""
    frames = (cause.error.callers or cause.error.frames) if cause.error else ()
    is_in_a_subject = cause.subject and not (cause.error and cause.error.callers)
    place = "" if is_in_a_subject else cell.places.innermost(frames[:1])
    return [place] if place and without_function(place) != without_function(cause.place) else []
