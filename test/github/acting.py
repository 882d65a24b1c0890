"""Runs workflow files in act, against the stand-in. It adds what act lacks of GitHub."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from stand_in import TOKEN

ROOT = Path(__file__).parents[2]
STAND_INS = Path(__file__).parent / "actions"


class Actions:
    def __init__(self, sandbox, github, index):
        self.sandbox, self.github, self.index = sandbox, github, index
        self.cache_keys = sandbox.folder / "cache-keys"

    def workflow(self, name):
        return yaml.safe_load((self.sandbox.root / ".github/workflows" / name).read_text())

    def act(self, workflow, event, payload, commit, artifacts, *options, **variables):
        """`variables` are for the jobs' environment. Returns each job's conclusion."""
        folder = self.sandbox.folder
        (folder / "event.json").write_text(json.dumps(payload))
        parsed = self.workflow(workflow)  # YAML reads a bare `on` as true
        assert event in (parsed.get(True) or parsed["on"]), "GitHub would not start it"
        text = (ROOT / ".github/workflows/compile.yml").read_text()
        pins = set(re.findall(r"uses: actions/([\w-]+)[\w/]*@(\w{40})", text))
        env = self.github.environment() | {
            "COMPILECI_TORCH_INDEX": self.index.url,
            "COMPILECI_CACHE_DIR": folder / "cache",
            "STAND_IN_REMOTE": self.github.remote.as_uri(),
            "STAND_IN_READER": TOKEN,
            "STAND_IN_COMMIT": commit,
            "STAND_IN_PYTHON": sys.executable,
            "STAND_IN_ARTIFACTS": artifacts,
            "STAND_IN_CACHE_KEYS": self.cache_keys,
            **variables,
        }
        server = env["GITHUB_SERVER_URL"]
        del env["GITHUB_TOKEN"]  # the workflows must hand it to the steps that need it
        command = [
            *(ROOT / ".nox/github/bin/act", event),
            *("--json", "--no-cache-server", "--no-skip-checkout"),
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
        return _conclusions(records)

    def test(self, run, commit, payload, *options):
        """Runs compile.yml, and hands its jobs and artifacts to the stand-in."""
        artifacts = self.artifacts_of(run)
        artifacts.mkdir()
        caller = "nightly / " if run["event"] == "schedule" else ""
        workflow = "nightly.yml" if caller else "compile.yml"
        jobs = self.act(workflow, run["event"], payload, commit, artifacts, *options)
        for artifact in sorted(artifacts.glob("[!.]*")):
            paths = (path for path in artifact.rglob("*") if path.is_file())
            self.github.upload(
                run, artifact.name, {str(p.relative_to(artifact)): p.read_bytes() for p in paths}
            )
        self.github.finish(run, {caller + name: each for name, each in jobs.items()})
        return jobs

    def artifacts_of(self, run):
        return self.sandbox.folder / f"artifacts-{run['id']}"

    def report(self, run):
        jobs = self.act("report.yml", "workflow_run", self.github.event(run), "main", "")
        assert list(jobs.values()).count("success") == 1
        assert "failure" not in jobs.values()

    def make_callable(self, commit):
        """act lacks concurrency groups and `job.workflow_sha`, so variables stand for them."""
        workflow = self.workflow("compile.yml")
        workflow["on"] = workflow.pop(True)
        workflow["env"] = {"STAND_IN_GROUP": workflow["concurrency"]["group"]}
        workflow["env"]["STAND_IN_JOB"] = json.dumps({"workflow_sha": commit})
        text = yaml.safe_dump(json.loads(json.dumps(workflow)), width=1000).replace(
            "toJSON(job)", "env.STAND_IN_JOB"
        )
        self.sandbox.write(".github/workflows/compile.yml", text)


def _conclusions(records):
    """act gives all jobs of a matrix one result, so each job's own is read from its steps."""
    jobs = {}
    for record in records:
        if "stepResult" in record:
            name = record["matrix"].get("name", record["jobID"])
            failed = record["stepResult"] == "failure" or jobs.get(name) == "failure"
            jobs[name] = "failure" if failed else "success"
        elif "Skipping unsupported platform" in record["msg"] or "runs-on" in record["msg"]:
            jobs[record["jobID"]] = "failure"  # an empty matrix, which GitHub refuses
    return jobs
