"""Gather what the comment, the terminal and the page all say, before any markup."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from compileci.causes.cause import GRAPH_BREAK
from compileci.common.console import count, duration
from compileci.render import advice, rewrites
from compileci.render.coverage import Coverage
from compileci.render.groups import FindingGroup, group_findings
from compileci.render.recompiles import NOT_MEASURED
from compileci.results.header import Header
from compileci.results.reading import NOT_COLLECTED
from compileci.triage.model import (
    CellSummary,
    Finding,
    GraphChange,
    Judgement,
    Obstacle,
    StandingBreak,
    Verdict,
)

#: The heading of each verdict's section, in the order in which they are shown.
HEADINGS = {
    Verdict.NEW: "NEW FAILURES",
    Verdict.UNCLASSIFIED: "UNCLASSIFIED",
    Verdict.NOT_RUN: "NOT RUN",
    Verdict.UPSTREAM: "UPSTREAM",
    Verdict.BROKEN_TRUNK: "BROKEN TRUNK",
    Verdict.FLAKY: "FLAKY",
    Verdict.KNOWN: "KNOWN",
    Verdict.EAGER_FAILURE: "FAIL WITHOUT COMPILING",
    Verdict.UNSTABLE: "UNSTABLE",
    Verdict.FIXED: "FIXED",
    Verdict.REMOVED: "REMOVED",
    Verdict.NEWLY_SKIPPED: "NEWLY SKIPPED",
}
#: The verdicts on failures that the change under test has not caused, or that do not count.
UNRELATED = (Verdict.UPSTREAM, Verdict.BROKEN_TRUNK, Verdict.FLAKY, Verdict.UNSTABLE)
TABLE_COLUMNS = ("cell", "torch", "passed", "failed", "vs base", "skipped", "not run", "time")
EAGER_LABEL = "fails without compiling"
REPEATED = "the commit and the build are those of the last run, so its results are repeated"
NOT_CARRIED = "the backend ran for every test, because"
_CARRIED = "whose graphs the backend has passed before on the same inputs"
_NARROWED = "only the tests that these arguments select were run"


@dataclass(frozen=True)
class VerdictSection:
    """The findings of one verdict, the most widespread cause first."""

    verdict: Verdict
    groups: list[FindingGroup]
    #: Whether the verdict blocks. Such a section is shown in full, where the reader sees it first.
    urgent: bool
    #: What to do about the verdict. Empty unless it keeps the run from passing.
    advice: str

    @property
    def heading(self) -> str:
        """Return the section's heading, such as `KNOWN`."""
        return HEADINGS[self.verdict]

    @property
    def summary(self) -> str:
        """Return the section's counts of tests and causes, and what its verdict means."""
        findings = (finding for group in self.groups for finding in group.findings)
        # A test that fails without compiling is one result, however many cells have run it.
        results = {(f.nodeid, f.eager or f.cell) for f in findings}
        tests = len({test for test, _ in results})
        size = count(tests, "test")
        if len(results) > tests:
            size = f"{count(len(results), 'result')} of {size}"
        causes = f", {count(len(self.groups), 'cause')}" if self.groups[0].first.cause else ""
        return f"{size}{causes}: {advice.MEANINGS[self.verdict]}"


def sections(judgement: Judgement) -> list[VerdictSection]:
    """Return a section for each verdict that has findings, in the order of HEADINGS."""
    found: dict[Verdict, list[Finding]] = defaultdict(list)
    for finding in judgement.findings:
        found[finding.verdict].append(finding)
    return [
        VerdictSection(
            verdict,
            group_findings(found[verdict]),
            judgement.blocks(verdict),
            advice.what_to_do(judgement, verdict),
        )
        for verdict in HEADINGS
        if verdict in found
    ]


