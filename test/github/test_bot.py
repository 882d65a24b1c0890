import json
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from compileci.github.history_ref import REF, RemoteHistory
from compileci.results.header import BaseAnswers, Policy
from compileci.results.hunts import Hunt, HuntFinding
from compileci.results.plan import Build, OtherNight, Plan, PlannedCell
from fakes import CELL, compared, failed, ours, passed
from stand_in import FORK, TOKEN

BUILD = Build(packages={"torch": "2.16.0"}, python="3.11", source="default")
TAG = "compileci-0b"


@pytest.fixture
def wake(github, cli, tmp_path, monkeypatch):
    """Runs the bot as a workflow_run event about a run would."""

    def call(run, *arguments, code=0):
        (tmp_path / "event.json").write_text(json.dumps(github.event(run)))
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
        found, out, err = cli("comment", *arguments)
        assert (found, TOKEN in out + err) == (code, False), err
        return out + err

    return call


def plan_for(sha, event):
    return Plan(event=event, commit=sha, cells=[PlannedCell(name=CELL, build=BUILD, shards=1)])


def finished(github, sha, *entries, event="pull_request", torch="2.16.0", pytest_args=(), **fields):
    run = github.add_run(sha, event, **fields)
    plan = plan_for(sha, event)
    base = (
        BaseAnswers(commit="base", policy=Policy(), collected=[])
        if event == "pull_request"
        else None
    )
    report = ours(
        *entries,
        commit=sha,
        torch=torch,
        event=event,
        run_plan=plan.id,
        base=base,
        job="shard",
        pytest_args=pytest_args,
        run_url="https://forged.test/",
    )
    github.upload(run, f"plan-{TAG}", {"plan.json": plan.model_dump_json()})
    github.upload(run, f"report-{TAG}-1-1", {f"{CELL}/shard-1-of-1.json": json.dumps(report)})
    conclusion = "failure" if report["exitcode"] else "success"
    github.finish(run, {"shard": conclusion, "verdict": conclusion})
    return run


def title(comment):
    return comment["body"].splitlines()[1]


def test_one_comment_goes_from_pending_to_red_to_green_and_an_old_run_cannot_undo_it(github, wake):
    pull = github.add_pull("a")
    wake(github.add_run("a"))
    [comment] = github.comments
    assert title(comment).startswith("## ⏳ Pending")

    red = finished(github, "a", failed("t"))
    wake(red)
    assert title(comment).startswith("## ❌ Do not merge: 1 new failure")
    assert f"[log]({red['html_url']}/job/0)" in comment["body"]
    assert f"[See or rerun the run]({red['html_url']})" in comment["body"]
    assert "forged" not in comment["body"]

    pull["head"]["sha"] = "b"
    wake(finished(github, "b", passed("t")))
    assert "already up to date" in wake(red)
    github.runs.pop()  # a listing that lags behind
    pull["head"]["sha"] = "a"
    assert "shows a newer run" in wake(red)
    assert (github.comments, title(comment)) == ([comment], "## ✅ OK to merge: 1 passed")


def test_rerunning_the_failed_job_is_pending_again_and_then_replaces_its_report(github, wake):
    github.add_pull("a")
    run = finished(github, "a", failed("t"))
    wake(run)
    run |= {"run_attempt": 2, "status": "in_progress"}
    wake(run)
    assert "Pending" in title(github.comments[0])

    again = ours(passed("t"), commit="a", run_attempt=2, run_plan=plan_for("a", "pull_request").id)
    github.upload(run, f"report-{TAG}-1-2", {f"{CELL}/shard-1-of-1.json": json.dumps(again)})
    github.finish(run, {"shard": "success", "verdict": "success"})
    wake(run)
    assert title(github.comments[0]) == "## ✅ OK to merge: 1 passed"


