"""A small project in a temporary folder, in which commands run with a stub for torch."""

import functools
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time

import psutil

import in_process
from compileci.builds.uv import uv_with_offline_retry
from compileci.protocol import tools
from wheel_index import STUBS, metadata

#: Whether every command gets a process of its own, as it does for users. That is slower.
SHARES_NOTHING = bool(os.environ.get("SHARE_NOTHING"))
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


@functools.cache
def stub_python():
    """Return an interpreter that has the stub for torch, and only the plugins that tests need."""
    home = in_process.shared_folder() / "stub"
    python, failure = home / "bin" / "python", "the stub's environment could not be made"
    pinned = [f"{name}=={version}" for name, version in tools.PINNED.items()]
    reruns = f"pytest-rerunfailures=={importlib.metadata.version('pytest-rerunfailures')}"
    uv_with_offline_retry("venv", f"--python={sys.executable}", home, failure=failure)
    uv_with_offline_retry("pip", "install", f"--python={python}", *pinned, reruns, failure=failure)
    # Apart from the tools, so that `use_index` can lend them without it.
    _install_stub(home / "lib" / "site-packages", "2.16.0")
    (_site_of(python) / "stub.pth").write_text(str(home / "lib" / "site-packages"))
    # compileci writes no bytecode into an existing environment, so a first run of pytest must.
    (home / "test_first.py").write_text("import torch\ndef test_fails(): assert not torch")
    first_run = [python, "-m", "pytest", "-n1", "-p", "compileci.harness.plugin"]
    env = {"PYTHONPATH": str(in_process.staged_harness())}
    subprocess.run(first_run, cwd=home, env=env, capture_output=True, check=False)
    return python


def _site_of(python):
    return next(python.parents[1].glob("lib/python*/site-packages"))


def _install_stub(site, version):
    shutil.copytree(STUBS / "torch", site / "torch")
    info = site / f"torch-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(metadata("torch", version))


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "project"
        #: On the import path of every process.
        self.site = folder / "site"
        self.site.mkdir(parents=True)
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

    def use_torch(self, version):
        """Give this sandbox a stub of its own, in `site`."""
        shutil.rmtree(self.site)
        _install_stub(self.site, version)

    def use_index(self, index):
        """Install builds from this index, and lend them the test tools.

        Compiling the tools' bytecode would take each new environment two seconds.
        """
        left_out = self.folder / "overrides.txt"
        names = [*tools.PINNED, "setuptools"]
        left_out.write_text("".join(f"{name}; sys_platform == 'never'\n" for name in names))
        self.env["COMPILECI_TORCH_INDEX"] = index.url
        self.env["UV_OVERRIDE"] = str(left_out)
        self.env["PYTHONPATH"] = str(_site_of(stub_python()))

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

    def call(self, *command, **variables):
        """Run any program in the project."""
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.root,
            env=self.env | variables,
            capture_output=True,
            text=True,
            timeout=1200,
            check=False,
        )
        print(done.stdout, done.stderr)  # shown if the test fails
        return done

    def cli(self, *arguments):
        """Run a command, in this process unless `site` has another compileci."""
        if SHARES_NOTHING or (self.site / "compileci").exists():
            return self.cli_in_new_process(*arguments)
        done = in_process.run_command(list(map(str, arguments)), self.root, self.env)
        print(done.stdout, done.stderr)
        return done

    def cli_in_new_process(self, *arguments):
        """Run a command that must share nothing with earlier ones."""
        return self.call(sys.executable, "-m", "compileci", *arguments)

    def run_arguments(self, *arguments, cell=CELL, workers=1):
        return ["run", cell, "--python", str(stub_python()), f"--workers={workers}", *arguments]

    def run(self, *arguments, **options):
        return self.cli(*self.run_arguments(*arguments, **options))

    def report(self, name="shard-1-of-1", cell=CELL):
        return json.loads((self.root / "reports" / cell / f"{name}.json").read_text())

    def outcomes(self, *where):
        return {short(test): test["outcome"] for test in self.report(*where)["tests"]}

    def fold(self, *arguments, out="reports"):
        return json.loads(self.cli("report", out, "--format=json", *arguments).stdout)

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