def without_the_untouched(judgement: Judgement, section: VerdictSection) -> list[FindingGroup]:
    """Return a section's faults, less the known ones in code that the change has left alone."""
    touched = judgement.touched
    if touched is None or section.verdict not in (Verdict.KNOWN, Verdict.EAGER_FAILURE):
        return section.groups
    return [group for group in section.groups if not touched.isdisjoint(group.subjects)]


def standing_breaks(judgement: Judgement, touched: Set[str] | None) -> list[StandingBreak]:
    """Return the graph breaks that are no finding, in the `touched` subjects or else in all."""
    found = (cause for f in judgement.findings if f.is_of_a_subject for cause in f.causes)
    listed = {cause.place for cause in found if cause.text.startswith(GRAPH_BREAK)}
    return [
        each
        for each in judgement.graph_breaks
        if each.cause.place not in listed
        if touched is None or not touched.isdisjoint(each.subjects)
    ]


def summarize_breaks(breaks: list[StandingBreak], touched: Set[str] | None) -> str:
    subjects = count(len({name for each in breaks for name in each.subjects}), "function")
    where = "" if touched is None else " that the change touches"
    return f"{count(len(breaks), 'place')} in {subjects}{where}; they do not block"


def _count_verdicts(judgement: Judgement) -> Counter[Verdict]:
    """Count the verdicts on failures and missing results, one for each test in each cell.

    A test that fails without compiling counts once, however many cells have run it.
    """
    by_test: dict[tuple[str, str], Finding] = {}
    for finding in judgement.findings:
        key = finding.cell, finding.nodeid
        is_counted = finding.is_a_failure or finding.verdict == Verdict.NOT_RUN
        if is_counted and (key not in by_test or judgement.blocks(finding.verdict)):
            by_test[key] = finding
    distinct = {(f.verdict, f.nodeid, f.eager or f.cell) for f in by_test.values()}
    return Counter(verdict for verdict, _, _ in distinct)


class Title(NamedTuple):
    """The answer to "can I merge?", with the counts. It holds none of the user's text."""

    sign: str
    answer: str
    counts: str


def title(judgement: Judgement) -> str:
    """Return the line that begins the comment, and ends the terminal's summary."""
    return "{} {}: {}".format(*title_parts(judgement))


def title_parts(judgement: Judgement) -> Title:
    """Return the title in its parts, which the page and the issue lay out in their own ways."""
    verdicts = _count_verdicts(judgement)
    obstacle_kinds = Counter(
        each.kind for each, cells in obstacles(judgement) if each.blocks for _ in cells or [""]
    )
    unrelated = sum(verdicts[v] for v in UNRELATED if not judgement.blocks(v))
    numbers = [
        (verdicts[Verdict.NEW], "new failure"),
        (verdicts[Verdict.UNCLASSIFIED], "unclassified failure"),
        (verdicts[Verdict.UPSTREAM] if judgement.trunk else 0, "upstream failure"),
        (verdicts[Verdict.BROKEN_TRUNK] if judgement.trunk else 0, "older failure"),
        (obstacle_kinds["error"] + obstacle_kinds["missing"], "problem"),
        (obstacle_kinds["pending"], "pending cell"),
        (obstacle_kinds["cancelled"], "cancelled cell"),
        (verdicts[Verdict.NOT_RUN], "missing result"),
        (rewrites.count_differing(judgement), "changed eager behaviour"),
        (unrelated, "unrelated failure"),
        (verdicts[Verdict.KNOWN], "known failure"),
        (verdicts[Verdict.EAGER_FAILURE], "eager failure"),
    ]
    counts = [count(number, noun) for number, noun in numbers if number]
    if unstable := sum(cell.not_run for cell in judgement.cells) - verdicts[Verdict.NOT_RUN]:
        counts.append(f"{unstable:,} not run in unstable cells")
    counts.append(f"{sum(cell.passed for cell in judgement.cells):,} passed")
    if number := sum(len(cell.carried) for cell in judgement.cells):
        counts.append(f"{count(number, 'result')} carried over")
    if (coverage := Coverage.from_judgement(judgement)).counts:
        counts.append(coverage.summary)
    if number := count_left_out(judgement):
        counts.append(f"{count(number, 'call')} left out for lack of time")
    if places := not_reached(judgement):
        counts.append(f"{count(len(places), 'change')} not reached")
    if fallen := fallbacks(judgement):
        counts.append(f"{count(len(fallen), 'cell')} on a fallback torch")
    if selections(judgement):
        counts.append("in a narrowed run")
    sign, on_trunk, on_a_change = {
        "success": ("✅", "Trunk is green", "OK to merge"),
        "failure": ("❌", "Trunk is red", "Do not merge"),
        "incomplete": ("⚠️", "Trunk's run is incomplete", "Incomplete, do not merge yet"),
    }[judgement.conclusion]
    answer = on_trunk if judgement.trunk else on_a_change
    if judgement.conclusion == "success" and not judgement.whole:
        answer = "Nothing blocks in this shard"
    return Title(sign, answer, ", ".join(counts) + _weakened_checks(judgement))