def test_only_our_own_comment_is_edited_however_far_down_it_is(github, wake):
    github.add_pull("a")
    marker = "<!-- compileci comment 1 1 1 -->"
    others = [
        github.add_comment(marker, {"login": "other[bot]"}),
        github.add_comment(marker, None),
        github.add_comment(f"another workflow quotes {marker}"),
        *(github.add_comment("hello", {"login": "someone"}) for _ in range(100)),
    ]
    before = [comment["body"] for comment in others]
    own = github.add_comment(marker)
    wake(finished(github, "a", passed("t")))
    assert [comment["body"] for comment in github.comments[:-1]] == before
    assert "OK to merge" in title(own)


def test_a_post_whose_answer_is_lost_is_not_repeated(github, wake):
    github.add_pull("a")
    github.faults = [("POST", 502, {}, "", True)]
    wake(finished(github, "a", passed("t")))
    assert len(github.comments) == 1


def test_a_label_silences_it_a_dry_run_only_prints_and_a_manual_run_writes_anew(github, wake):
    pull = github.add_pull("a")
    run = finished(github, "a", passed("t"))
    assert "POST /issues/7/comments\n\n<!-- compileci" in wake(run, "--dry-run")
    pull["labels"] = [{"name": "compileci-silent"}]
    assert "silenced" in wake(run)
    assert github.comments == []
    pull["labels"] = []
    garbled = github.add_comment("<!-- compileci comment 999999 1 1 -->")
    wake(run, "--pr=7")
    assert "OK to merge" in title(garbled)


def test_a_run_reaches_only_the_pull_request_of_its_own_branch(github, wake):
    github.add_pull("a", number=7)
    elsewhere = {"id": 3, "owner": FORK["owner"]}
    assert "no open pull request" in wake(
        finished(github, "a", passed("t"), head_repository=elsewhere)
    )
    assert "has no run" in wake(finished(github, "a", passed("t"), number=8))
    assert github.comments == []


@pytest.mark.parametrize(
    ("files", "fields", "says"),
    [
        ({"../../outside.json": "{}"}, {}, "leads outside"),
        ({"big.json": "x"}, {"size_in_bytes": 1 << 30}, "over the limit"),
        ({"bomb.json": bytes(65 << 20)}, {}, "unpacks to more than the limit"),
        ({"a.json": "{}"}, {"expired": True}, "has expired"),
        ({"a.json": "@everyone"}, {}, "cannot be read"),
    ],
    ids=range(5),
)
def test_a_bad_artifact_makes_the_comment_incomplete(github, wake, files, fields, says):
    github.add_pull("a")
    run = finished(github, "a", passed("t"))
    github.upload(run, f"report-{TAG}-2-1", files, **fields)
    wake(run)
    assert "Incomplete" in title(github.comments[0])
    assert says in github.comments[0]["body"]


@pytest.mark.parametrize("loss", ["artifacts", "check", "cancelled"])
def test_the_comment_is_never_greener_than_the_run(github, wake, loss):
    github.add_pull("a")
    run = finished(github, "a", passed("t"))
    if loss == "artifacts":
        github.artifacts[run["id"]].clear()
    else:
        github.finish(run, {"verdict": "failure"})
        run["conclusion"] = "cancelled" if loss == "cancelled" else "failure"
    wake(run)
    assert "Incomplete" in title(github.comments[0])
    assert tempfile.gettempdir() not in github.comments[0]["body"]


def test_only_the_artifacts_of_the_newest_plan_count(github, wake):
    github.add_pull("a")
    run = finished(github, "a", passed("t"))
    github.upload(run, "report-compileci-0a-1-1", {"old.json": "{}"})
    wake(run)
    assert title(github.comments[0]) == "## ✅ OK to merge: 1 passed"


def test_a_run_without_a_plan_shows_the_log_that_says_why(github, wake):
    github.add_pull("a")
    run = github.add_run("a")
    github.upload(run, f"report-{TAG}-plan", {"job.log": "error: matrix.yaml:3: unknown key"})
    github.finish(run, {"plan": "failure", "verdict": "failure"})
    wake(run)
    [comment] = github.comments
    assert "Incomplete" in title(comment)
    assert "matrix.yaml:3: unknown key" in comment["body"]
    assert "compileci init" not in comment["body"]


