"""Installing builds from an index on loopback."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from real import ROOT
from sandbox import CELL, MATRIX
from wheel_index import wheel


@pytest.fixture
def project(sandbox, index):
    sandbox.use_index(index)
    sandbox.tests("def test_it():\n    import torchvision")
    return sandbox


def environments(project):
    return list((project.folder / "cache" / "environments").glob("*"))


def test_sessions_that_start_at_once_share_one_environment(project, index):
    index.add_night(1)
    processes = [
        project.start("run", cell, "--workers=1") for cell in (CELL, "compile-eager-dynamic")
    ]
    errors = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], errors
    assert errors.count("installing") == len(environments(project)) == 1
    build = project.report()["compileci"]["build"]
    assert build["source"] == "nightly"
    assert build["packages"] == {
        "torch": "2.17.0.dev20261201+cpu",
        "torchvision": "0.30.0.dev20261201+cpu",
    }


def test_a_half_made_environment_is_made_again_and_old_ones_make_room(project, index):
    index.add_night(1)
    project.cli("run", CELL, "--workers=1")
    [first] = environments(project)
    (first / "ready.json").unlink()
    next(first.glob("lib/*/site-packages/torch/__init__.py")).unlink()
    assert project.cli("run", CELL, "--workers=1").returncode == 0

    index.add_night(2)
    project.env["COMPILECI_ENVIRONMENTS_GB"] = "0.000001"
    assert project.cli("run", CELL, "--workers=1").returncode == 0
    assert [path.name[:25] for path in environments(project)] == ["torch-2.17.0.dev20261202+"]


def test_a_build_whose_operators_do_not_run_is_incomplete_and_never_falls_back(project, index):
    index.add("torch", "2.17.0.dev20261201+cpu")
    broken = "raise RuntimeError('operator torchvision::nms does not exist')"
    index.add("torchvision", "0.30.0.dev20261201+cpu", code=broken)
    done = project.cli("run", CELL, "--workers=1")
    assert done.returncode == 3
    assert "FALLBACK" not in done.stderr
    assert [problem["rule"] for problem in project.fold()["problems"]] == [
        "torchvision does not fit torch"
    ]
    assert environments(project) == []


def test_another_torch_on_the_path_is_noticed(project, index):
    index.add_night(1)
    project.use_torch("2.16.0")
    project.env["PYTHONPATH"] += f":{project.site}"
    done = project.cli("run", CELL, "--workers=1")
    assert done.returncode == 3
    assert "the tests loaded torch 2.16.0" in done.stdout


@pytest.mark.feature
def test_without_the_nightly_index_stable_runs_under_its_own_name_and_says_so(project, index):
    index.add("torch", "2.16.0+cpu", channel="release")
    index.add("torchvision", "0.29.2+cpu", ["torch (>=2.14.0)"], channel="release")
    done = project.cli("run", CELL, f"{CELL}-stable")
    assert done.returncode == 0
    assert "FALLBACK" in done.stderr.splitlines()[1]
    assert "FALLBACK" in done.stdout.splitlines()[-3]
    assert [cell["name"] for cell in project.fold()["cells"]] == [f"{CELL}-stable"]
    assert project.report(cell=f"{CELL}-stable")["compileci"]["fallback"]["cell"] == CELL
    assert "it is a fallback" in project.cli("record", "reports", "--history=history").stderr

    assert project.cli("run", CELL, "--no-fallback").returncode == 3
    assert [problem["rule"] for problem in project.fold()["problems"]] == ["index unreachable"]


def test_a_wheel_keeps_the_name_of_the_cell(project):
    matrix = (project.root / "matrix.yaml").read_text()
    project.write("matrix.yaml", matrix.replace("packages: [torchvision]\n", ""))
    project.tests("def test_it(): pass")
    path = project.folder / "torch-2.17.0a0+git123-py3-none-any.whl"
    path.write_bytes(wheel("torch", "2.17.0a0+git123"))
    assert project.cli("run", CELL, "--workers=1", "--torch", path).returncode == 0
    assert project.report()["compileci"]["build"]["packages"] == {"torch": "2.17.0a0+git123"}


def test_an_existing_environment_gets_the_test_tools_beside_it(sandbox):
    sandbox.use_torch("2.16.0")
    home = sandbox.folder / "venv"
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, home], check=True)
    before = sorted(home.rglob("*"))
    sandbox.tests("def test_it(): pass")
    assert sandbox.cli("run", CELL, "--python", home).returncode == 0
    assert sorted(home.rglob("*")) == before

    sandbox.env["PYTHONPATH"] = ""
    done = sandbox.cli("run", CELL, "--python", home)
    assert (done.returncode, "has no torch installed" in done.stderr) == (2, True)


def test_an_environment_has_the_test_tools_and_the_setuptools_that_inductor_imports(sandbox, index):
    index.add_night(1)
    sandbox.env["COMPILECI_TORCH_INDEX"] = index.url
    sandbox.tests("def test_it(): import setuptools")
    assert sandbox.cli("run", CELL).returncode == 0


def test_under_nox_an_unreachable_index_prints_nothing_of_urllib3(project, index):
    index.failures = [503] * 9
    project.write(
        "noxfile.py",
        "import pathlib\nfrom compileci import sessions\n"
        "sessions.register(pathlib.Path('matrix.yaml'))",
    )
    command = [sys.executable, "-m", "nox", "-s", CELL, "--", "--no-fallback"]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True, check=False
    )
    assert "cannot be reached" in done.stdout
    assert [line.split()[2] for line in done.stderr.splitlines() if line.startswith("nox >")] == [
        "Running",
        "Session",
    ]


def test_a_package_that_only_the_default_index_has_is_installed_beside_the_nightly(project, index):
    index.add_night(1)
    index.add("torch_scatter", "1.0", ["torch"], channel="default", code="pass")
    index.links["/simple/torch-scatter/"] = index.links["/simple/torch_scatter/"]
    project.env["UV_INDEX"] = index.default_url
    project.write("matrix.yaml", MATRIX.replace("[torchvision]", "[torchvision, torch-scatter]"))
    done = project.cli("run", CELL, "--workers=1")
    assert (done.returncode, "FALLBACK" in done.stderr) == (0, False)
    assert project.report()["compileci"]["build"]["packages"]["torch-scatter"] == "1.0"


@pytest.mark.parametrize("selection", [[], ["-t", "pull_request"]])
def test_nox_lists_the_cells_and_runs_none_of_them_unasked(sandbox, selection):
    command = [sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "--list", "--json"]
    listed = json.loads(sandbox.call(*command, *selection).stdout)
    cells = ["compile-eager-dynamic-fullgraph", "compile-inductor-dynamic"]
    assert sorted(found["session"] for found in listed) == (
        cells if selection else ["lint", "tests"]
    )
    assert all(found["description"] for found in listed)


def test_a_shard_on_another_platform_takes_its_own_wheels_of_the_plans_versions(index, sandbox):
    sandbox.use_index(index)
    index.add_night(1)
    sandbox.tests("def test_it(): pass")
    sandbox.commit()
    assert sandbox.cli("plan", "--on=push", "--out=plan.json").returncode == 0
    plan = sandbox.root / "plan.json"
    plan.write_text(plan.read_text().replace("py3-none-any", "py3-none-linux_s390x"))
    assert "s390x" in plan.read_text()
    index.add_night(2)
    assert sandbox.cli("run", CELL, "--plan=plan.json").returncode == 0
    assert "dev20261201" in sandbox.report()["compileci"]["build"]["packages"]["torch"]
