"""The shipped workflow files, executed by act, on a small library with a stub for torch."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stand_in import TOKEN

ROOT = Path(__file__).parents[2]
STAND_INS = Path(__file__).parent / "actions"
MATRIX = """
torch: {nightly: nightly}
packages: [torchvision]
devices: {cpu: {}, cuda: {variant: cu130}}
configs: {backend: eager, shapes: static}
events: {pull_request: "*", push: "*", schedule: "*"}
suite: tests
retry: {times: 0}
sharding: {shards: 2}
"""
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
KILL_THE_JOB = (
    "import os; "
    "os.kill(int(open(f'/proc/{os.getppid()}/stat').read().rpartition(')')[2].split()[1]), 9)"
)


class Actions:
    def __init__(self, sandbox, github, index):
        self.sandbox, self.github, self.index = sandbox, github, index
        self.cache_keys = sandbox.folder / "cache-keys"

    def act(self, workflow, event, payload, commit, artifacts, *options):
        folder = self.sandbox.folder
        (folder / "event.json").write_text(json.dumps(payload))
        text = (ROOT / ".github/workflows" / workflow).read_text()
        pins = set(re.findall(r"uses: actions/([\w-]+)[\w/]*@(\w{40})", text))
        env = self.github.environment() | {
            "COMPILECI_TORCH_INDEX": self.index.url,
            "COMPILECI_CACHE_DIR": folder / "cache",
            "STAND_IN_REMOTE": self.github.remote.as_uri(),
            "STAND_IN_COMMIT": commit,
            "STAND_IN_PYTHON": sys.executable,
            "STAND_IN_ARTIFACTS": artifacts,
            "STAND_IN_CACHE_KEYS": self.cache_keys,
        }
        server = env["GITHUB_SERVER_URL"]
        del env["GITHUB_TOKEN"]  # the workflows must hand it to the steps that need it
        command = [
            *(
                ROOT / ".nox/github/bin/act",
                event,
                "--json",
                "--no-cache-server",
                "--no-skip-checkout",
            ),
            *(f"--workflows=.github/workflows/{workflow}", f"--eventpath={folder / 'event.json'}"),
            *("--platform=ubuntu-latest=-self-hosted", f"--secret=GITHUB_TOKEN={TOKEN}"),
            *("--container-daemon-socket=-", f"--action-cache-path={folder / 'act'}"),
            *(
                f"--local-repository={server}/actions/{name}@{pin}={STAND_INS / name}"
                for name, pin in pins
            ),
            *(f"--env={name}={value}" for name, value in env.items()),
            *options,
        ]
        outer = {
            k: v
            for k, v in self.sandbox.env.items()
            if not k.startswith(("GITHUB_", "PYTHONPATH", "NOX"))
        }
        outer |= {"ACT_DISABLE_VERSION_CHECK": "1"}
        done = subprocess.run(
            command, cwd=self.sandbox.root, env=outer, capture_output=True, text=True, check=False
        )
        records = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.log = "\n".join(record["msg"].rstrip() for record in records)
        print(self.log, done.stderr)
        # act gives all jobs of a matrix one result, so each job's own is read from its steps.
        jobs = {}
        for record in (record for record in records if "stepResult" in record):
            name = record["matrix"].get("name", record["jobID"])
            failed = record["stepResult"] == "failure" or jobs.get(name) == "failure"
            jobs[name] = "failure" if failed else "success"
        return jobs

    def test(self, run, commit, payload, *options):
        """Runs compile.yml, and hands its jobs and artifacts to the stand-in."""
        artifacts = self.sandbox.folder / f"artifacts-{run['id']}"
        artifacts.mkdir()
        jobs = self.act("compile.yml", run["event"], payload, commit, artifacts, *options)
        for artifact in sorted(artifacts.iterdir()):
            paths = (path for path in artifact.rglob("*") if path.is_file())
            self.github.upload(
                run, artifact.name, {str(p.relative_to(artifact)): p.read_bytes() for p in paths}
            )
        self.github.finish(run, jobs)
        return jobs

    def report(self, run):
        jobs = self.act("report.yml", "workflow_run", self.github.event(run), "main", "")
        assert list(jobs.values()).count("success") == 1
        assert "failure" not in jobs.values()

    def push_to_pull_request(self, kernels):
        """Returns the new head, and the merge that GitHub would test."""
        git = self.sandbox.git
        git("switch", "--quiet", "change")
        self.sandbox.write("kernels.py", kernels)
        head = self.sandbox.commit()
        git("switch", "--quiet", "--detach", "main")
        git("merge", "--quiet", "--no-ff", "--no-edit", "change")
        git("push", "--quiet", "--force", str(self.github.remote), "HEAD:refs/pull/7/merge")
        return head, git("rev-parse", "HEAD")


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
    push = github.add_run(trunk, "push")
    assert actions.test(push, trunk, {"ref": "refs/heads/main"}) == {
        "plan": "success",
        "compile-eager-static 1/2": "failure",
        "compile-eager-static 2/2": "success",
        "verdict": "failure",
    }
    actions.report(push)
    assert "recorded 1 cell" in actions.log
    saved = actions.cache_keys.read_text()
    assert (len(saved.splitlines()), github.comments) == (2, [])

    index.add_night(2)  # which trunk has not completed, so the pull request must not take it
    payload = {
        "pull_request": {
            "number": 7,
            "title": "A change",
            "head": {"ref": "change"},
            "base": {"ref": "main"},
        }
    }
    head, merge = actions.push_to_pull_request(
        KERNELS.replace("return 1", "return 2").replace("pass", KILL_THE_JOB)
    )
    pull, run = github.add_pull(head), github.add_run(head)
    actions.report(run)
    [comment] = github.comments
    assert "Pending" in comment["body"]

    assert actions.test(run, merge, payload)["verdict"] == "failure"
    assert "::error file=tests/test_kernels.py,title=NEW FAILURES::" in actions.log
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
    [page] = (actions.sandbox.folder / f"artifacts-{run['id']}").glob("page-*/compileci.html")
    assert "<h1>Do not merge</h1>" in page.read_text()
    [stored] = (found for found in github.artifacts[run["id"]] if found["name"] == page.parent.name)
    assert f"[Results page]({run['html_url']}/artifacts/{stored['id']})" in comment["body"]

    pull["head"]["sha"], merge = actions.push_to_pull_request(KERNELS + "# fixed\n")
    run = github.add_run(pull["head"]["sha"])
    assert set(actions.test(run, merge, payload).values()) == {"success"}
    actions.report(run)
    assert github.comments == [comment]
    assert "## ✅ OK to merge: 1 unrelated failure, 2 passed" in comment["body"]
    assert actions.cache_keys.read_text() == saved


def test_a_manual_run_takes_a_torch_and_one_that_does_not_exist_fails_the_check(
    actions, github, index
):
    index.add_night(2)
    run = github.add_run("main", "workflow_dispatch")
    actions.test(run, "main", {"inputs": {"torch": "2026-12-01"}})
    assert "torch 2.17.0.dev20261201+cpu" in actions.log
    assert not actions.cache_keys.exists()

    run = github.add_run("main", "workflow_dispatch")
    jobs = actions.test(run, "main", {"inputs": {"torch": "2026-12-09"}})
    assert (jobs["plan"], jobs["verdict"]) == ("failure", "failure")
    assert "no such build" in actions.log


def test_the_workflows_of_init_install_compileci_and_run_in_another_repository(
    sandbox, github, index
):
    sandbox.write("matrix.yaml", MATRIX.replace("shards: 2", "shards: 1"))
    sandbox.write("tests/test_kernels.py", "import kernels\ndef test_blur(): assert kernels.blur()")
    sandbox.write("kernels.py", KERNELS)
    assert sandbox.cli("init", "--from", ROOT).returncode == 0
    commit = sandbox.commit()
    for check in (
        [ROOT / ".nox/github/bin/actionlint"],
        [Path(sys.executable).with_name("zizmor"), "--offline", ".github"],
    ):
        subprocess.run(check, cwd=sandbox.root, check=True)
    sandbox.git("push", "--quiet", str(github.remote), "main")
    sandbox.git("remote", "add", "origin", "https://github.com/octo/lib")
    index.add_night(1)
    actions, push = Actions(sandbox, github, index), github.add_run(commit, "push")
    assert set(actions.test(push, commit, {"ref": "refs/heads/main"}).values()) == {"success"}
    actions.report(push)
    assert "recorded 1 cell" in actions.log
