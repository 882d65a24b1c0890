"""What a hunt has found, for a terminal and for the nightly's issue."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from compileci.common.console import count
from compileci.render.markup import shorten, span
from compileci.results.hunts import Finding, Hunt, Hunted

_LISTED = 15
_DETAIL_LINES = 4


def lines(hunt: Hunt, folder: str) -> Iterator[str]:
    """The answer comes last. `folder` has the scripts."""
    for finding in hunt.findings:
        yield from _entry(finding)
    if hunt.known:
        yield "KNOWN"
    yield from (f"  {each.function}: {each.cause} ({each.reason})" for each in hunt.known)
    each = [(name, hunted) for own in hunt.functions.values() for name, hunted in own.items()]
    if missed := sorted({name for name, _ in each} - {name for name, h in each if h.compared}):
        more = f" and {len(missed) - _LISTED:,} more" if len(missed) > _LISTED else ""
        yield f"NOT COMPARED YET\n  {', '.join(missed[:_LISTED])}{more}"
    if hunt.not_hunted:
        yield "NOT HUNTED"
    yield from (f"  {name}: {reason}" for name, reason in hunt.not_hunted.items())
    if hunt.findings:
        yield "NEXT"
        yield "  To keep a finding as a test: compileci keep SCRIPT"
        yield f"  To list all as known: compileci accept {shlex.quote(folder)} --reason '...'"
    yield from (f"INCOMPLETE: {problem}" for problem in hunt.problems)
    yield _work(hunt)
    known = f", and {len(hunt.known):,} known" if hunt.known else ""
    yield f"{count(len(hunt.findings), 'finding')}{known}"


def _entry(finding: Finding) -> Iterator[str]:
    path = os.pathsep.join(finding.import_path)
    before = f"PYTHONPATH={shlex.quote(path)} " if path else ""
    yield f"{finding.function}: {finding.cause}"
    yield f"  variation: {finding.variation}"
    yield f"  from: {finding.test}"
    yield f"  in: {finding.cell}, torch {finding.torch}"
    yield from (f"  | {shorten(line, 300)}" for line in finding.detail.splitlines()[:_DETAIL_LINES])
    yield f"  script: {before}python {shlex.quote(finding.script)}\n"


def _work(hunt: Hunt) -> str:
    """One sentence, with none of the user's text."""
    each: list[Hunted] = [hunted for own in hunt.functions.values() for hunted in own.values()]
    names = {name for own in hunt.functions.values() for name in own}
    reached = {name for own in hunt.functions.values() for name in own if own[name].compared}
    return (
        f"With seed {hunt.seed}, compared {count(hunt.compared, 'variation')} of {len(reached):,} "
        f"of {count(len(names), 'function')}. {sum(h.refused for h in each):,} were not valid. "
        f"Dropped {sum(h.dropped for h in each):,} as rounding or undefined, and "
        f"{sum(h.unconfirmed for h in each):,} that did not show again."
    )


def section(hunt: Hunt | None, scripts: str | None) -> str:
    """Markdown. None stands for a hunt that has left no result. `scripts` is a link to them."""
    if hunt is None:
        return "### The hunt\n\nIt has left no result. See the log of the job `hunt`."
    new = [finding for finding in hunt.findings if finding.is_new]
    listed = [
        f"- {span(each.function, 100)}: {span(each.cause, 200)} with {span(each.variation, 150)} "
        f"in {span(each.cell, 80)}; script {span(each.script.rpartition('/')[2], 80)}"
        for each in new[:_LISTED]
    ]
    listed += [f"- and {len(new) - _LISTED:,} more"] if len(new) > _LISTED else []
    others = (
        f"Also seen: {len(hunt.findings) - len(new):,} from earlier hunts, and "
        f"{len(hunt.known):,} known. A hunt blocks nothing."
    )
    parts = [
        f"### The hunt: {count(len(new), 'new finding')}",
        "\n".join(listed),
        f"[Download the scripts]({scripts})" if scripts and hunt.findings else "",
        *(f"Incomplete: {span(problem, 300)}" for problem in hunt.problems[:3]),
        f"{_work(hunt)} {others}",
    ]
    return "\n\n".join(filter(None, parts))
