"""Run the harness's own tests under plain pytest, in the environment of each torch that they need.

Usage: python scripts/test_harness.py [PYTEST_ARGS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from compileci.builds import environments, staging
from compileci.builds.resolve import BuildRequest, resolve
from compileci.matrix import load

ROOT = Path(__file__).resolve().parents[1]
#: By label of matrix.yaml, the tests that run on it. Newer releases have no TorchScript.
SELECTIONS = {"stable": "not torchscript", "oldest": "torchscript"}
NOTHING_SELECTED = 5


def run_on(label: str, arguments: list[str]) -> int:
    matrix = load.load(ROOT / "matrix.yaml").file
    companions = tuple(dict.fromkeys(matrix.packages).items())
    build = resolve(BuildRequest(matrix.torch[label], companions, environments.THIS_PYTHON, "cpu"))
    with environments.open_managed(build) as environment, tempfile.TemporaryDirectory() as scratch:
        pytest = [str(environment.python), "-m", "pytest", "-p", "compileci.harness.plugin"]
        return subprocess.call(
            [*pytest, "-m", SELECTIONS[label], *arguments],
            cwd=ROOT / "test" / "harness",
            env=os.environ | {"PYTHONPATH": str(staging.stage(Path(scratch)))},
        )


def main() -> int:
    codes = {run_on(label, sys.argv[1:]) for label in SELECTIONS} - {NOTHING_SELECTED}
    return 0 if codes == {0} else 1


if __name__ == "__main__":
    sys.exit(main())
