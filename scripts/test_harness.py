"""Run the harness's own tests under plain pytest, in the environment of each torch that they need.

Usage: python scripts/test_harness.py [PYTEST_ARGS]
"""

import os
import subprocess
import sys
from pathlib import Path

import other_python

from compileci.builds import environments
from compileci.builds.resolve import BuildRequest, resolve
from compileci.matrix import load
from compileci.running import machine
from compileci.running.workspace import open_workspace

ROOT = Path(__file__).resolve().parents[1]
#: By label of matrix.yaml, its Python and the tests that run on it. Newer releases have no
#: TorchScript. These are the two builds that test/e2e uses.
SELECTIONS = {
    "stable": (environments.THIS_PYTHON, "not torchscript"),
    "oldest": (other_python.VERSION, "torchscript"),
}
NOTHING_SELECTED = 5


def run_on(label: str, arguments: list[str]) -> int:
    """Run one label's tests with the variables and the compile cache that a cell would have."""
    python, markers = SELECTIONS[label]
    matrix = load.load(ROOT / "matrix.yaml").file
    companions = tuple(dict.fromkeys(matrix.packages).items())
    build = resolve(BuildRequest(matrix.torch[label], companions, python, "cpu"))
    with (
        environments.open_managed(build) as environment,
        open_workspace(environment, machine.describe_compiler(dict(os.environ))) as space,
    ):
        pytest = [str(environment.python), "-m", "pytest", "-p", "compileci.harness.plugin"]
        return subprocess.call(
            [*pytest, "-m", markers, *arguments],
            cwd=ROOT / "test" / "harness",
            env=space.make_env({}),
        )


def main() -> int:
    os.environ["PATH"] = other_python.search_path()
    codes = {run_on(label, sys.argv[1:]) for label in SELECTIONS} - {NOTHING_SELECTED}
    return 0 if codes == {0} else 1


if __name__ == "__main__":
    sys.exit(main())
