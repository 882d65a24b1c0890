"""Run compileci with real torch. Builds are installed into the user's own compileci cache."""

import json
import os
import subprocess
import sys
from pathlib import Path

from compileci.common import cache

ROOT = Path(__file__).parents[2]


def call(*command, cwd=ROOT, python=sys.executable, **variables):
    clean = {k: v for k, v in os.environ.items() if not k.startswith("GITHUB_")}
    done = subprocess.run(
        [python, *map(str, command)],
        cwd=cwd,
        env={"COMPILECI_TORCH_INDEX": "off"} | clean | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    print(done.stdout, done.stderr)
    return done


def fold(out):
    return json.loads(call("scripts/fold_reports.py", out, "--format=json").stdout)


def python_of(version):
    """That of a build which a test has just used."""
    return next((cache.root() / "environments").glob(f"torch-{version}-*/bin/python"))
