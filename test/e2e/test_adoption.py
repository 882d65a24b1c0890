"""compileci, installed outside its checkout, sets up other repositories."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

import walk_through
from real import ROOT, stable_python

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "small-lib"
version = "1.0"
dependencies = ["torch", "torchvision"]
[project.optional-dependencies]
test = ["six"]
"""
CELL = "compile-inductor-dynamic"
SHIFTS = "def test_shift(): shift(torch.zeros(2, 5))"
BRANCHES = "def shift(x):\n    x = x + 1\n    return x if x.sum() else -x\n"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def installed(requirement, folder):
    uv("venv", f"--python={sys.executable}", folder)
    uv("pip", "install", f"--python={folder}", requirement)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", f"--out-dir={folder}", ROOT)
    return installed(next(folder.glob("*.whl")), folder / "env")


def small_library(sandbox):
    (sandbox.root / "matrix.yaml").unlink()
    sandbox.write("pyproject.toml", PYPROJECT)
    sandbox.write("src/small_lib/__init__.py", "def shift(x):\n    return x + 1\n")
    sandbox.write(
        "tests/test_shift.py",
        "import six, torch\nfrom small_lib import shift\n"
        "def test_shift(): assert shift(torch.zeros(2, 5)).sum() == 10\n",
    )
    sandbox.commit()


@pytest.mark.torch
@pytest.mark.feature
def test_a_change_that_breaks_compiling_in_a_small_library_is_new(python, sandbox):
    small_library(sandbox)
    done = sandbox.call(python, "-m", "compileci", "init", "--suite=starter")
    assert done.stdout.split() == ["Next:", "nox", "-s", CELL]
    [wheel] = (sandbox.root / ".github/compileci").glob("*.whl")
    assert (
        f".github/compileci/{wheel.name}"
        in (sandbox.root / ".github/workflows/report.yml").read_text()
    )
    sandbox.write("matrix.yaml", (sandbox.root / "matrix.yaml").read_text() + "retry: {times: 0}\n")
    sandbox.write("pyproject.toml", PYPROJECT.replace('"torch"', '"torch<2"'))  # it is ignored
    sandbox.commit()

    sandbox.write(
        "src/small_lib/__init__.py",
        "import torch\ndef shift(x):\n    return x + 1 + torch.compiler.is_compiling()\n",
    )
    session = ["-m", "nox", "-s", "compile-eager-dynamic", "--", "--against=main", "--workers=1"]
    assert sandbox.call(python, *session).returncode == 1
    folded = sandbox.fold()
    assert [(t["verdict"], t["cause"]) for t in folded["tests"]] == [
        ("new", "mismatch in small_lib.shift: values off grossly")
    ]
    assert folded["tests"][0]["places"] == ["src/small_lib/__init__.py:2"]
    [cell] = folded["cells"]
    assert (cell["passed"], cell["build"]["packages"]["torch"][:4]) == (2, "2.16")
    assert sandbox.git("status", "--short") == "M src/small_lib/__init__.py"


@pytest.mark.torch
def test_without_a_matrix_a_job_gets_its_summary_and_the_line_of_the_fault(sandbox):
    small_library(sandbox)
    sandbox.write("tests/test_shift.py", "from small_lib import *\nimport torch\n" + SHIFTS)
    sandbox.commit()
    sandbox.write("src/small_lib/__init__.py", BRANCHES)
    sandbox.commit()
    summary = sandbox.folder / "summary.md"
    sandbox.env["VIRTUAL_ENV"] = str(stable_python().parents[1])
    sandbox.env["GITHUB_STEP_SUMMARY"] = str(summary)
    done = sandbox.cli("run", "compile-eager-static", "--workers=1", "--against=HEAD^1", "--github")
    assert (done.returncode, "Do not merge: 1 new failure" in summary.read_text()) == (1, True)
    assert "::error file=src/small_lib/__init__.py,line=3,title=NEW FAILURES::" in done.stdout
    assert sandbox.git("status", "--short", "--ignored") == "!! reports/"