def _weakened_checks(judgement: Judgement) -> str:
    """Return the title's remark on loosened rules, and on removed or newly skipped tests."""
    numbers = {kind: len(details) for kind, details in judgement.loosened.items()}
    for verdict, kind in [
        (Verdict.REMOVED, "test removed"),
        (Verdict.NEWLY_SKIPPED, "test newly skipped"),
    ]:
        numbers[kind] = len({f.nodeid for f in judgement.findings if f.verdict == verdict})
    parts = [count(n, kind, _plural(kind)) for kind, n in numbers.items() if n]
    return f" (also: {', '.join(parts)})" if parts else ""


def _plural(kind: str) -> str:
    """Return the plural of a kind of change, such as `tests removed` or `known failures added`."""
    words = kind.split()
    noun = 1 if words[0] == "known" else 0
    words[noun] += "s"
    return " ".join(words)


def count_left_out(judgement: Judgement) -> int:
    """Count the chosen calls that a time limit has kept from being compiled."""
    return sum(cell.left_out for cell in judgement.cells)


def not_reached(judgement: Judgement) -> list[str]:
    """Return the changed functions and files that no chosen call of any shard has run."""
    limits = [h.time_limit for cell in judgement.cells for h in cell.headers if h.time_limit]
    return sorted(set.intersection(*(set(each.not_reached) for each in limits))) if limits else []


def fallbacks(judgement: Judgement) -> list[tuple[str, str, str]]:
    """Return, for each fallback, the cell that was asked for, the one that ran, and why."""
    headers = (cell.header for cell in judgement.cells if cell.header)
    return [(h.fallback.cell, h.cell, h.fallback.reason) for h in headers if h.fallback]


def repeated_cells(judgement: Judgement) -> list[str]:
    """Return the names of the cells that were skipped, and repeat their last results."""
    return [cell.name for cell in judgement.cells if cell.repeated]


def carried_summary(judgement: Judgement) -> tuple[str, list[str]]:
    """Say how many test groups were carried over, and count the others by the reason."""
    shards = [h.carrying for cell in judgement.cells for h in cell.headers if h.carrying]
    groups, others = sum(shard.groups for shard in shards), Counter[str]()
    for shard in shards:
        others.update({reason: len(own) for reason, own in shard.not_carried.items()})
    if not (total := groups + others.total()):
        return "", []
    words = f"{groups:,} of {count(total, 'test group')}, {_CARRIED}."
    reasons = [f"{reason} ({number:,})" for reason, number in others.most_common()]
    return f"{words} The others had" if reasons else words, reasons


def why_none_carried(judgement: Judgement) -> list[str]:
    """Return why shards that were to carry results over have run the backend for every test."""
    headers = (header for cell in judgement.cells for header in cell.headers)
    return list(dict.fromkeys(filter(None, (header.why_none_carried for header in headers))))


