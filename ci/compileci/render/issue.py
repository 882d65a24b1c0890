"""Render the nightly run's tracking issue."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from compileci.common.console import count
from compileci.render import comment, outline, trend
from compileci.render.markup import span, spans
from compileci.triage.model import Judgement
from compileci.triage.other_nights import LastVerdict
from compileci.triage.trend import Overnight, Trend

#: The lists and the trend have these limits, so that the failures by cause get the rest.
_LISTED_CAUSES = 15
_TREND_BYTES = 20_000


def issue(
    judgement: Judgement,
    links: comment.Links,
    trends: list[Trend],
    news: Overnight,
    other_nights: Sequence[LastVerdict] = (),
    hunt: str = "",
) -> str:
    """Return the body of the issue, in Markdown.

    Below the title come other nights' cells, what tonight's torch broke and fixed, the hunt's
    section, the trend, and then every failure by cause.
    """
    table = trend.as_markdown(trends)
    if len(table.encode()) > _TREND_BYTES:
        table = "The trend is too large to show: see `compileci trend`."
    lead = [
        *_other_nights_section(other_nights),
        _causes_section("Broken by tonight's torch", news.broke),
        _causes_section("Fixed by tonight's torch", news.fixed),
        *filter(None, [hunt]),
        f"### Trend\n\n{table}",
        "### All failures, old and new",
    ]
    return comment.comment(judgement, links, lead="\n\n".join(lead))


def _other_nights_section(verdicts: Sequence[LastVerdict]) -> Iterator[str]:
    """Yield the paragraphs on the cells of other nights, listing those that were not green."""
    if not verdicts:
        return
    lines, green = [], 0
    for cell, judgement in verdicts:
        if judgement and judgement.conclusion == "success":
            green += 1
        elif judgement:
            title = outline.title_parts(judgement)
            causes = (
                f.cause for f in judgement.findings if f.cause and judgement.blocks(f.verdict)
            )
            such_as = f", such as {span(cause, 200)}" if (cause := next(causes, None)) else ""
            name = span(shlex.join([cell.name, *cell.arguments]), 150)
            at = span((judgement.commit or "")[:12])
            lines.append(f"- {title.sign} {name} at {at}: {title.counts}{such_as}")
    never = len(verdicts) - green - len(lines)
    yield "### Cells of other nights"
    yield (
        f"The title is about tonight alone. At their last run, the others were: {len(lines):,} red "
        f"or incomplete, {green:,} green, {never:,} not run yet."
    )
    if lines:
        yield "\n".join(lines[:_LISTED_CAUSES])


def _causes_section(heading: str, found: dict[str, list[tuple[str, str]]]) -> str:
    """List causes, the most widespread first. `found` has each one's cells and tests, as pairs."""
    ranked = sorted(found.items(), key=lambda item: (-len(item[1]), item[0]))
    lines = [
        f"- {span(cause, 200)}: {count(len({test for _, test in places}), 'test')} in "
        + spans(sorted({cell for cell, _ in places}), 2)
        for cause, places in ranked[:_LISTED_CAUSES]
    ]
    if len(ranked) > _LISTED_CAUSES:
        lines.append(f"- and {count(len(ranked) - _LISTED_CAUSES, 'more cause')}")
    return f"### {heading}\n\n" + ("\n".join(lines) or "Nothing.")
