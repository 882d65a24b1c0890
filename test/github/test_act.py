"""The shipped workflow files, executed by act, on a small library with a stub for torch."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest

from acting import ROOT, Actions

MATRIX = """
torch: {nightly: nightly}
packages: [torchvision]
devices: {cpu: {}, cuda: {variant: cu130}}
configs: {backend: eager, shapes: static}
events: {pull_request: "*", push: "*", schedule: "*"}
suite: tests
retry: {times: 0}
affected: true
sharding: {shards: 2}
"""
ONE_SHARD = MATRIX.replace("shards: 2", "shards: 1")
# Without timings the split alternates. With trunk's, the slow `test_crop` has shard 1 to itself.
TESTS = """
    import kernels, time
    def test_blur(): assert kernels.blur() == 1
    def test_crop(): kernels.crop(); time.sleep(2)
    def test_flip(): kernels.flip()
"""
KERNELS = """
def blur(): return 1
def crop(): pass
def flip(): raise OSError("broken on trunk")
"""
KILL_THE_JOB = """
    import os, pathlib
    pid = os.getpid()
    while b"--shard" not in pathlib.Path(f"/proc/{pid}/cmdline").read_bytes():
        pid = int(pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(pid, 9)
"""


PULL_REQUEST = {
    "number": 7,
    "pull_request": {
        "number": 7,
        "title": "A change",
        "head": {"ref": "change"},
        "base": {"ref": "main"},
    },
}


def push_to_pull_request(actions):
    """Commits to the branch `change`. Returns its head, and the merge that GitHub would test."""
    git = actions.sandbox.git
    git("switch", "--quiet", "change")
    head = actions.sandbox.commit()
    git("switch", "--quiet", "--detach", "main")
    git("merge", "--quiet", "--no-ff", "--no-edit", "change")
    git("push", "--quiet", "--force", str(actions.github.remote), "HEAD:refs/pull/7/merge")
    return head, git("rev-parse", "HEAD")


def push(actions, ref, files):
    for name, text in files.items():
        actions.sandbox.write(name, text)
    commit = actions.sandbox.commit()
    actions.sandbox.git("push", "--quiet", str(actions.github.remote), f"HEAD:refs/heads/{ref}")
    return commit


@pytest.fixture
def actions(sandbox, github, index):
    for name in (".github", "scripts", "ci"):
        shutil.copytree(ROOT / name, sandbox.root / name, symlinks=True)
    for name in ("noxfile.py", "requirements.lock", ".gitignore"):
        shutil.copy(ROOT / name, sandbox.root)
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("tests/test_kernels.py", TESTS)
    sandbox.write("kernels.py", KERNELS)
    sandbox.commit()
    sandbox.git("push", "--quiet", str(github.remote), "main")
    sandbox.git("branch", "change")
    sandbox.git("remote", "add", "origin", "https://github.com/octo/lib")  # act reads its name
    index.add_night(1)
    return Actions(sandbox, github, index)


def test_a_push_then_a_pull_request_that_breaks_things_then_its_fix(actions, github, index):
    trunk = actions.sandbox.git("rev-parse", "main")
    pushed = github.add_run(trunk, "push")
    assert actions.test(pushed, trunk, {"ref": "refs/heads/main"}) == {
        "plan": "success",
        "compile-eager-static 1/2": "failure",
        "compile-eager-static 2/2": "success",
        "verdict": "failure",
    }
    actions.report(pushed)
    assert "recorded 1 cell" in actions.log
    saved = actions.cache_keys.read_text()
    assert (len(saved.splitlines()), github.comments) == (2, [])
    assert all(re.search(r"-week-\d{4}-\d\d$", key) for key in saved.splitlines())
    assert " 90\n" not in (actions.artifacts_of(pushed) / ".days").read_text()

    index.add_night(2)  # which trunk has not completed, so the pull request must not take it
    actions.sandbox.write(
        "kernels.py", KERNELS.replace("return 1", "return 2").replace("pass", KILL_THE_JOB)
    )
    head, merge = push_to_pull_request(actions)
    pull, run = github.add_pull(head), github.add_run(head)
    github.hold_for_approval(run)
    actions.report(run)
    [comment] = github.comments
    assert "A maintainer must approve" in comment["body"]
    run |= {"status": "in_progress", "conclusion": None}
    actions.report(run)
    assert "Pending" in comment["body"]

    assert actions.test(run, merge, PULL_REQUEST)["verdict"] == "failure"
    assert "::error file=tests/test_kernels.py,line=3,title=NEW FAILURES::" in actions.log
    actions.report(run)
    title = "## ❌ Do not merge: 1 new failure, 1 problem, 1 missing result, 1 unrelated failure"
    assert title in comment["body"]
    sections = {part.partition("</b>")[0]: part for part in comment["body"].split("<summary><b>")}
    assert "test_blur" in sections["NEW FAILURES"]
    assert "/job/" in sections["NEW FAILURES"]
    assert "test_flip" in sections["BROKEN TRUNK"]
    assert "test_crop" in sections["NOT RUN"]
    assert "shard 1/2 was killed" in sections["INCOMPLETE"]
    assert "dev20261201" in comment["body"]
    [page] = actions.artifacts_of(run).glob("page-*/compileci.html")
    assert "<h1>Do not merge</h1>" in page.read_text()
    [stored] = (found for found in github.artifacts[run["id"]] if found["name"] == page.parent.name)
    assert f"[Results page]({run['html_url']}/artifacts/{stored['id']})" in comment["body"]

    actions.sandbox.write("kernels.py", KERNELS + "# fixed\n")
    pull["head"]["sha"], merge = push_to_pull_request(actions)
    run = github.add_run(pull["head"]["sha"])
    assert set(actions.test(run, merge, PULL_REQUEST).values()) == {"success"}
    actions.report(run)
    assert github.comments == [comment]
    assert "## ✅ OK to merge: 1 unrelated failure, 2 passed" in comment["body"]
    assert actions.cache_keys.read_text() == saved


def test_a_merge_group_is_compared_with_the_base_that_its_event_names(actions, github):
    base = push(actions, "main", {"matrix.yaml": ONE_SHARD})
    # The queue has rebased three commits, of which the first breaks a kernel.
    for number in range(3):
        broken = KERNELS.replace("return 1", "return 2") + f"# {number}\n"
        head = push(actions, "gh-readonly-queue/main/pr-7", {"kernels.py": broken})
    run = github.add_run(head, "merge_group")
    jobs = actions.test(run, head, {"merge_group": {"base_sha": base, "head_sha": head}})
    assert jobs["verdict"] == "failure"
    assert "Do not merge: 1 new failure, 1 unrelated failure, 1 passed" in actions.log
    assert not actions.cache_keys.exists()


def test_a_red_night_is_repeated_without_a_job_while_nothing_changes(actions, github):
    matrix = ONE_SHARD.replace("shapes: static", "shapes: [static, dynamic]")
    matrix = matrix.replace(
        'pull_request: "*", push: "*", schedule: "*"',
        "pull_request: compile-eager-dynamic, schedule: compile-eager-static",
    )
    commit = push(actions, "main", {"matrix.yaml": matrix + "hunt: {minutes: 0.1}"})
    first, second = (github.add_run(commit, "schedule") for _ in range(2))
    assert actions.test(first, commit, {})["compile-eager-static"] == "failure"
    assert not actions.cache_keys.exists()  # no pull request would use it
    assert re.search(r"history-\S+ 1\n", (actions.artifacts_of(first) / ".days").read_text())
    github.has_issues = False
    actions.report(first)
    assert "recorded 1 cell" in actions.log
    assert "issues turned off" in actions.log

    github.has_issues = True
    assert actions.test(second, commit, {}) == {
        "plan": "success",
        "hunt": ANY,
        "verdict": "failure",
    }
    assert "Trunk is red: 1 unclassified failure, 2 passed" in actions.log
    actions.report(second)
    assert "recorded 0 cells" in actions.log
    [issue] = github.issues
    assert "Trunk is red: 1 unclassified failure, 2 passed" in issue["body"]
    assert "**Skipped:** `compile-eager-static`" in issue["body"]
    # The stub for torch has nothing to hunt in, and that is not taken for a clean hunt.
    assert "### The hunt: 0 new findings\n\nIncomplete: " in issue["body"]


def test_a_manual_run_with_a_torch_that_does_not_exist_fails_the_check(actions, github):
    run = github.add_run("main", "workflow_dispatch")
    jobs = actions.test(run, "main", {"inputs": {"torch": "2026-12-09"}})
    assert (jobs["plan"], jobs["verdict"]) == ("failure", "failure")
    assert "no such build" in actions.log


def test_another_repository_calls_a_private_one_twice_at_a_tag(actions, index):
    index.add_night(2)
    mended = {"matrix.yaml": ONE_SHARD, "kernels.py": KERNELS + "def flip(): pass\n"}
    actions.make_callable(push(actions, "v1", mended))  # the default branch stays red
    call = """
          night{0}:
            uses: ./.github/workflows/compile.yml
            with: {{repository: octo/lib, torch: "2026-12-0{0}"}}
            secrets: {{compileci_token: "${{{{ secrets.READER }}}}"}}"""
    caller = "\n        on: push\n        jobs:" + call.format(1) + call.format(2)
    actions.sandbox.write(".github/workflows/caller.yml", caller)
    artifacts = actions.sandbox.folder / "artifacts"
    (artifacts / "report-coverage").mkdir(parents=True)
    (artifacts / "report-coverage/coverage.json").write_text("{}")
    jobs = actions.act(
        *("caller.yml", "push", {}, "unknown", artifacts, "--secret=READER=ghp_reader"),
        GITHUB_REPOSITORY="octo/caller",
        STAND_IN_READER="ghp_reader",
    )
    assert set(jobs.values()) == {"success"}
    assert len(list(artifacts.glob("page-*"))) == 2
    assert {*re.findall(r"compile-eager-static +(\S+) +3 ", actions.log)} == {
        "2.17.0.dev20261201+cpu",
        "2.17.0.dev20261202+cpu",
    }
    assert len({*re.findall(r"concurrency group: (compileci-\S+)", actions.log)}) == 2
    assert not actions.cache_keys.exists()


def test_a_long_signed_url_stays_out_of_the_concurrency_group(actions, github, index):
    actions.make_callable("main")
    url = f"{index.origin}/torch-2.17.0-py3-none-any.whl?signature={'a' * 400}"
    actions.test(github.add_run("main", "workflow_dispatch"), "main", {"inputs": {"torch": url}})
    assert 0 < max(map(len, re.findall(r"concurrency group: (compileci-\S+)", actions.log))) < 400


def test_the_pull_request_that_upgrades_compileci_is_sharded_without_history(
    sandbox, github, index
):
    sandbox.write("tests/test_kernels.py", "import kernels\ndef test_blur(): assert kernels.blur()")
    sandbox.write("kernels.py", KERNELS)
    (sandbox.root / "matrix.yaml").unlink()
    sandbox.commit()
    sandbox.git("branch", "change")
    sandbox.git("remote", "add", "origin", "https://github.com/octo/lib")
    sandbox.write("matrix.yaml", MATRIX.replace("shards: 2", "shards: auto, default_shards: 2"))
    shutil.copytree(ROOT / "test/unit/data/workflows-d4b371a", sandbox.root / ".github/workflows")
    assert sandbox.cli("init", "--from", ROOT).returncode == 0
    for check in (
        [ROOT / ".nox/github/bin/actionlint"],
        [Path(sys.executable).with_name("zizmor"), "--offline", ".github"],
    ):
        subprocess.run(check, cwd=sandbox.root, check=True)
    index.add_night(1)
    actions = Actions(sandbox, github, index)
    head, merge = push_to_pull_request(actions)
    github.add_pull(head)
    run = github.add_run(head)
    names = ["plan", "compile-eager-static 1/2", "compile-eager-static 2/2", "verdict"]
    assert actions.test(run, merge, PULL_REQUEST) == dict.fromkeys(names, "success")

    push(actions, "main", {})  # the bot runs from the default branch
    actions.report(run)
    assert "OK to merge: 1 passed" in github.comments[0]["body"]


def test_the_fleets_shards_fold_into_one_verdict_without_a_secret(actions, github, index):
    sandbox = actions.sandbox
    index.add_night(2)
    check = "def assert_old(torch):\n    if '1202' in torch.__version__: raise OSError('gone')\n"
    sandbox.write("tests/test_kernels.py", f"import torch\n{check}def test_it(): assert_old(torch)")
    library = sandbox.commit()
    entries = (f"- {{name: {name}, repo: {sandbox.root}, ref: '{library}'}}\n" for name in "ab")
    commit = push(actions, "main", {"fleet.yaml": "projects:\n" + "".join(entries)})
    workflow = sandbox.root / ".github/workflows/fleet.yml"
    text = workflow.read_text()
    assert ("secrets" in text, "write" in text.partition("name:")[2].replace("overwrite", "")) == (
        False,
        False,
    )
    workflow.write_text(
        text.replace("fleet.yaml --old", "fleet.yaml --cell=compile-eager-static --old")
    )
    (artifacts := sandbox.folder / "artifacts").mkdir()
    payload = {"inputs": {"old": "2026-12-01", "new": "2026-12-02"}}
    jobs = actions.act("fleet.yml", "workflow_dispatch", payload, commit, artifacts)
    assert jobs["verdict"] == "failure"
    assert "❌ 1 regression in 2 of 2 projects" in (artifacts / "fleet/summary.md").read_text()
    assert "fleet-times-" in actions.cache_keys.read_text()
