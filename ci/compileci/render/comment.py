"""The pull-request comment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from compileci.common.console import count
from compileci.render import advice, commands, outline
from compileci.render.coverage import COLUMNS, UNIMPORTABLE_LABEL, Coverage
from compileci.render.excerpts import excerpt
from compileci.render.groups import Group
from compileci.render.markup import block, link, some, span, table
from compileci.render.outline import Section
from compileci.render.recompiles import WHY_NOT, Recompiles
from compileci.results.header import Header
from compileci.triage.model import Judgement, Verdict

#: GitHub's limit is 65,536. The rest is left for a bot's marker and footer.
MAX_BYTES = 64_500
#: So that the comment fits one screen: a section with more causes than the first number shows
#: the second number of them, a line each, and folds its entries.
_OPEN_ENTRIES, _OPEN_LINES = 2, 8


class CiJob(NamedTuple):
    """A job of the CI run."""

    name: str
    url: str | None
    conclusion: str | None


class Links(NamedTuple):
    """Where the run and its jobs really are. They take the place of what the reports claim."""

    run: str
    jobs: list[CiJob]
    #: The download of the results page.
    page: str | None = None


@dataclass(frozen=True)
class Detail:
    """How much is shown."""

    #: Causes that get a full entry: of each blocking section, and of each other one.
    full: int
    full_unrelated: int
    #: Items of any other list, and lines of an excerpt.
    items: int
    lines: int
    #: Blocking causes that get at least a line, and its length.
    causes: int = 100_000
    width: int = 600
    #: Functions that were not compared, for each reason. By default as for other lists.
    gaps: int = 0


def _levels(causes: int) -> Iterator[Detail]:
    """Detail goes first. Blocking causes are shortened last, and cut only if they cannot fit."""
    yield from (
        Detail(50, 30, 150, 8, gaps=2000),
        Detail(20, 5, 20, 8, gaps=2000),
        Detail(50, 30, 150, 8),
        Detail(30, 5, 50, 6),
        Detail(10, 2, 15, 4),
        Detail(3, 0, 5, 3),
    )
    for width in (600, 280, 180, 120, 80, 50):
        yield Detail(0, 0, 0, 0, width=width)
    while causes:
        causes = min(causes * 9 // 10, 5000)
        yield Detail(0, 0, 0, 0, causes, 50)


def pending(commit: str, run_url: str) -> str:
    """Stands in while a run is under way, so that no old result passes for its own."""
    testing = f"compileci is testing {span(commit[:12])}. {link('Watch the run', run_url)}"
    return f"## ⏳ Pending, do not merge yet\n\n{testing}\n"


def unapproved(commit: str, run_url: str) -> str:
    """For a run that GitHub holds back, as it does for a first-time contributor."""
    return (
        "## ⏳ Waiting for approval, do not merge yet\n\n"
        "A maintainer must approve the workflow run before compileci can test "
        f"{span(commit[:12])}. {link('Open the run', run_url)}\n"
    )


def comment(judgement: Judgement, links: Links | None = None, lead: str = "") -> str:
    """Markdown of at most MAX_BYTES bytes. `lead` is ready Markdown to go below the title."""
    sections = outline.sections(judgement)
    title = outline.title(judgement)
    for detail in _levels(max([1, *(len(section.groups) for section in sections)])):
        body = (
            "\n\n".join(
                filter(None, _Comment(judgement, links, detail).parts(title, lead, sections))
            )
            + "\n"
        )
        if len(body.encode()) <= MAX_BYTES:
            break
    return body


@dataclass(frozen=True)
class _Comment:
    judgement: Judgement
    links: Links | None
    detail: Detail

    def parts(self, title: str, lead: str, sections: list[Section]) -> Iterator[str]:
        yield f"## {title}"
        yield self._context()
        yield self._fallbacks()
        yield self._narrowed()
        yield self._repeated()
        yield self._carried()
        yield lead
        yield from (self._section(section) for section in sections if section.urgent)
        yield self._obstacles()
        yield from (self._section(section) for section in sections if not section.urgent)
        yield self._loosened()
        yield self._table()
        yield self._reach()
        yield self._recompiles()
        yield self._graph_changes()
        yield self._unused_known()
        yield self._jobs()

    def _context(self) -> str:
        judgement = self.judgement
        builds = {str(c.header.build): None for c in judgement.cells if c.header and c.header.build}
        ran = len(judgement.cells) - len(outline.repeated(judgement))
        words = [f"compileci ran {count(ran, 'cell')}"]
        for label, commit in [
            ("at", judgement.commit),
            ("against the base", judgement.base_commit),
        ]:
            words += [f"{label} {span(commit[:12])}"] if commit else []
        words += [f"with {some(list(builds), 4)}"] if builds else []
        rerun = f" {link('See or rerun the run', self.links.run)}" if self.links else ""
        page = (
            f" · {link('Results page', self.links.page)}" if self.links and self.links.page else ""
        )
        return f"{' '.join(words)}.{rerun}{page}"

    def _fallbacks(self) -> str:
        found = outline.fallbacks(self.judgement)
        if not found:
            return ""
        asked, ran, reasons = zip(*found, strict=True)
        return (
            f"> **Fallback: {some(asked, 3)} did not run.** The results are those of "
            f"{some(ran, 3)}, because {span(reasons[0])}."
        )

    def _narrowed(self) -> str:
        found = outline.selections(self.judgement)
        return (
            f"> **Narrowed:** {outline.narrowed(self.judgement)}: {some(found, 3)}" if found else ""
        )

    def _repeated(self) -> str:
        found = outline.repeated(self.judgement)
        return f"> **Skipped:** {some(found, 3)}: {outline.REPEATED}." if found else ""

    def _carried(self) -> str:
        words, others = outline.carried(self.judgement)
        lines = [f"> **Carried:** {words} {some(others, 8)}".rstrip()] if words else []
        if reasons := outline.not_carried(self.judgement):
            lines.append(f"> **Not carried:** {outline.NOT_CARRIED} {some(reasons, 2)}.")
        return "\n>\n".join(lines)

    def _section(self, section: Section) -> str:
        detail = self.detail
        full = detail.full if section.urgent else detail.full_unrelated
        listed = max(full, detail.causes if section.urgent else detail.items)
        if section.verdict in (
            Verdict.KNOWN,
            Verdict.EAGER_FAILURE,
        ):  # they are in every run, so they get a line each
            entries = ["\n".join(map(_known, section.groups[:full]))]
        else:
            entries = [self._entry(group) for group in section.groups[:full]]
        lines = [self._line(group) for group in section.groups[full:listed]]
        if (rest := len(section.groups) - listed) > 0 and section.groups[0].first.cause:
            lines.append(f"- and {count(rest, 'more cause')}: see `compileci report`")
        parts = [*entries, "\n".join(lines)]
        if section.urgent and len(section.groups) > _OPEN_ENTRIES:
            first = "\n".join(map(_in_brief, section.groups[:_OPEN_LINES]))
            every = count(len(section.groups), "cause")
            parts = [first, _folded("DETAILS", f"all {every}", parts, False)]
        return _folded(section.heading, section.summary, [section.advice, *parts], section.urgent)

    def _line(self, group: Group) -> str:
        cause = span(group.first.cause or "no cause", self.detail.width)
        has_room = self.detail.items and group.places
        place = f" at {span(group.places[0], 120)}" if has_room else ""
        return f"- {cause}{place} ({group.size:,})"

    def _entry(self, group: Group) -> str:
        first = group.first
        header = outline.header_of(self.judgement, first)
        cheapest = ", the cheapest first" if first.cause and len(group.tests) > 1 else ""
        facts = [
            *([f"- {where[0].upper()}{where[1:]}"] if (where := _where(group, 5)) else []),
            f"- {count(len(group.tests), 'test')}{cheapest}: "
            + some(group.tests, 3 if first.cause else 10),
            f"- {count(len(group.cells), 'cell')}: {some(group.cells, 8)}",
            f"- Evidence: {span(first.evidence, 500)} {self._log_link(header)}".rstrip(),
        ]
        if others := group.other_causes:
            facts.append(f"- Other tests show it as {some(others, 3)}")
        if first.eager:
            facts.append(f"- It {outline.EAGER_LABEL}.")
        if not first.cause:
            return "\n".join(facts)
        parts = [f"#### {span(first.cause, self.detail.width)}", "\n".join(facts)]
        if (shown := excerpt(first.excerpt)) and shown != first.cause:
            parts.append(block(shown, self.detail.lines, 300))
        lines = filter(None, [commands.rerun(header, first), commands.bisect(header, first)])
        # A shortened command would not run.
        parts += [block(line, 1, 1000) for line in lines if len(line) <= 1000 and "\n" not in line]
        return "\n\n".join(parts)

    def _log_link(self, header: Header | None) -> str:
        if header is None or self.links is None:
            return link("run", header.run_url if header else None)
        return link(
            "log", next((job.url for job in self.links.jobs if job.name == header.job), None)
        )

    def _jobs(self) -> str:
        jobs = sorted(
            self.links.jobs if self.links else [], key=lambda job: job.conclusion == "success"
        )
        lines = [
            f"- {span(job.name, 100)}: {span(job.conclusion or 'running')} {link('log', job.url)}"
            for job in jobs
        ]
        return self._list("JOBS", "job", lines)

    def _obstacles(self) -> str:
        found = outline.obstacles(self.judgement)
        parts = []
        for obstacle, cells in found[: self.detail.items]:
            lines = [f"- {span(obstacle.message)}{f' in {some(cells, 4)}' if cells else ''}"]
            if not obstacle.blocks:
                lines[0] += " (does not block)"
            if obstacle.rule and obstacle.remedy:
                lines.append(
                    f"  - Recognised as {span(obstacle.rule)}. Remedy: {span(obstacle.remedy)}"
                )
            elif obstacle.log:
                lines.append("  - Not recognised. The log ends:")
            parts.append("\n".join(lines))
            end = obstacle.log.splitlines()[-2 * self.detail.lines :]
            parts += [block("\n".join(end), len(end))] if obstacle.log else []
        parts.append(_more(len(found) - self.detail.items))
        urgent = any(obstacle.blocks for obstacle, _ in found)
        if urgent:
            parts.insert(0, advice.INCOMPLETE)
        return _folded("INCOMPLETE", count(len(found), "problem"), parts, urgent) if found else ""

    def _loosened(self) -> str:
        found = self.judgement.loosened.items()
        lines = [f"- {kind}: {span(detail)}" for kind, details in found for detail in details]
        return self._list("CHANGES TO THE RULES", "change", lines)

    def _table(self) -> str:
        cells = sorted(self.judgement.cells, key=lambda cell: not (cell.failed or cell.not_run))
        rows = [
            (span(name, 100, in_table=True), span(torch, 60, in_table=True), *rest)
            for name, torch, *rest in map(outline.table_row, cells[: self.detail.items])
        ]
        parts = [
            table(outline.TABLE_COLUMNS, rows, 2) if rows else "",
            _more(len(cells) - len(rows)),
            outline.table_note(self.judgement),
        ]
        return _folded("MATRIX", count(len(cells), "cell"), parts, False) if cells else ""

    def _reach(self) -> str:
        coverage, most = Coverage.of(self.judgement), self.detail.items
        line, unimportable = coverage.share, list(coverage.unimportable.items())
        rows = [(span(name, 100, in_table=True), *rest) for name, *rest in coverage.called[:most]]
        parts = [
            "\n".join(
                f"- {gap.reason}{f' in {some(gap.cells, 3)}' if gap.cells else ''} "
                f"({len(gap.subjects):,}): {some(gap.subjects, self.detail.gaps or max(most, 1))}"
                for gap in coverage.gaps[: max(most, 20)]
            ),
            _more(len(coverage.gaps) - max(most, 20)),
            "\n".join(
                f"- {span(module)} {UNIMPORTABLE_LABEL}: {span(error)}"
                for module, error in unimportable[:most]
            ),
            _more(len(unimportable) - most),
            table(COLUMNS, rows, 1) if rows else "",
            _more(len(coverage.called) - most),
        ]
        return _folded("FUNCTIONS", line, parts, False) if coverage.counts else ""

    def _recompiles(self) -> str:
        found = Recompiles.of(self.judgement)
        lists = {
            "Compile again": found.recompiling,
            f"Not measured, as {WHY_NOT}": found.unmeasured,
        }
        lines = [
            f"- {label}: {some(names, self.detail.items)}"
            for label, names in lists.items()
            if names
        ]
        return _folded("RECOMPILES", found.summary, ["\n".join(lines)], False) if lines else ""

    def _graph_changes(self) -> str:
        found = outline.graph_changes(self.judgement)
        lines = [
            f"- {span(function)}: {text} in {some(cells, 3)}" for function, text, cells in found
        ]
        return self._list("GRAPHS", "change", lines)

    def _unused_known(self) -> str:
        lines = [f"- {span(cause)} in {span(cell)}" for cell, cause in self.judgement.unused_known]
        return self._list("KNOWN, BUT NOT SEEN", "failure", lines, advice.NOT_SEEN)

    def _list(self, heading: str, noun: str, lines: list[str], lead: str = "") -> str:
        most = self.detail.items
        parts = [lead, "\n".join(lines[:most]), _more(len(lines) - most)]
        return _folded(heading, count(len(lines), noun), parts, False) if lines else ""


def _where(group: Group, most: int) -> str:
    """`in SUBJECTS at PLACES`, as far as they are known."""
    parts = [("in", some(group.subjects, most)), ("at", some(group.places, most))]
    return " ".join(f"{word} {names}" for word, names in parts if names)


def _in_brief(group: Group) -> str:
    where = f" {where}" if (where := _where(group, 1)) else ""
    return f"- {span(group.first.cause or 'no cause', 120)}{where} ({count(group.size, 'test')})"


def _known(group: Group) -> str:
    first = group.first
    eager = f"It {outline.EAGER_LABEL}. " if first.eager else ""
    place = f" at {some(group.places, 1)}" if group.places else ""
    return (
        f"- {span(first.cause or '')}{place}: {some(group.tests, 1)} in {some(group.cells, 2)}. "
        f"{eager}{span(first.evidence, 500)} {link('upstream report', first.link)}"
    ).rstrip()


def _more(number: int) -> str:
    return f"{number:,} not shown: see `compileci report`." if number > 0 else ""


def _folded(heading: str, summary: str, parts: list[str], is_open: bool) -> str:
    opening = (
        f"<details{' open' if is_open else ''}><summary><b>{heading}</b> - {summary}</summary>"
    )
    return "\n\n".join(filter(None, [opening, *parts, "</details>"]))
