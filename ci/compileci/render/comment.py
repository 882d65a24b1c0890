"""Render the pull-request comment in GitHub's Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from compileci.common.console import count
from compileci.render import advice, commands, diff, outline, rewrites
from compileci.render import comment_entries as entries
from compileci.render.coverage import COLUMNS, MAX_NAMES, UNIMPORTED_LABEL, Coverage, Gap
from compileci.render.groups import FindingGroup
from compileci.render.markup import block, link, span, spans, table
from compileci.render.outline import VerdictSection
from compileci.render.recompiles import WHY_NOT, Recompiles
from compileci.results.header import Header
from compileci.triage.model import Judgement, Verdict

#: GitHub's limit is 65,536. The rest is left for a bot's marker and footer.
MAX_BYTES = 64_500
#: So that the comment fits one screen, a blocking section with more causes folds its entries.
_OPEN_ENTRIES = 2
#: A section whose entries are folded shows this many causes above them, a line each.
_OPEN_LINES = 8


class CiJob(NamedTuple):
    """A job of the CI run."""

    name: str
    url: str | None
    conclusion: str | None


class Links(NamedTuple):
    """The URLs of a run and its jobs, from GitHub's API. They replace those that reports claim."""

    run: str
    jobs: list[CiJob]
    #: The URL that downloads the results page.
    page: str | None = None


@dataclass(frozen=True)
class DetailLevel:
    """The limits on how much a comment shows."""

    #: How many causes get a full entry in each blocking section.
    full: int
    #: How many causes get a full entry in each other section.
    full_unrelated: int
    #: How many items any other list shows.
    items: int
    #: How many lines an excerpt shows.
    lines: int
    #: How many blocking causes get at least a line.
    causes: int = 100_000
    #: How many characters of a cause are shown.
    width: int = 600
    #: How many of a module's functions are named among those that were not compared.
    names: int = 1


