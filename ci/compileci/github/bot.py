"""Keep the comment on a pull request up to date.

The bot has a write token, and so runs none of the pull request's code. Whatever event wakes it, it
shows the newest run of the pull request's present head. So events that arrive late, twice or not
at all cannot leave an old result standing.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from compileci.github.artifacts import Artifacts
from compileci.github.client import Client
from compileci.github.history_ref import RemoteHistory
from compileci.github.posts import Post, RunStamp, awaits_approval
from compileci.render.comment import CiJob, Links, comment, pending_comment, unapproved_comment
from compileci.results.skipped_cells import with_repeats
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement, Obstacle

SILENT_LABEL = "compileci-silent"
#: The usual name of the workflow that runs the cells.
WORKFLOW = "compile.yml"
#: The job in WORKFLOW that is the required check.
CHECK_JOB = "verdict"

Json = dict[str, Any]


@dataclass(frozen=True)
class Bot:
    """Judges the workflow runs of one repository, and comments on its pull requests."""

    client: Client
    remote: RemoteHistory
    scratch: Path
    #: The login that the token writes as.
    author: str
    #: In a dry run, this is called with each write in place of `client.send`.
    dry_run_sender: Callable[[str, str, Json], None] | None = None
    workflow: str = WORKFLOW

    def pull_requests(self, run: Json) -> Iterator[Json]:
        """Yield the open pull requests whose head is a run's branch.

        The run's own list of pull requests is of no use: for a fork it is empty.
        """
        if source := run.get("head_repository"):
            head = f"{source['owner']['login']}:{run['head_branch']}"
            for pull in self.client.paginate("/pulls", state="open", head=head):
                if _has_same_head(run, pull):
                    yield pull

    def refresh(self, pull: Json, woken_by: Json | None = None, *, force: bool = False) -> str:
        """Bring a pull request's comment up to date, and return a phrase for what was done."""
        if any(label["name"] == SILENT_LABEL for label in pull["labels"]):
            return f"silenced by the label {SILENT_LABEL}"
        run = self._newest_run(pull, woken_by)
        if run is None:
            return "its head has no run"
        if awaits_approval(run):
            text = unapproved_comment(run["head_sha"], run["html_url"])
        elif run["status"] == "completed":
            artifacts = Artifacts.fetch(self.client, run["id"], self.scratch / str(pull["number"]))
            self.remote.fetch()
            text = comment(*self.judge_run(run, artifacts))
        else:
            text = pending_comment(run["head_sha"], run["html_url"])
        path = f"/issues/{pull['number']}/comments"
        if self.client.get(f"/pulls/{pull['number']}")["head"]["sha"] != run["head_sha"]:
            return "it was pushed to meanwhile"
        post = Post(
            self.client,
            "comment",
            self.author,
            lambda: self.client.paginate(path),
            path,
            "/issues/comments/{id}",
            self.dry_run_sender,
        )
        return post.upsert(RunStamp.from_run(run), text, {}, force=force)

    def judge_run(self, run: Json, artifacts: Artifacts) -> tuple[Judgement, Links]:
        """Judge a finished run against the fetched history, and take its links from the API.

        The judgement is never a success unless the required check has passed.
        """
        plan, history = artifacts.plan, self.remote.history
        reported = with_repeats(artifacts.merged_run, plan, history)
        judgement = judge(reported, plan=plan, trunk_runs=history.runs)
        listed = self.client.paginate(f"/actions/runs/{run['id']}/jobs", "jobs", filter="latest")
        # The name of a called workflow's job begins with its caller's.
        jobs = [
            CiJob(j["name"].rpartition(" / ")[2], j["html_url"], j["conclusion"]) for j in listed
        ]
        check_passed = any(job.name == CHECK_JOB and job.conclusion == "success" for job in jobs)
        if run["conclusion"] == "cancelled":
            judgement.obstacles.append(
                Obstacle(None, "the run was cancelled", not check_passed, "cancelled")
            )
        if judgement.conclusion == "success" and not check_passed:
            judgement.obstacles.append(Obstacle(None, f"the check '{CHECK_JOB}' did not pass"))
        page = f"{run['html_url']}/artifacts/{artifacts.page_id}" if artifacts.page_id else None
        links = Links(run["html_url"], jobs, page)
        # The tested merge has a hash of its own, which the reader would not know.
        return dataclasses.replace(judgement, commit=run["head_sha"]), links

    def _newest_run(self, pull: Json, woken_by: Json | None) -> Json | None:
        """Return the newest run of a pull request's present head, if there is one.

        A filtered list comes from a search index, which may lag by days. So the event's own run
        counts too, and the chosen one is fetched by its id.
        """
        runs = [
            *self.client.paginate(
                f"/actions/workflows/{quote(self.workflow, safe='')}/runs",
                "workflow_runs",
                head_sha=pull["head"]["sha"],
                event="pull_request",
            )
        ]
        # A fork may give any workflow of its own the name that wakes the bot.
        path = str(woken_by and woken_by.get("path")).partition("@")[0]
        if woken_by and path == f".github/workflows/{self.workflow}":
            is_current = (woken_by["head_sha"], woken_by["event"]) == (
                pull["head"]["sha"],
                "pull_request",
            )
            runs += [woken_by] if is_current else []
        # One branch can be the head of several pull requests. The title only chooses among the
        # runs of this very commit and branch, so a fork gains nothing by forging it.
        own = (
            r
            for r in runs
            if _has_same_head(r, pull) and _pull_number_in_title(r) in (None, pull["number"])
        )
        newest = max((int(run["id"]) for run in own), default=None)
        return self.client.get(f"/actions/runs/{newest}") if newest else None


def _pull_number_in_title(run: Json) -> int | None:
    """Return the pull request's number from a run's title. A long title may have lost it."""
    found = re.search(r"\(#([0-9]{1,12})\)$", run["display_title"])
    return int(found[1]) if found else None


def _has_same_head(run: Json, pull: Json) -> bool:
    """Return whether a run and a pull request come from the same branch of the same fork."""
    source, head = run.get("head_repository"), pull["head"]
    if not (source and head["repo"]):  # the fork was deleted
        return False
    return (source["id"], run["head_branch"]) == (head["repo"]["id"], head["ref"])
