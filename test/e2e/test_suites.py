"""Several suites in one cell, and the project installed over the environment. torch is a stub."""

import pytest

from sandbox import CELL, MATRIX

SUITES = """
suites:
  one: {path: one, env: {SIDE: "one on {device}"}}
  two:
    path: two
    env: {SIDE: two}
    args: --deselect two/test_b.py::test_left_out
    skip: {shapes: dynamic}
event_args: {schedule: -k test_1}
"""
BACKEND = """
import pathlib, zipfile
import torch  # only the cell's environment has it

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    here = pathlib.Path(__file__).parent
    files = {
        "lib.pth": str(here / "code"),
        "built.py": f"AGAINST = {torch.__version__!r}\\nSOURCE = {(here / 'ext.c').read_text()!r}",
        "lib-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n"
        "Requires-Dist: torch==1.0\\n",
        "lib-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
        "lib-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(f"{wheel_directory}/lib-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "lib-1-py3-none-any.whl"
"""


def two_suites(sandbox):
    sandbox.write("matrix.yaml", MATRIX.replace("suite: tests\n", SUITES))
    tests = "import os\ndef test_1(): assert os.environ['SIDE'] == {0!r}\ndef test_2(): pass\n"
    sandbox.write("one/test_a.py", tests.format("one on cpu"))
    sandbox.write("two/test_b.py", tests.format("two") + "def test_left_out(): assert False\n")


def ran(sandbox, *where):
    return sorted(test["nodeid"] for test in sandbox.report(*where)["tests"])


@pytest.mark.feature
def test_each_suite_has_its_own_settings_and_the_shards_cover_all_of_them(sandbox):
    two_suites(sandbox)
    for shard in ("1/2", "2/2"):
        assert sandbox.run("--shard", shard).returncode == 0
    assert sorted(ran(sandbox, "shard-1-of-2") + ran(sandbox, "shard-2-of-2")) == [
        f"{file}::test_{number}" for file in ("one/test_a.py", "two/test_b.py") for number in (1, 2)
    ]
    assert sandbox.fold()["conclusion"] == "success"


def test_the_matrix_says_which_cell_runs_a_suite_and_what_an_event_selects(sandbox, index):
    two_suites(sandbox)
    cell = "compile-eager-dynamic"
    assert sandbox.run("--", "two/test_b.py", cell=cell).returncode == 2
    index.add_night(1)
    sandbox.env["COMPILECI_TORCH_INDEX"] = index.url
    sandbox.cli("plan", cell, "--on=schedule", "--out=plan.json")
    assert sandbox.run("--plan=plan.json", cell=cell).returncode == 0
    assert ran(sandbox, "shard-1-of-1", cell) == ["one/test_a.py::test_1"]


def test_a_later_suite_is_retried_asked_of_the_base_and_accepted_into_its_own_file(sandbox):
    two_suites(sandbox)
    sandbox.commit()
    sandbox.write(
        "matrix.yaml", MATRIX.replace("suite: tests\n", SUITES.replace("SIDE: two", "SIDE: 2"))
    )
    assert sandbox.run("--against=main").returncode == 1
    [failure] = sandbox.fold()["tests"]
    assert (failure["nodeid"], failure["verdict"]) == ("two/test_b.py::test_1", "new")
    assert len(sandbox.report()["compileci"]["attempts"][failure["nodeid"]]) == 3
    sandbox.cli("accept")
    assert [path.parent.name for path in sandbox.root.rglob("known_failures.yaml")] == ["two"]


def test_the_project_is_built_for_every_run_and_for_the_base_and_torch_stays(sandbox, index):
    index.add_night(1)
    sandbox.env["COMPILECI_TORCH_INDEX"] = index.url
    sandbox.configure("project: {build_isolation: false, requirements: six}\nretry: {times: 0}")
    sandbox.write(
        "pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    )
    sandbox.write("backend.py", BACKEND)
    sandbox.write("code/lib.py", "")
    sandbox.write("ext.c", "good")
    sandbox.tests(
        """
        def test_it():
            import built, lib, six, torch
            assert torch.__version__ == built.AGAINST == "2.17.0.dev20261201+cpu"
            assert built.SOURCE == "good"
        """
    )
    sandbox.commit()
    assert sandbox.cli("run", CELL, "--workers=1").returncode == 0
    sandbox.write("ext.c", "bad")
    assert sandbox.cli("run", CELL, "--workers=1", "--against=main").returncode == 1
    assert sandbox.verdicts() == {"test_it": "new"}
    shared = sandbox.folder.glob("cache/environments/*/lib/*/site-packages/*")
    assert {"six.py", "built.py", "lib.pth"}.isdisjoint(path.name for path in shared)


def test_a_project_that_does_not_install_is_incomplete_unless_it_is_there_already(sandbox):
    sandbox.configure("project: .")
    sandbox.tests("def test_it(): pass")
    done = sandbox.run()
    assert (done.returncode, "has no pyproject.toml" in done.stdout) == (3, True)
    assert sandbox.run("--no-install").returncode == 0


def test_setuptools_does_not_take_the_reports_for_a_second_package(sandbox):
    sandbox.configure("project: .")
    sandbox.write("pyproject.toml", '[project]\nname = "lib"\nversion = "1"')
    sandbox.write("lib/__init__.py", "")
    sandbox.tests("def test_it(): from importlib import metadata; assert metadata.version('lib')")
    assert sandbox.run().returncode == 0