def _detail_levels(causes: int) -> Iterator[DetailLevel]:
    """Yield ever smaller levels of detail, to be tried until the comment fits.

    Blocking causes are shortened last, and left out only if they cannot fit. `causes` is the number
    of causes in the largest section.
    """
    yield from (
        DetailLevel(full=50, full_unrelated=30, items=150, lines=10, names=MAX_NAMES),
        DetailLevel(full=20, full_unrelated=5, items=20, lines=10, names=MAX_NAMES),
        DetailLevel(full=50, full_unrelated=30, items=150, lines=10),
        DetailLevel(full=30, full_unrelated=5, items=50, lines=6),
        DetailLevel(full=10, full_unrelated=2, items=15, lines=4),
        DetailLevel(full=3, full_unrelated=0, items=5, lines=3),
    )
    for width in (600, 280, 180, 120, 80, 50):
        yield DetailLevel(full=0, full_unrelated=0, items=0, lines=0, width=width)
    while causes:
        causes = min(causes * 9 // 10, 5000)
        yield DetailLevel(full=0, full_unrelated=0, items=0, lines=0, causes=causes, width=50)


def pending_comment(commit: str, run_url: str) -> str:
    """Return the comment for a run that is under way, so that no old result passes for its own."""
    testing = f"compileci is testing {span(commit[:12])}. {link('Watch the run', run_url)}"
    return f"## ⏳ Pending, do not merge yet\n\n{testing}\n"


def unapproved_comment(commit: str, run_url: str) -> str:
    """Return the comment for a run that GitHub holds back, as for a first-time contributor."""
    return (
        "## ⏳ Waiting for approval, do not merge yet\n\n"
        "A maintainer must approve the workflow run before compileci can test "
        f"{span(commit[:12])}. {link('Open the run', run_url)}\n"
    )


def comment(judgement: Judgement, links: Links | None = None, lead: str = "") -> str:
    """Render a judgement as Markdown of at most MAX_BYTES bytes.

    `lead` is ready Markdown to go below the title.
    """
    sections = outline.sections(judgement)
    title = outline.title(judgement)
    for detail in _detail_levels(max([1, *(len(section.groups) for section in sections)])):
        parts = _Comment(judgement, links, detail).parts(title, lead, sections)
        body = "\n\n".join(filter(None, parts)) + "\n"
        if len(body.encode()) <= MAX_BYTES:
            break
    return body


@dataclass(frozen=True)
class _Comment:
    """Renders the comment at one level of detail. A part with nothing to say is ""."""

    judgement: Judgement
    links: Links | None
    detail: DetailLevel

    def parts(self, title: str, lead: str, sections: list[VerdictSection]) -> Iterator[str]:
        """Yield the parts of the comment, from top to bottom."""
        yield f"## {title}"
        yield self._context()
        yield self._fallbacks()
        yield self._narrowed()
        yield self._repeated()
        yield self._carried()
        yield lead
        yield from (self._section(section) for section in sections if section.urgent)
        yield self._obstacles()
        yield self._rewrites()
        yield from (self._section(section) for section in sections if not section.urgent)
        yield self._rule_changes()
        yield self._table()
        yield self._breaks()
        yield self._coverage()
        yield self._recompiles()
        yield self._graph_changes()
        yield self._unused_known()
        yield self._jobs()

    def _context(self) -> str:
        """Return the sentence that says what ran: the cells, the commits and the builds."""
        judgement = self.judgement
        builds = {str(c.header.build): None for c in judgement.cells if c.header and c.header.build}
        ran = len(judgement.cells) - len(outline.repeated_cells(judgement))
        words = [f"compileci ran {count(ran, 'cell')}"]
        words += [f"at {span(judgement.commit[:12])}"] if judgement.commit else []
        if judgement.commit and judgement.has_uncommitted_edits:
            words.append("plus uncommitted edits,")
        if base := judgement.base_commit:
            words.append(f"against the base {span(base[:12])}")
        words += [f"with {spans(list(builds), 4)}"] if builds else []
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
            f"> **Fallback: {spans(asked, 3)} did not run.** The results are those of "
            f"{spans(ran, 3)}, because {span(reasons[0])}."
        )

    def _narrowed(self) -> str:
        found = outline.selections(self.judgement)
        return (
            f"> **Narrowed:** {outline.narrowed_notice(self.judgement)}: {spans(found, 3)}"
            if found
            else ""
        )

    def _repeated(self) -> str:
        found = outline.repeated_cells(self.judgement)
        return f"> **Skipped:** {spans(found, 3)}: {outline.REPEATED}." if found else ""

    def _carried(self) -> str:
        words, others = outline.carried_summary(self.judgement)
        lines = [f"> **Carried:** {words} {spans(others, 8)}".rstrip()] if words else []
        if reasons := outline.why_none_carried(self.judgement):
            lines.append(f"> **Not carried:** {outline.NOT_CARRIED} {spans(reasons, 2)}.")
        if places := outline.not_reached(self.judgement):
            lines.append(f"> **Not reached** by any call, though changed: {spans(places, 5)}.")
        return "\n>\n".join(lines)

    def _section(self, section: VerdictSection) -> str:
        detail = self.detail
        full = detail.full if section.urgent else detail.full_unrelated
        listed = max(full, detail.causes if section.urgent else detail.items)
        groups = outline.without_the_untouched(self.judgement, section)
        if section.verdict in (Verdict.KNOWN, Verdict.EAGER_FAILURE):
            # Such failures are in every run, so they get a line each.
            shown = ["\n".join(map(entries.known_line, groups[:full]))]
        else:
            shown = [self._full_entry(group) for group in groups[:full]]
        lines = [
            entries.cause_line(group, detail.width, with_place=bool(detail.items))
            for group in groups[full:listed]
        ]
        rest = len(section.groups) - len(groups[:listed])
        if rest and section.groups[0].first.cause:
            more = f"and {count(rest, 'more cause')}" if groups else count(rest, "cause")
            lines.append(f"- {more}: see `compileci report`")
        parts = [*shown, "\n".join(lines)]
        if section.urgent and len(groups) > _OPEN_ENTRIES:
            first = "\n".join(map(entries.brief_line, groups[:_OPEN_LINES]))
            parts = [first, _details("DETAILS", f"all {count(len(groups), 'cause')}", parts)]
        if section.verdict == Verdict.NEW and section.urgent and detail.full:
            parts += self._how_to_check(groups)
        return _details(
            section.heading, section.summary, [section.advice, *parts], is_open=section.urgent
        )

    def _how_to_check(self, groups: list[FindingGroup]) -> list[str]:
        """Return the command that judges a section's tests again, in the cell of its first."""
        first, base = groups[0].first, self.judgement.base_commit
        header = outline.header_of(self.judgement, first)
        if not (header and base):
            return []
        tests = [f.nodeid for group in groups for f in group.findings if f.cell == first.cell]
        line = commands.check_a_fix(header, first.cell, tests, base[:12])
        return [advice.INSTALL, shown] if (shown := entries.command_block(line)) else []

    def _full_entry(self, group: FindingGroup) -> str:
        log, detail = self._log_link(outline.header_of(self.judgement, group.first)), self.detail
        return entries.full_entry(
            self.judgement, group, log, lines=detail.lines, width=detail.width
        )

    def _breaks(self) -> str:
        touched, limit = self.judgement.touched, self.detail.items
        if not (breaks := outline.standing_breaks(self.judgement, touched)):
            return ""
        lines = "\n".join(entries.break_entry(self.judgement, each) for each in breaks[:limit])
        parts = [advice.BREAKS, lines, _not_shown(len(breaks) - limit)]
        return _details("GRAPH BREAKS", outline.summarize_breaks(breaks, touched), parts)

    def _log_link(self, header: Header | None) -> str:
        """Return a link to the log of a shard's job or, without the API's links, to its run."""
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
        return self._folded_list("JOBS", "job", lines)

    def _obstacles(self) -> str:
        found = outline.obstacles(self.judgement)
        parts = []
        for obstacle, cells in found[: self.detail.items]:
            lines = [f"- {span(obstacle.message)}{f' in {spans(cells, 4)}' if cells else ''}"]
            if not obstacle.blocks:
                lines[0] += " (does not block)"
            if obstacle.rule and obstacle.remedy:
                lines.append(
                    f"  - Recognised as {span(obstacle.rule)}. Remedy: {span(obstacle.remedy)}"
                )
            parts.append("\n".join(lines))
            end = obstacle.log.splitlines()[-2 * self.detail.lines :]
            parts += [block("\n".join(end), len(end))] if obstacle.log else []
        parts.append(_not_shown(len(found) - self.detail.items))
        urgent = any(obstacle.blocks for obstacle, _ in found)
        if urgent:
            parts.insert(0, advice.INCOMPLETE)
        return (
            _details("INCOMPLETE", count(len(found), "problem"), parts, is_open=urgent)
            if found
            else ""
        )

    def _rewrites(self) -> str:
        judgement, parts = self.judgement, []
        for number, each in enumerate(judgement.rewrites[: self.detail.items]):
            parts.append(f"- {span(each.function)}: {span(rewrites.describe(each))}")
            drifts = each.differences[:2] if number < self.detail.full else []
            shown = ("\n".join(diff.describe_drift(each.function, drift)) for drift in drifts)
            parts += [block(text, 6, 300) for text in shown]
        parts.append(_not_shown(len(judgement.rewrites) - self.detail.items))
        if differs := bool(rewrites.count_differing(judgement)):
            parts += [rewrites.ADVICE, block(rewrites.command(judgement), 1, 1000)]
        summary = rewrites.summarize(judgement)
        return (
            _details(rewrites.HEADING, summary, parts, is_open=differs)
            if judgement.rewrites
            else ""
        )

    def _rule_changes(self) -> str:
        found = self.judgement.loosened.items()
        lines = [f"- {kind}: {span(detail)}" for kind, details in found for detail in details]
        return self._folded_list("CHANGES TO THE RULES", "change", lines)

    def _table(self) -> str:
        cells = sorted(self.judgement.cells, key=lambda cell: not (cell.failed or cell.not_run))
        rows = [
            (span(name, 100, in_table=True), span(torch, 60, in_table=True), *rest)
            for name, torch, *rest in map(outline.table_row, cells[: self.detail.items])
        ]
        parts = [
            table(outline.TABLE_COLUMNS, rows, 2) if rows else "",
            _not_shown(len(cells) - len(rows)),
            outline.table_note(self.judgement),
        ]
        return _details("MATRIX", count(len(cells), "cell"), parts) if cells else ""

    def _coverage(self) -> str:
        whole, limit = Coverage.from_judgement(self.judgement), self.detail.items
        coverage = whole.only_of(self.judgement.touched)
        line, modules = whole.summary, coverage.unimported
        rows = [
            (span(name, 100, in_table=True), *rest) for name, *rest in coverage.table_rows[:limit]
        ]
        parts = [
            "\n".join(map(self._gap, coverage.gaps[: max(limit, 20)])),
            _not_shown(len(coverage.gaps) - max(limit, 20)),
            f"- {UNIMPORTED_LABEL} ({len(modules):,}): {spans(modules, max(limit, 1))}"
            if modules
            else "",
            table(COLUMNS, rows, 1) if rows else "",
            _not_shown(len(coverage.table_rows) - limit),
        ]
        return _details("FUNCTIONS", line, parts) if coverage.counts else ""

    def _gap(self, gap: Gap) -> str:
        """Return the subjects with one reason as an item of a list. Many are given by module."""
        limit, where = max(self.detail.items, 1), f" in {spans(gap.cells, 3)}" * bool(gap.cells)
        label = f"- {gap.reason}{where} ({len(gap.subjects):,}):"
        if len(gap.subjects) <= MAX_NAMES:
            return f"{label} {spans(gap.subjects, limit)}"
        modules = [
            f"  - {span(module)} ({len(names):,}): {spans(names, self.detail.names)}"
            for module, names in gap.by_module().items()
        ]
        limit = max(limit, 10 * self.detail.names)
        return "\n".join([label, *modules[:limit], *["  - …"] * (len(modules) > limit)])

    def _recompiles(self) -> str:
        found = Recompiles.from_judgement(self.judgement).only_of(self.judgement.touched)
        lists = {
            "Compile again": found.recompiling,
            f"Not measured, as {WHY_NOT}": found.unmeasured,
        }
        lines = [
            f"- {label}: {spans(names, self.detail.items)}"
            for label, names in lists.items()
            if names
        ]
        return _details("RECOMPILES", found.summary, ["\n".join(lines)]) if lines else ""

    def _graph_changes(self) -> str:
        found = outline.graph_changes(self.judgement)
        lines = [
            f"- {span(function)}: {text} in {spans(cells, 3)}" for function, text, cells in found
        ]
        return self._folded_list("GRAPHS", "change", lines)

    def _unused_known(self) -> str:
        lines = [f"- {span(cause)} in {span(cell)}" for cell, cause in self.judgement.unused_known]
        return self._folded_list("KNOWN, BUT NOT SEEN", "failure", lines, advice.NOT_SEEN)

    def _folded_list(self, heading: str, noun: str, lines: list[str], lead: str = "") -> str:
        limit = self.detail.items
        parts = [lead, "\n".join(lines[:limit]), _not_shown(len(lines) - limit)]
        return _details(heading, count(len(lines), noun), parts) if lines else ""


def _not_shown(number: int) -> str:
    return f"{number:,} not shown: see `compileci report`." if number > 0 else ""


def _details(heading: str, summary: str, parts: list[str], *, is_open: bool = False) -> str:
    """Wrap parts in a `<details>` element, which the reader can fold and unfold."""
    opening = (
        f"<details{' open' if is_open else ''}><summary><b>{heading}</b> - {summary}</summary>"
    )
    return "\n\n".join(filter(None, [opening, *parts, "</details>"]))
