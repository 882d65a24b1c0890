"""Add a finished run of trunk to the history, and keep the nightly's issue current."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

from compileci.common import console
from compileci.common.errors import UnreadableError
from compileci.github.artifacts import OUTDATED, Artifacts
from compileci.github.bot import Bot
from compileci.github.client import GitHubError
from compileci.github.posts import Post, RunStamp
from compileci.render import hunt as hunt_text
from compileci.render import outline
from compileci.render.issue import issue
from compileci.results.cell_run import CellRun
from compileci.results.history import TRUNK_EVENTS, History, why_not_trunk
from compileci.results.hunts import Hunt
from compileci.triage import standing
from compileci.triage.other_nights import last_verdicts
from compileci.triage.trend import overnight, trends

TITLE = "torch.compile: the nightly run"
_TREND_BUILDS = 5


def is_trunk(run: dict[str, Any], default_branch: str) -> bool:
    """Return whether a run is a push or a scheduled run of this repository's default branch.

    A fork can upload anything from a branch that it calls main, so only GitHub's word counts.
    """
    is_own_repository = (run.get("head_repository") or {}).get("id") == run["repository"]["id"]
    return (
        is_own_repository and run["event"] in TRUNK_EVENTS and run["head_branch"] == default_branch
    )


def publish(bot: Bot, run: dict[str, Any]) -> None:
    """Record a finished run of trunk. A scheduled one also rewrites the tracking issue."""
    artifacts = Artifacts.fetch(bot.client, run["id"], bot.scratch / "run")
    if artifacts.is_outdated:
        console.say(f"not recorded: {OUTDATED}")
    planned = artifacts.plan.cells if artifacts.plan else []
    skipped = {cell.name for cell in planned if cell.repeats is not None}
    cells = []
    for cell in artifacts.merged_run.cells.values():
        if cell.name in skipped and not cell.reports:
            continue
        is_other_commit = cell.header and cell.header.commit != run["head_sha"]
        if reason := why_not_trunk(cell) or (is_other_commit and "it is of another commit"):
            console.say(f"not recorded: {cell.name}: {reason}")
        else:
            cells.append(cell)

    hunt = artifacts.fetch_hunt(bot.client)

    def record(history: History) -> None:
        if hunt:  # for the next hunt, which begins where this one has been least
            hunt.write(history.folder)
        for cell in cells:
            try:
                standing.record(history, cell, artifacts.reports)
            except UnreadableError as error:
                console.say(f"not recorded: {cell.name}: {error}")
        if cells:
            history.prune()

    if bot.dry_run_sender:
        bot.remote.fetch()
        record(bot.remote.history)
    else:
        bot.remote.update(record)
        console.say(f"recorded {console.count(len(cells), 'cell')}")
    if run["event"] == "schedule":
        _update_issue(bot, run, artifacts, cells, hunt)


def _update_issue(
    bot: Bot, run: dict[str, Any], artifacts: Artifacts, ran: list[CellRun], hunt: Hunt | None
) -> None:
    """Rewrite the nightly's tracking issue. `ran` has the cells that were recorded tonight."""
    history = bot.remote.history
    judgement, links = bot.judge_run(run, artifacts)
    names = [cell.name for cell in ran] + outline.repeated_cells(judgement)
    tables = trends((past for name in names for past in history.runs(name)), _TREND_BUILDS)
    other_nights = list(last_verdicts(artifacts.plan, history)) if artifacts.plan else []
    has_hunted = any(job.name == "hunt" and job.conclusion != "skipped" for job in links.jobs)
    scripts_url = (
        f"{run['html_url']}/artifacts/{int(artifacts.hunt['id'])}" if artifacts.hunt else None
    )
    hunt_section = hunt_text.section(hunt, scripts_url) if hunt or has_hunted else ""
    text = issue(judgement, links, tables, overnight(ran, history.runs), other_nights, hunt_section)
    post = Post(
        bot.client,
        "nightly",
        bot.author,
        lambda: (
            found
            for found in bot.client.paginate(
                "/issues", state="all", creator=bot.author, direction="asc"
            )
            if "pull_request" not in found
        ),
        "/issues",
        "/issues/{number}",
        bot.dry_run_sender,
    )
    # Whoever closed it hears of it again only when something is wrong.
    has_findings = hunt is not None and any(finding.is_new for finding in hunt.findings)
    has_news = judgement.conclusion != "success" or has_findings
    fields = {"title": TITLE} | ({"state": "open"} if has_news else {})
    try:
        console.say(f"tracking issue: {post.upsert(RunStamp.from_run(run), text, fields)}")
    except GitHubError as error:
        if error.status != HTTPStatus.GONE:
            raise
        console.say(
            "warning: this repository has issues turned off, so there is no tracking issue. "
            f"The results are in the summary of {run['html_url']}"
        )