def selections(judgement: Judgement) -> list[str]:
    """Return each distinct set of arguments that has narrowed a cell, quoted for a shell."""
    headers = (cell.header for cell in judgement.cells if cell.header)
    return list(dict.fromkeys(shlex.join(h.selection) for h in headers if h.is_narrowed))


def narrowed_notice(judgement: Judgement) -> str:
    """Return the words that go before `selections`. They count the cells, unless all are meant."""
    cells = [cell for cell in judgement.cells if cell.header and cell.header.is_narrowed]
    where = f"in {len(cells):,} of {count(len(judgement.cells), 'cell')}, "
    return f"{where if len(cells) < len(judgement.cells) else ''}{_NARROWED}"


def obstacles(judgement: Judgement) -> list[tuple[Obstacle, list[str]]]:
    """Return each distinct obstacle with its cells, those that block first.

    Files that one error keeps from being collected are one obstacle.
    """
    alike: dict[tuple[str, bool], list[Obstacle]] = defaultdict(list)
    for each in sorted(judgement.obstacles, key=lambda obstacle: not obstacle.blocks):
        error = each.log.rpartition("\n")[2] if each.message.endswith(NOT_COLLECTED) else ""
        alike[error or each.message, each.blocks].append(each)
    return [
        (_as_one(same), list(dict.fromkeys(each.cell for each in same if each.cell)))
        for same in alike.values()
    ]


def _as_one(same: list[Obstacle]) -> Obstacle:
    first, others = same[0], len({each.message for each in same}) - 1
    file = first.message.removesuffix(NOT_COLLECTED)
    message = f"{file} and {count(others, 'more file')}{NOT_COLLECTED}"
    return replace(first, message=message) if others else first


def graph_changes(judgement: Judgement) -> list[tuple[str, str, list[str]]]:
    """Return each function whose graphs have changed, with how, and in which cells."""
    found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for change in judgement.graph_changes:
        found[change.function, _describe_change(change)][change.cell] = None
    return [(function, text, list(cells)) for (function, text), cells in sorted(found.items())]


def _describe_change(change: GraphChange) -> str:
    pairs = [("graphs", change.graphs), ("graph breaks", change.breaks), *change.counts.items()]
    text = ", ".join(
        f"{name} {NOT_MEASURED if before is None else before} → {after}"
        for name, (before, after) in pairs
        if before != after
    )
    return text if change.same_build else f"{text} (on another build)"


def table_row(cell: CellSummary) -> tuple[str, ...]:
    """Return a cell's values under TABLE_COLUMNS. Only the first two hold the user's text."""
    build = cell.header.build if cell.header else None
    time = duration(cell.seconds)
    if cell.predicted_seconds is not None:
        time += f" (predicted {duration(cell.predicted_seconds)})"
    if cell.repeated:
        time = "repeated"
    elif cell.carried:
        time += f", {len(cell.carried):,} carried"
    difference = "" if cell.base_failed is None else signed(cell.failed - cell.base_failed)
    numbers = (
        f"{cell.passed:,}",
        f"{cell.failed:,}",
        difference,
        f"{cell.skipped:,}",
        f"{cell.not_run:,}",
    )
    return (cell.name, build.torch if build else "", *numbers, time)


def table_note(judgement: Judgement) -> str:
    """Return why the table has more failures than the title, or "" if it has not."""
    eager = [(f.nodeid, f.cell) for f in judgement.findings if f.eager and f.is_a_failure]
    if len(eager) == len({test for test, _ in eager}):
        return ""
    return "A test that fails without compiling counts here in each cell, and in the title once."


def signed(number: int) -> str:
    """Format a difference as `+3`, `-40` or `0`."""
    return f"{number:+}" if number else "0"


def header_of(judgement: Judgement, finding: Finding) -> Header | None:
    """Return the header of the shard that a finding's test belongs to, or another of its cell."""
    cell = next(cell for cell in judgement.cells if cell.name == finding.cell)
    return cell.header_of(finding.nodeid)
