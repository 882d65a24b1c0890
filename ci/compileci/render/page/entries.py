"""Gather the page's failures by cause, and its graph breaks by reason."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compileci.causes.cause import GRAPH_BREAK, cause_of_graph_break, causes_of, locate_cause
from compileci.render import commands, outline
from compileci.render.excerpts import excerpt
from compileci.render.outline import VerdictSection
from compileci.render.page.grid import Grid
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import Break
from compileci.results.folding import Run
from compileci.results.outcomes import Result
from compileci.results.subjects import breaks_of
from compileci.triage.model import CellSummary, Finding, Judgement, Verdict

_ERROR_LENGTH, _TRACEBACK_LENGTH = 4000, 8000


class EntryMember(NamedTuple):
    """One test in one cell, with its own details of an entry's cause or reason."""

    cell: str
    test: str
    #: The rows of the grid under which the test is shown.
    rows: list[str]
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
    #: The verdict, and then any other labels.
    labels: tuple[str, ...] = ()
    link: str | None = None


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
                _grid_state(section),
                (verdict, *others, *([outline.EAGER_LABEL] if first.eager else [])),
                first.link,
            )


def graph_break_entries(judgement: Judgement, run: Run) -> list[PageEntry]:
    """Return an entry for each reason for a graph break, the most widespread first."""
    found: dict[str, list[EntryMember]] = defaultdict(list)
    for summary in judgement.cells:
        cell = run.cells[summary.name]
        for test, result in cell.results.items():
            for each in dict.fromkeys(Break(*each[:3]) for each in breaks_of(result)):
                text = cause_of_graph_break(each.reason).text.removeprefix(GRAPH_BREAK)
                found[text].append(_graph_break_member(each, test, summary, cell))
    entries = (PageEntry(text, members) for text, members in found.items())
    return sorted(entries, key=lambda entry: -len(entry.members))


def _grid_state(section: VerdictSection) -> str:
    others = {
        Verdict.NOT_RUN: "missing",
        Verdict.FIXED: "passed",
        Verdict.REMOVED: "skipped",
        Verdict.NEWLY_SKIPPED: "skipped",
    }
    return "blocks" if section.urgent else others.get(section.verdict, "excused")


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
        grid.rows_of(finding),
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
    found: Break, test: str, summary: CellSummary, cell: CellRun
) -> EntryMember:
    cause = locate_cause(cause_of_graph_break(found.reason, found.place, found.subject), cell)
    header = summary.header_of(test)
    shows_graphs = []
    if header:
        shows_graphs.append((commands.SHOWS_GRAPHS, commands.graphs(header, cell.name, test)))
    return EntryMember(
        cell.name,
        test,
        [found.subject],
        _where(cause.subject, cause.place),
        evidence="",
        error=excerpt(cause.excerpt)[:_ERROR_LENGTH],
        traceback="",
        commands=shows_graphs,
    )


def _where(subject: str, place: str) -> str:
    return " at ".join(filter(None, [subject, place]))
