"""After a run of trunk: add it to the history branch, and keep the nightly's issue current."""

from __future__ import annotations

from typing import Any

from compileci.common import console
from compileci.github.artifacts import Artifacts
from compileci.github.bot import Bot
from compileci.github.posts import Post, Stamp
from compileci.render.issue import issue
from compileci.results.history import TRUNK_EVENTS, History, why_not_trunk
from compileci.triage.trend import overnight, trends

TITLE = "torch.compile: the nightly run"
_TREND_BUILDS = 5


def is_trunk(run: dict[str, Any], default_branch: str) -> bool:
    """A fork can upload anything from a branch that it calls main, so only GitHub's word counts."""
    own = (run.get("head_repository") or {}).get("id") == run["repository"]["id"]
    return own and run["event"] in TRUNK_EVENTS and run["head_branch"] == default_branch


def publish(bot: Bot, run: dict[str, Any]) -> None:
    """Record a finished run of trunk. A scheduled one also rewrites the tracking issue."""
    artifacts = Artifacts.fetch(bot.client, run["id"], bot.scratch / "run")
    cells = []
    for cell in artifacts.folded.cells.values():
        other_commit = cell.header and cell.header.commit != run["head_sha"]
        if reason := why_not_trunk(cell) or (other_commit and "it is of another commit"):
            console.say(f"not recorded: {cell.name}: {reason}")
        else:
            cells.append(cell)

    def record(history: History) -> None:
        for cell in cells:
            history.record(cell, artifacts.reports)
        if cells:
            history.prune()

    if bot.instead:
        bot.branch.fetch()
        record(bot.branch.history)
    else:
        bot.branch.update(record)
        console.say(f"recorded {console.count(len(cells), 'cell')}")
    if run["event"] != "schedule":
        return
    history = bot.branch.history
    judgement, links = bot.judged(run, artifacts)
    tables = trends((past for cell in cells for past in history.runs(cell.name)), _TREND_BUILDS)
    text = issue(judgement, links, tables, overnight(cells, history.runs))
    post = Post(
        bot.client,
        "nightly",
        bot.author,
        lambda: (
            found
            for found in bot.client.pages(
                "/issues", state="all", creator=bot.author, direction="asc"
            )
            if "pull_request" not in found
        ),
        "/issues",
        "/issues/{number}",
        bot.instead,
    )
    # Whoever closed it hears of it again only when something is wrong.
    fields = {"title": TITLE} | ({} if judgement.conclusion == "success" else {"state": "open"})
    console.say(f"tracking issue: {post.put(Stamp.of(run), text, fields)}")
