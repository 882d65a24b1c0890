"""Gather the page's failures by cause, and its graph breaks by reason."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compileci.causes.cause import GRAPH_BREAK, cause_of_graph_break, causes_of, locate_cause
from compileci.render import commands, explanation, outline
from compileci.render.excerpts import excerpt
from compileci.render.explanation import Explanation
from compileci.render.outline import VerdictSection
from compileci.render.page.grid import Grid
from compileci.render.page.kinds import kind_of
from compileci.render.page.rows import OTHER_TESTS
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import Break
from compileci.results.folding import Run
from compileci.results.outcomes import Result
from compileci.results.subjects import breaks_of
from compileci.triage.model import CellSummary, Finding, Judgement, Verdict

_ERROR_LENGTH, _TRACEBACK_LENGTH = 4000, 8000
_REUSED = "it reuses what another case of its test has compiled, and that has this break"
#: The verdicts that tell of a change since the base, and of no present fault.
NEWS = {Verdict.FIXED: "passed", Verdict.REMOVED: "skipped", Verdict.NEWLY_SKIPPED: "skipped"}


class EntryMember(NamedTuple):
    """One test in one cell, with its own details of an entry's cause or reason."""

    cell: str
    test: str
    #: The rows of the grid under which the test is shown.
    rows: list[str]
    #: The subjects that the entry's heading names for it.
    subjects: list[str]
    #: The subjects that failed, and their lines.
    where: str
    evidence: str
    error: str
    traceback: str
    #: Pairs of a caption and a command line.
    commands: list[tuple[str, str]]


class PageEntry(NamedTuple):
    """A failure's cause or a graph break's reason, with the tests that have it."""

    text: str
    members: list[EntryMember]
    #: One of `grid.STATES`.
    state: str = "breaks"
    #: For a failure, also one that is fixed, one of `kinds.KINDS`.
    kind: str = ""
    #: The verdict, and then any other labels.
    labels: tuple[str, ...] = ()
    link: str | None = None
    #: The plain words, lines and remedy of a present fault.
    explanation: Explanation | None = None


def cause_entries(
    judgement: Judgement, sections: list[VerdictSection], run: Run, grid: Grid
) -> Iterator[PageEntry]:
    """Yield an entry for each cause, those that keep the run from passing first."""
    cells = {cell.name: cell for cell in judgement.cells}
    for section in sorted(sections, key=lambda section: not section.advice):
        verdict = section.verdict.value.replace("_", " ")
        is_unrelated = section.verdict in outline.UNRELATED and not section.urgent
        others = ["unrelated"] if is_unrelated else []
        for group in section.groups:
            first = group.first
            yield PageEntry(
                first.cause or first.evidence,
                [
                    _failure_member(f, cells[f.cell], run.cells[f.cell], grid)
                    for f in group.findings
                ],
                _grid_state(section, first),
                kind_of(first.causes, fails_eagerly=first.eager),
                (verdict, *others),
                first.link,
                explanation.explain(judgement, group) if first.is_a_failure else None,
            )


def graph_break_entries(judgement: Judgement, run: Run, grid: Grid) -> list[PageEntry]:
    """Return an entry for each reason for a graph break, the most widespread first."""
    found: dict[str, list[EntryMember]] = defaultdict(list)
    told: dict[str, Explanation] = {}
    for summary in judgement.cells:
        cell = run.cells[summary.name]
        for test, breaks in grid.breaks[cell.name].items():
            for each in dict.fromkeys(Break(*each[:3]) for each in breaks):
                text = cause_of_graph_break(each.reason).text.removeprefix(GRAPH_BREAK)
                if text not in told:
                    cause = locate_cause(cause_of_graph_break(each.reason, each.place), cell)
                    told[text] = explanation.explain_break(judgement, cause)
                found[text].append(_graph_break_member(each, test, summary, cell, grid))
    entries = (PageEntry(text, each, explanation=told[text]) for text, each in found.items())
    return sorted(entries, key=lambda entry: -len(entry.members))


def _grid_state(section: VerdictSection, finding: Finding) -> str:
    if finding.is_a_missing_result:
        return "missing"
    return "blocks" if section.urgent else NEWS.get(section.verdict, "excused")


def _rows_and_subjects(finding: Finding, grid: Grid) -> tuple[list[str], list[str]]:
    """Return the rows under which a finding is shown, and the subjects that are at fault."""
    cell, test = finding.cell, finding.nodeid
    if not finding.is_a_failure:
        named = [cause.subject for cause in finding.causes if cause.subject]
        return list(grid.looks(cell, test)), named if grid.rows.subjects else []
    blames = [grid.rows.blame(cell, test, cause) for cause in finding.causes]
    rows = dict.fromkeys(row for each in blames for row in (*each.rows, *each.suspects))
    blamed = [row for each in blames for row in each.rows if row != OTHER_TESTS]
    return list(rows), blamed if grid.rows.subjects else []


def _failure_member(
    finding: Finding, summary: CellSummary, cell: CellRun, grid: Grid
) -> EntryMember:
    header, result = summary.header_of(finding.nodeid), cell.results.get(finding.nodeid)
    found = commands.captioned_reruns(header, finding) if result else []
    if bisect := commands.bisect(header, finding):
        found.append(("Find the build of torch that broke it", bisect))
    places = dict.fromkeys(_where(cause.subject, cause.place) for cause in finding.causes)
    errors = dict.fromkeys(excerpt(cause.excerpt)[:_ERROR_LENGTH] for cause in finding.causes)
    return EntryMember(
        finding.cell,
        finding.nodeid,
        *_rows_and_subjects(finding, grid),
        "; ".join(filter(None, places)),
        finding.evidence,
        "\n\n".join(filter(None, errors)),
        cell.places.in_text(_find_traceback(finding, result)) if result else "",
        found,
    )


def _find_traceback(finding: Finding, result: Result) -> str:
    """Return the end of the traceback of the first attempt that had the finding's cause.

    Only an attempt's first error has a traceback.
    """
    for failure in result.failures:
        if causes_of(Result("failed", failures=(failure,)))[0] in finding.causes:
            return failure.text[-_TRACEBACK_LENGTH:]
    return ""


def _graph_break_member(
    found: Break, test: str, summary: CellSummary, cell: CellRun, grid: Grid
) -> EntryMember:
    cause = locate_cause(cause_of_graph_break(found.reason, found.place, found.subject), cell)
    header = summary.header_of(test)
    shows_graphs = []
    if header:
        shows_graphs.append((commands.SHOWS_GRAPHS, commands.graphs(header, cell.name, test)))
    rows = grid.rows.named(cell.name, test, found.subject)
    is_its_own = any(each.subject == found.subject for each in breaks_of(cell.results[test]))
    return EntryMember(
        cell.name,
        test,
        rows,
        rows,
        _where(cause.subject, cause.place),
        evidence="" if is_its_own else _REUSED,
        error=excerpt(cause.excerpt)[:_ERROR_LENGTH],
        traceback="",
        commands=shows_graphs,
    )


def _where(subject: str, place: str) -> str:
    return " at ".join(filter(None, [subject, place]))