@pytest.mark.parametrize("event", ["pull_request", "push", "schedule"])
def test_untagged_artifacts_are_never_green_and_ask_for_init_again(github, wake, event):
    github.add_pull("a")
    run = finished(github, "a", passed("t"), event=event)
    plan, report = github.artifacts[run["id"]]
    plan["name"], report["name"] = "plan-1", "report-1-1"
    if event == "pull_request":
        wake(run)
    else:
        assert "run `compileci init` again" in wake(run, "--trunk")
    posts = [*github.comments, *github.issues]
    assert (len(posts), in_history(github)) == (0 if event == "push" else 1, [])
    for post in posts:
        assert title(post).startswith("## ⚠️")
        assert "run `compileci init` again" in post["body"]


def test_a_green_night_does_not_hide_another_days_red_cell(github, wake):
    wake(finished(github, "c", failed("t", "OSError: wide"), event="schedule"), "--trunk")
    tonight = finished(github, "c", passed("t"), event="schedule", pytest_args=["-m", "few"])
    others = [OtherNight(name=name, arguments=[]) for name in (CELL, "export")]
    plan = plan_for("c", "schedule").model_copy(update={"other_nights": others})
    github.upload(tonight, f"plan-{TAG}", {"plan.json": plan.model_dump_json()})
    wake(tonight, "--trunk")
    body = github.issues[0]["body"]
    assert "Trunk is green" in title(github.issues[0])
    assert "1 red or incomplete, 0 green, 1 not run yet" in body
    assert re.search(f"- ❌ `{CELL}` at `c`: .* such as `OSError: wide", body)


def in_history(github):
    command = ["git", "-C", github.remote, "ls-tree", "-r", "--name-only", REF]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def test_only_trunk_is_recorded_and_the_first_run_makes_the_branch(github, wake):
    for fields in [{"head_repository": FORK}, {"head_branch": "other"}]:
        wake(finished(github, "a", passed("t"), event="push", **fields), "--trunk", code=2)
    wake(finished(github, "a", passed("t"), event="workflow_dispatch"), "--trunk", code=2)
    push = finished(github, "a", passed("t"), event="push")
    wake(push, "--trunk", "--dry-run")
    assert in_history(github) == []
    for _ in range(2):
        wake(push, "--trunk")
    assert (len(in_history(github)), github.issues) == (1, [])


