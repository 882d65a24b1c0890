"""A small project in a temporary folder, and real `compileci` processes that run in it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time

import psutil

from wheel_index import STUBS, metadata

CELL = "compile-eager-static"
MATRIX = """\
torch:
  nightly: {channel: nightly, fallback: stable}
  stable: 2.16.0
packages: [torchvision]
devices:
  cpu:
  cuda: {variant: cu130}
configs:
  - {backend: [eager, inductor], shapes: [static, dynamic]}
events:
  pull_request: [compile-eager-static, compile-eager-dynamic]
  push: [compile-eager-static]
suite: tests
"""


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "project"
        self.site = folder / "site"
        ours = ("GITHUB_", "COMPILECI_", "PYTEST_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {
            "COMPILECI_CACHE_DIR": str(folder / "cache"),
            "COMPILECI_TORCH_INDEX": "off",
            "PYTHONPATH": str(self.site),
            "SANDBOX": str(folder),
        }
        self.write("matrix.yaml", MATRIX)
        self.write(".gitignore", "reports/\nhistory/\nplan.json\n__pycache__/\n")
        self.use_torch("2.16.0")

    def use_torch(self, version):
        shutil.rmtree(self.site, ignore_errors=True)
        shutil.copytree(STUBS / "torch", self.site / "torch")
        info = self.site / f"torch-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(metadata("torch", version))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def tests(self, text):
        imports = "import ctypes, os, pathlib, signal, subprocess, sys, time, pytest\n"
        marks = "MARKS = pathlib.Path(os.environ['SANDBOX'])\n"
        self.write("tests/test_it.py", imports + marks + textwrap.dedent(text))

    def configure(self, text):
        self.write("matrix.yaml", MATRIX + textwrap.dedent(text))

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *who, *arguments], cwd=self.root, text=True).strip()

    def commit(self):
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "compileci", *map(str, arguments)],
            cwd=self.root,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def cli(self, *arguments):
        process = self.start(*arguments)
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.kill()
        print(out, err)  # shown if the test fails
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def run_arguments(self, *arguments, cell=CELL, workers=1):
        return ["run", cell, "--python", sys.executable, f"--workers={workers}", *arguments]

    def run(self, *arguments, **options):
        return self.cli(*self.run_arguments(*arguments, **options))

    def report(self, name="shard-1-of-1", cell=CELL):
        return json.loads((self.root / "reports" / cell / f"{name}.json").read_text())

    def outcomes(self, *where):
        return {short(test): test["outcome"] for test in self.report(*where)["tests"]}

    def fold(self, *arguments):
        return json.loads(self.cli("report", "reports", "--format=json", *arguments).stdout)

    def verdicts(self, *arguments):
        return {short(test): test["verdict"] for test in self.fold(*arguments)["tests"]}

    def causes(self):
        return {short(test): test["cause"] for test in self.fold()["tests"]}

    def wait_for(self, mark):
        assert eventually((self.folder / mark).exists, 120), f"{mark} never appeared"

    def processes(self):
        """Those that came from this sandbox and still run."""
        everyone = psutil.process_iter(["environ", "cwd", "cmdline"])
        return [
            process.info["cmdline"]
            for process in everyone
            if (process.info["environ"] or {}).get("SANDBOX") == str(self.folder)
            or (process.info["cwd"] or "").startswith(str(self.root))
        ]


def short(test):
    return test["nodeid"].partition("::")[2]


def eventually(condition, seconds=15):
    until = time.monotonic() + seconds
    while not condition() and time.monotonic() < until:
        time.sleep(0.05)
    return condition()
