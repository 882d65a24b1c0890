"""The nightly run's tracking issue."""

from __future__ import annotations

from compileci.common.console import count
from compileci.render import comment, trend
from compileci.render.markup import some, span
from compileci.triage.model import Judgement
from compileci.triage.trend import Overnight, Trend

#: What the lists and the trend may take. The failures by cause get the rest.
_LISTED_CAUSES = 15
_TREND_BYTES = 20_000


def issue(judgement: Judgement, links: comment.Links, trends: list[Trend], news: Overnight) -> str:
    """What tonight's torch changed, then the trend, then every failure by cause."""
    table = trend.as_markdown(trends)
    if len(table.encode()) > _TREND_BYTES:
        table = "The trend is too large to show: see `compileci trend`."
    lead = [
        _causes("Broken by tonight's torch", news.broke),
        _causes("Fixed by tonight's torch", news.fixed),
        f"### Trend\n\n{table}",
        "### All failures, old and new",
    ]
    return comment.comment(judgement, links, lead="\n\n".join(lead))


def _causes(heading: str, found: dict[str, list[tuple[str, str]]]) -> str:
    ranked = sorted(found.items(), key=lambda item: (-len(item[1]), item[0]))
    lines = [
        f"- {span(cause, 200)}: {count(len({test for _, test in places}), 'test')} in "
        + some(sorted({cell for cell, _ in places}), 2)
        for cause, places in ranked[:_LISTED_CAUSES]
    ]
    if len(ranked) > _LISTED_CAUSES:
        lines.append(f"- and {count(len(ranked) - _LISTED_CAUSES, 'more cause')}")
    return f"### {heading}\n\n" + ("\n".join(lines) or "Nothing.")
