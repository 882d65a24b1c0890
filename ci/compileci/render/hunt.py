"""Render a hunt's findings, for a terminal and for the nightly's issue."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from compileci.common.console import count
from compileci.render.markup import shorten, span
from compileci.results.hunts import Hunt, HuntFinding

_MAX_LISTED = 15
_DETAIL_LINES = 4


def terminal_lines(hunt: Hunt, folder: str) -> Iterator[str]:
    """Yield a hunt's summary for a terminal, with the totals last. `folder` has the scripts."""
    for finding in hunt.findings:
        yield from _finding_lines(finding)
    if hunt.suspects:
        yield "NOT CONFIRMED, FOR LACK OF TIME"
    yield from (f"  {each.function}: {each.cause}" for each in hunt.suspects)
    if hunt.known:
        yield "KNOWN"
    yield from (f"  {each.function}: {each.cause} ({each.reason})" for each in hunt.known)
    if missed := sorted(_function_names(hunt) - _compared_names(hunt)):
        more = f" and {len(missed) - _MAX_LISTED:,} more" if len(missed) > _MAX_LISTED else ""
        yield f"NOT COMPARED YET\n  {', '.join(missed[:_MAX_LISTED])}{more}"
    if hunt.not_hunted:
        yield "NOT HUNTED"
    yield from (f"  {name}: {reason}" for name, reason in hunt.not_hunted.items())
    if hunt.findings:
        yield "NEXT"
        yield "  To keep a finding as a test: compileci keep SCRIPT"
        yield f"  To list all as known: compileci accept {shlex.quote(folder)} --reason '...'"
    yield from (f"INCOMPLETE: {problem}" for problem in hunt.problems)
    yield _work_summary(hunt)
    known = f", and {len(hunt.known):,} known" if hunt.known else ""
    yield f"{count(len(hunt.findings), 'finding')}{known}"


def _finding_lines(finding: HuntFinding) -> Iterator[str]:
    path = os.pathsep.join(finding.import_path)
    environment = f"PYTHONPATH={shlex.quote(path)} " if path else ""
    yield f"{finding.function}: {finding.cause}"
    yield f"  variation: {finding.variation}"
    yield f"  from: {finding.test}"
    yield f"  in: {finding.cell}, torch {finding.torch}"
    yield from (f"  | {shorten(line, 300)}" for line in finding.detail.splitlines()[:_DETAIL_LINES])
    yield from (f"  the same fault in {each.function}: {each.cause}" for each in finding.also)
    if finding.draft:
        yield f"  draft of an issue: {finding.draft}"
    if finding.as_test:
        yield f"  no script shows it; as a test: compileci keep {shlex.quote(finding.as_test)}\n"
    else:
        alone = ", with torch alone" if finding.needs_only_torch else ""
        yield f"  script{alone}: {environment}python {shlex.quote(finding.script)}\n"


def _function_names(hunt: Hunt) -> set[str]:
    return {name for functions in hunt.functions.values() for name in functions}


def _compared_names(hunt: Hunt) -> set[str]:
    """Return the functions of which some cell has compared a variation."""
    by_cell = hunt.functions.values()
    return {name for functions in by_cell for name in functions if functions[name].compared}


def _work_summary(hunt: Hunt) -> str:
    """Say how many variations were compared and dropped, with none of the user's text."""
    tallies = [hunted for functions in hunt.functions.values() for hunted in functions.values()]
    names, reached = _function_names(hunt), _compared_names(hunt)
    return (
        f"With seed {hunt.seed}, compared {count(hunt.compared, 'variation')} of {len(reached):,} "
        f"of {count(len(names), 'function')}. "
        f"{sum(h.refused for h in tallies):,} were not valid. "
        f"Dropped {sum(h.dropped for h in tallies):,} as rounding or undefined, and "
        f"{sum(h.unconfirmed for h in tallies):,} that did not show again."
    )


def section(hunt: Hunt | None, scripts_url: str | None) -> str:
    """Render a hunt as a Markdown section. None stands for a hunt that has left no result."""
    if hunt is None:
        return "### The hunt\n\nIt has left no result. See the log of the job `hunt`."
    new = [finding for finding in hunt.findings if finding.is_new]
    listed = [
        f"- {span(each.function, 100)}: {span(each.cause, 200)} with {span(each.variation, 150)} "
        f"in {span(each.cell, 80)}; {'test' if each.as_test else 'script'} "
        + span((each.as_test or each.script).rpartition("/")[2], 80)
        for each in new[:_MAX_LISTED]
    ]
    listed += [f"- and {len(new) - _MAX_LISTED:,} more"] if len(new) > _MAX_LISTED else []
    others = (
        f"Also seen: {len(hunt.findings) - len(new):,} from earlier hunts, and "
        f"{len(hunt.known):,} known. "
        + (f"{len(hunt.suspects):,} more had no time to be confirmed. " if hunt.suspects else "")
        + "A hunt blocks nothing."
    )
    parts = [
        f"### The hunt: {count(len(new), 'new finding')}",
        "\n".join(listed),
        f"[Download the scripts]({scripts_url})" if scripts_url and hunt.findings else "",
        *(f"Incomplete: {span(problem, 300)}" for problem in hunt.problems[:3]),
        f"{_work_summary(hunt)} {others}",
    ]
    return "\n\n".join(filter(None, parts))