def test_trunk_keeps_the_support_table_and_its_badge_on_a_branch(github, wake):
    def published(name):
        command = ["git", "-C", github.remote, "show", f"compileci-support:{name}"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    working = finished(github, "a", compared(passed("t"), "lib.blend"), event="push")
    wake(working, "--trunk", "--dry-run")
    wake(working, "--trunk", "--no-support")
    assert published("README.md") == ""
    wake(working, "--trunk")
    assert "✅ works" in published("README.md")
    assert "1/1 work" in published("badge.svg")

    broken = compared(passed("t"), "lib.blend", breaks=[("aten.nonzero", 7)])
    wake(finished(github, "b", broken, event="push"), "--trunk")
    (row,) = json.loads(published("support.json"))["functions"]
    assert row["cells"][CELL]["status"] == "breaks"
    assert "/blob/b/lib/ops.py#L7" in published("support.rst")

    hook = Path(github.remote, "hooks", "update")  # as a rule that protects branches would
    hook.write_text('#!/bin/sh\ncase "$1" in refs/heads/*) exit 1;; esac\n')
    hook.chmod(0o755)
    with mock.patch("time.sleep"):
        wake(finished(github, "c", compared(passed("t"), "lib.blend"), event="push"), "--trunk")
    assert (len(in_history(github)), "1 break" in published("README.md")) == (3, True)


@pytest.mark.parametrize("exists", [False, True])
def test_a_concurrent_push_loses_nothing(github, tmp_path, exists):
    def writing(name):
        return lambda history: (history.folder / name).write_text(name)

    def overtaken(history):
        writing("mine")(history)
        if "theirs" not in in_history(github):
            rival.update(writing("theirs"))

    rival = RemoteHistory.from_environment(tmp_path / "rival")
    if exists:
        rival.update(writing("old"))
    RemoteHistory.from_environment(tmp_path / "mine").update(overtaken)
    assert in_history(github) == ["mine", *["old"] * exists, "theirs"]


def test_one_issue_tells_what_tonights_torch_broke_and_fixed_from_older_failures(github, wake):
    old, mended, fresh = (
        failed("old", "OSError: old"),
        failed("a", "OSError: mended"),
        failed("b", "OSError: fresh"),
    )
    wake(
        finished(
            github, "c", old, mended, passed("b"), event="schedule", torch="2.17.0.dev20261201"
        ),
        "--trunk",
    )
    github.issues[0]["state"] = "closed"
    wake(
        finished(
            github, "c", old, passed("a"), fresh, event="schedule", torch="2.17.0.dev20261202"
        ),
        "--trunk",
    )
    [issue] = github.issues
    _, broke, fixed, trend, everything = issue["body"].split("\n### ")
    assert (issue["state"], title(issue)) == (
        "open",
        "## ❌ Trunk is red: 1 upstream failure, 1 older failure, 1 passed",
    )
    assert ["fresh" in broke, "old" in broke, "mended" in fixed, "OSError: old" in everything] == [
        True,
        False,
        True,
        True,
    ]
    assert f"| `{CELL}` | 2 | 2 | 0 |" in trend


def test_the_issue_lists_a_hunts_new_findings_and_history_remembers_the_hunt(
    github, wake, tmp_path
):
    run = finished(github, "c", passed("a"), event="schedule")
    where = {"cell": CELL, "torch": "2.16.0", "test": "a", "script": "/runner/hunt/f_1.py"}
    findings = [
        HuntFinding(function="lib.fresh", cause="mismatch", variation="some NaN", **where),
        HuntFinding(function="lib.older", cause="mismatch", is_new=False, **where),
    ]
    hunt = Hunt(seed=5, findings=findings)
    github.upload(run, f"hunt-{TAG}-1", {"hunt.json": hunt.model_dump_json()})
    wake(run, "--trunk")
    [issue] = github.issues
    assert title(issue).startswith("## ✅ Trunk is green")
    assert "- `lib.fresh`: `mismatch` with `some NaN`" in issue["body"]
    assert "lib.older" not in issue["body"]

    branch = RemoteHistory.from_environment(tmp_path / "fetched")
    branch.fetch()
    assert len(Hunt.next_in_folder(branch.folder, None).before.findings) == 2


def test_a_stale_list_of_runs_leaves_no_comment_pending(github, wake):
    github.add_pull("a")
    run = finished(github, "a", failed("t"))
    for github.indexed in ([], [run | {"status": "in_progress", "conclusion": None}]):
        github.comments.clear()
        wake(run)
        assert title(github.comments[0]).startswith("## ❌ Do not merge")
    wake(finished(github, "a", passed("t"), path=".github/workflows/forged.yml"))
    assert title(github.comments[0]).startswith("## ❌ Do not merge")


def test_history_moves_from_its_branch_to_a_ref_that_a_clone_omits(github, wake, tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", github.remote, *arguments], text=True)

    wake(finished(github, "a", passed("t"), event="push"), "--trunk")
    assert not git("branch", "--list")
    git("update-ref", "refs/heads/compileci-history", REF)
    git("update-ref", "-d", REF)
    wake(finished(github, "b", passed("t"), event="push"), "--trunk")
    git("update-ref", "-d", "refs/heads/compileci-history")
    remote = RemoteHistory.from_environment(tmp_path / "copy")
    remote.fetch()
    assert [run.commit for run in remote.history.runs(CELL)] == ["b", "a"]
