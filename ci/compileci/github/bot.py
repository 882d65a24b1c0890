"""The pull-request comment. It runs with a write token, and so runs nothing of the pull request's.

Whatever event wakes it, it shows the newest run of the pull request's present head. So events
that arrive late, twice or not at all cannot leave an old result standing.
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
from compileci.github.branch import Branch
from compileci.github.client import Client
from compileci.github.posts import Post, Stamp, awaits_approval
from compileci.render.comment import CiJob, Links, comment, pending, unapproved
from compileci.results.repeats import with_repeats
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement, Obstacle

SILENT_LABEL = "compileci-silent"
#: The usual name of the workflow that runs the cells.
WORKFLOW = "compile.yml"
#: The job of that workflow that is the required check.
CHECK_JOB = "verdict"

Json = dict[str, Any]


@dataclass(frozen=True)
class Bot:
    """Writes for one repository."""

    client: Client
    branch: Branch
    scratch: Path
    author: str
    instead: Callable[[str, str, Json], None] | None = None
    workflow: str = WORKFLOW

    def pull_requests(self, run: Json) -> Iterator[Json]:
        """The open ones from a run's branch. For a fork, the run itself lists none."""
        if source := run.get("head_repository"):
            head = f"{source['owner']['login']}:{run['head_branch']}"
            for pull in self.client.pages("/pulls", state="open", head=head):
                if _comes_from(run, pull):
                    yield pull

    def refresh(self, pull: Json, *, force: bool = False) -> str:
        """Bring a pull request's comment up to date, and say what was done."""
        if any(label["name"] == SILENT_LABEL for label in pull["labels"]):
            return f"silenced by the label {SILENT_LABEL}"
        run = self._newest_run(pull)
        if run is None:
            return "its head has no run"
        if awaits_approval(run):
            text = unapproved(run["head_sha"], run["html_url"])
        elif run["status"] == "completed":
            artifacts = Artifacts.fetch(self.client, run["id"], self.scratch / str(pull["number"]))
            self.branch.fetch()
            text = comment(*self.judged(run, artifacts))
        else:
            text = pending(run["head_sha"], run["html_url"])
        path = f"/issues/{pull['number']}/comments"
        if self.client.get(f"/pulls/{pull['number']}")["head"]["sha"] != run["head_sha"]:
            return "it was pushed to meanwhile"
        post = Post(
            self.client,
            "comment",
            self.author,
            lambda: self.client.pages(path),
            path,
            "/issues/comments/{id}",
            self.instead,
        )
        return post.put(Stamp.of(run), text, {}, force=force)

    def judged(self, run: Json, artifacts: Artifacts) -> tuple[Judgement, Links]:
        """Judge a finished run, with the fetched history and the real links."""
        plan, history = artifacts.plan, self.branch.history
        reported = with_repeats(artifacts.folded, plan, history)
        judgement = judge(reported, plan=plan, trunk_runs=history.glances)
        listed = self.client.pages(f"/actions/runs/{run['id']}/jobs", "jobs", filter="latest")
        jobs = [CiJob(job["name"], job["html_url"], job["conclusion"]) for job in listed]
        passed = any(job.name == CHECK_JOB and job.conclusion == "success" for job in jobs)
        if run["conclusion"] == "cancelled":
            judgement.obstacles.append(
                Obstacle(None, "the run was cancelled", not passed, "cancelled")
            )
        if judgement.conclusion == "success" and not passed:
            judgement.obstacles.append(Obstacle(None, f"the check '{CHECK_JOB}' did not pass"))
        page = f"{run['html_url']}/artifacts/{artifacts.page}" if artifacts.page else None
        links = Links(run["html_url"], jobs, page)
        # The tested merge has a hash of its own, which the reader would not know.
        return dataclasses.replace(judgement, commit=run["head_sha"]), links

    def _newest_run(self, pull: Json) -> Json | None:
        runs = self.client.pages(
            f"/actions/workflows/{quote(self.workflow, safe='')}/runs",
            "workflow_runs",
            head_sha=pull["head"]["sha"],
            event="pull_request",
        )
        # One branch can be the head of several pull requests. The title only chooses among the
        # runs of this very commit and branch, so a fork gains nothing by forging it.
        own = (r for r in runs if _comes_from(r, pull) and _number_of(r) in (None, pull["number"]))
        return max(own, key=Stamp.of, default=None)


def _number_of(run: Json) -> int | None:
    """The pull request that a run's title names, unless a long title has lost its end."""
    found = re.search(r"\(#([0-9]{1,12})\)$", run["display_title"])
    return int(found[1]) if found else None


def _comes_from(run: Json, pull: Json) -> bool:
    source, head = run.get("head_repository"), pull["head"]
    if not (source and head["repo"]):  # the fork was deleted
        return False
    return (source["id"], run["head_branch"]) == (head["repo"]["id"], head["ref"])