@pytest.mark.torch
def test_the_guides_print_what_they_show(python, sandbox):
    folder = sandbox.folder / "tinyimg"
    folder.mkdir()
    who = {
        f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")
    }
    path = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    activated = {"VIRTUAL_ENV": str(stable_python().parents[1])}
    for name in ("try-it", "adopt", "red-pull-request", "publish-support"):
        variables = who | {"PATH": path} | (activated if name == "try-it" else {})
        assert walk_through.follow(ROOT / f"docs/guides/{name}.md", folder, variables)


@pytest.mark.torch
@pytest.mark.nightly
def test_a_one_line_break_in_a_copy_of_torchvision_is_new(python, sandbox):
    source = next(stable_python().parents[1].glob("lib/*/site-packages/torchvision"))
    shutil.copytree(
        source, sandbox.root / "torchvision", ignore=shutil.ignore_patterns("*.so", "*.pyc")
    )
    (sandbox.root / "matrix.yaml").unlink()
    sandbox.call(python, "-m", "compileci", "init", "--suite=torchvision")
    for name in ("test/kernels/known_failures.yaml", "test/operators/test_operators.py"):
        assert (sandbox.root / name).read_bytes() == (ROOT / name).read_bytes()
    sandbox.commit()

    file = sandbox.root / "torchvision/transforms/v2/functional/_geometry.py"
    file.write_text(
        file.read_text().replace(
            "return image.flip(-1)", "return image.flip(-1 - torch.compiler.is_compiling())"
        )
    )
    test = "test/kernels/test_kernels.py::test_kernel[horizontal_flip_image-uint8]"
    cell = "compile-eager-static-stable"
    assert sandbox.run("--against=main", "--", test, cell=cell).returncode == 1
    [found] = sandbox.fold()["tests"]
    assert (found["nodeid"], found["verdict"]) == (test, "new")
    assert [place.partition(":")[0] for place in found["places"]] == [
        str(file.relative_to(sandbox.root))
    ]
    shown = sandbox.cli("graphs", test, "--cell", cell)
    assert "# File: torchvision/transforms/v2/functional/_geometry.py:" in shown.stdout


def test_from_a_git_url_the_workflows_get_that_commit_and_nothing_is_overwritten(sandbox, tmp_path):
    small_library(sandbox)
    source = type(sandbox)(tmp_path / "source")
    for name in ("ci", ".github", "test/kernels", "test/operators"):
        shutil.copytree(ROOT / name, source.root / name)
    for name in ("pyproject.toml", "README.md", "matrix.yaml"):
        shutil.copy(ROOT / name, source.root)
    url = f"git+{source.root.as_uri()}@{source.commit()}"
    python = installed(url, tmp_path / "env")

    own = {"noxfile.py": "import nox\n", ".github/workflows/report.yml": "mine\n"}
    for name, text in own.items():
        sandbox.write(name, text)
    done = sandbox.call(python, "-m", "compileci", "init")
    assert {name: (sandbox.root / name).read_text() for name in own} == own
    assert done.stdout.split() == ["Next:", "compileci", "run", CELL]
    assert (
        json.dumps(f"compileci @ {url}")
        in (sandbox.root / ".github/workflows/compile.yml").read_text()
    )
    listed = sandbox.call(python, "-m", "nox", "-f", ".github/compileci/noxfile.py", "--list")
    assert CELL in listed.stdout


@pytest.mark.torch
@pytest.mark.nightly
def test_the_fixture_works_under_plain_pytest_with_the_config_as_an_option(python, sandbox):
    sandbox.write(
        "test_it.py",
        """
        import torch
        from compileci.harness import Call
        def test_it(compile_check):
            compile_check(lambda x: x + torch.compiler.is_exporting(), [Call(torch.rand(3))])
        """,
    )
    sandbox.env["PYTHONPATH"] = str(next(python.parents[1].glob("lib/*/site-packages")))
    program = """if True:
        import pytest
        plain = ["-p", "no:xdist", "-p", "no:pytest_jsonreport"]
        names = ("compile-eager-static", "export", "exported")
        print([int(pytest.main([*plain, f"--compileci-config={name}"])) for name in names])
    """
    assert sandbox.call(stable_python(), "-c", program).stdout.endswith("[0, 1, 4]\n")
