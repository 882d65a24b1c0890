"""What `compileci init` makes of a repository."""

import os
import shutil
import subprocess

import pytest
from packaging.requirements import Requirement

import wheel_index
from compileci.adoption import scaffold, torch_version
from compileci.builds import default_index
from compileci.common.errors import SetupError
from compileci.matrix import load

URL = "git+https://user:secret@example.invalid/compileci@v1"


@pytest.fixture
def init(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(torch_version, "THIS_PYTHON", "3.11")

    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        code, _, err = cli("init", tmp_path, "--from", URL, *arguments)
        run.said = err
        return load.load(tmp_path / "matrix.yaml").file if code == 0 else (code, err)

    return run


@pytest.mark.parametrize(("tests", "has_a_limit"), [(20, False), (400, True)])
def test_only_a_large_suite_gets_a_time_limit(init, tests, has_a_limit):
    source = "".join(f"def test_{number}(): pass\n" for number in range(tests))
    matrix = init({"lib/__init__.py": "", "tests/test_it.py": source}, "--package=lib")
    assert ("pull_request" in matrix.minutes, matrix.affected) == (has_a_limit, not has_a_limit)


def test_it_adds_the_plugins_of_addopts_and_says_what_it_could_not_read(init):
    setup = "from setuptools import setup\nsetup(name='lib', install_requires=read())"
    files = {"setup.py": setup, "lib/__init__.py": "", "tests/test_it.py": "def test_it(): pass"}
    matrix = init(files | {"pytest.ini": "[pytest]\naddopts = --timeout=30 --doctest-modules"})
    assert matrix.named_suites["existing"].requirements == ["pytest-timeout"]
    assert "any bound on torch there was not seen" in init.said


def test_it_reads_the_package_its_tests_and_their_requirements_from_pyproject(init, tmp_path):
    pyproject = """
        [build-system]
        requires = ["setuptools", "torch>=2"]
        [project]
        name = "My-Lib"
        requires-python = ">=3.14"
        dependencies = ["torchaudio"]
        optional-dependencies = {dev = []}
        [dependency-groups]
        test = []
        [tool.pytest.ini_options]
        testpaths = ["checks"]
    """
    names = ("src/my_lib/__init__.py", "src/other/__init__.py", "checks/test_a.py")
    matrix = init({"pyproject.toml": pyproject, **dict.fromkeys(names, "")})
    assert (matrix.python, matrix.packages) == ("3.14", ["torchaudio"])
    assert matrix.project.model_dump(exclude_defaults=True) == {
        "groups": ["test"],
        "requirements": ["setuptools"],
        "build_isolation": False,
    }
    assert (matrix.suites["existing"].path, matrix.suites["existing"].compile) == (
        "checks",
        ["my_lib.*"],
    )
    workflow = (tmp_path / ".github/workflows/compile.yml").read_text()
    assert '"compileci @ git+https://example.invalid/compileci@v1"' in workflow
    assert "scripts/" not in workflow


@pytest.mark.parametrize("suite", ["starter", "torchvision"])
def test_it_does_not_turn_the_nightly_hunt_on(cli, tmp_path, suite):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "__init__.py").touch()
    assert cli("init", tmp_path, "--suite", suite, "--from", "https://a.invalid/b.whl")[0] == 0
    assert not load.load(tmp_path / "matrix.yaml").hunt_cells


def test_without_tests_the_starter_must_reach_the_library(init):
    matrix = init({"src/lib/__init__.py": "", "requirements.txt": "six"})
    [suite] = matrix.suites.values()
    assert matrix.project is None
    assert (suite.compile, suite.env, suite.requirements) == (
        ["lib.*"],
        {"PYTHONPATH": "src"},
        ["requirements.txt"],
    )


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"a.py": "", "b.py": ""}, "(a, b) is the library; pass --package"),
        ({"pyproject.toml": "[", "a.py": ""}, "cannot be read"),
    ],
)
def test_when_it_cannot_tell_it_says_so_and_writes_nothing(init, tmp_path, files, says):
    code, message = init(files)
    assert (code, says in message) == (2, True)
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


def test_a_shipped_workflow_that_it_cannot_adapt_is_an_error(init, tmp_path_factory, monkeypatch):
    shipped = tmp_path_factory.mktemp("shipped")
    shutil.copytree(scaffold.SHIPPED / ".github", shipped / ".github")
    shutil.copy(scaffold.SHIPPED / "matrix.yaml", shipped)
    workflow = shipped / ".github/workflows/report.yml"
    workflow.write_text(workflow.read_text().replace('"3.11"', '"3.12"'))
    monkeypatch.setattr(scaffold, "SHIPPED", shipped)
    code, message = init({"lib.py": ""})
    assert (code, "report.yml lacks '{python-version" in message) == (3, True)


A_TEST = "def test_a(): pass"
LIBRARY = {"lib/__init__.py": "", "tests/test_a.py": "import six"}
POETRY = """
[build-system]
requires = ["poetry-core"]
[tool.poetry]
name = "lib"
[tool.poetry.dependencies]
python = "^3.12"
torchvision = "*"
[tool.poetry.group.test.dependencies]
six = "^1.16"
helper = {path = "helper", develop = true}
rich = {version = "~13.1", extras = ["jupyter"]}
"""
SETUP_CFG = "[options]\npython_requires = >=3.13\n[options.extras_require]\ntesting =\n  six"
SETUP_PY = "import torch\nextras = {'tests': read(), 'docs': []}\nsetup(extras_require=extras)"


@pytest.mark.parametrize(
    ("files", "project", "requirements", "python"),
    [
        (
            {"pyproject.toml": POETRY},
            {},
            ["six<2.0,>=1.16", "helper @ ./helper", "rich[jupyter]<13.2,>=13.1"],
            "3.12",
        ),
        ({"setup.cfg": SETUP_CFG, "setup.py": ""}, {"extras": ["testing"]}, [], "3.13"),
        ({"setup.cfg": SETUP_CFG}, None, ["six"], "3.13"),
        ({"setup.py": SETUP_PY}, {"extras": ["tests"], "build_isolation": False}, [], None),
        (
            {"pyproject.toml": "[dependency-groups]\na = ['six']\ndev = [{include-group = 'a'}]"},
            None,
            ["six"],
            None,
        ),
        (
            {
                "requirements/base.txt": "",
                "requirements/test.txt": "six",
                "requirements-dev.txt": "",
            },
            None,
            ["requirements/base.txt", "requirements/test.txt"],
            None,
        ),
        (
            {"requirements-test.txt": "pytest==5.4\npytest-cov==2.0\nsix<2"},
            None,
            ["pytest", "pytest-cov", "six<2"],
            None,
        ),
        (
            {"pyproject.toml": "[project]\ndependencies = ['six']", "data/a": ""},
            None,
            ["six"],
            None,
        ),
        (
            {"setup.py": "x = {}\nx['test'] = f()\nsetup(extras_require=x)"},
            {"extras": ["test"]},
            [],
            None,
        ),
        (
            {"tox.ini": "[testenv]\ndeps =\n  py39: old\n  -r{toxinidir}/a.txt", "a.txt": "six"},
            None,
            ["six"],
            None,
        ),
        ({"pyproject.toml": "[tool.tox.env_run_base]\ndeps = ['six']"}, None, ["six"], None),
        (
            {"pyproject.toml": "[tool.hatch.envs.default]\ndependencies = ['six', 'ruff']"},
            None,
            ["six"],
            None,
        ),
    ],
    ids=[
        "poetry",
        "setup.cfg",
        "setup.cfg alone",
        "setup.py",
        "groups",
        "files",
        "old pytest",
        "flat",
        "computed extra",
        "tox.ini",
        "tox",
        "hatch",
    ],
)
def test_it_reads_each_kind_of_packaging(init, files, project, requirements, python):
    matrix = init(LIBRARY | files)
    assert (matrix.project and matrix.project.model_dump(exclude_defaults=True)) == project
    assert matrix.suites["existing"].requirements == requirements
    assert python in (None, matrix.python)
    assert matrix.packages == (["torchvision"] if files.get("pyproject.toml") == POETRY else [])


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        ({"src/lib/__init__.py": "", "src/lib/tests/test_a.py": A_TEST}, ["src/lib/tests"]),
        ({"lib/__init__.py": "", "lib/a/test_a.py": A_TEST, "lib/b/b_test.py": A_TEST}, ["lib"]),
        (LIBRARY | {"lib/data/test_time_flips.py": "class TestTimeFlips: ..."}, ["tests"]),
        ({"lib.py": "", "test_lib.py": "", ".venv/test_x.py": ""}, ["."]),
        (
            LIBRARY
            | dict.fromkeys(["more/check_a.py", "more/in/check_b.py", "tests/check_c.py"], "")
            | {"tox.ini": "[pytest]\ntestpaths = tests mo* more/in lib\npython_files = check_*.py"},
            ["tests", "more"],
        ),
    ],
)
def test_it_finds_the_tests_wherever_they_are(init, files, paths):
    assert [suite.path for suite in init(files).suites.values()] == paths


def test_examples_are_written_only_if_asked_for(init, tmp_path):
    assert list(init(LIBRARY).suites) == ["existing"]
    assert not (tmp_path / "compile-tests").exists()
    (tmp_path / "matrix.yaml").unlink()
    assert init({}, "--suite=starter").suites["written"].path == "compile-tests"
    assert (tmp_path / "compile-tests/test_starter.py").exists()


IMPORTS = {
    "lib/__init__.py": "",
    "lib/io.py": "from . import _images\ntry:\n    import h5py\nexcept ImportError: pass",
    "lib/_images.py": "import PIL.Image",
    "lib/unused.py": "import jax",
    "conftest.py": "import yaml",
    "tests/helpers.py": "import os, torch, scipy",
    "tests/test_a.py": "import helpers\nfrom lib import io",
    "tests/test_optional.py": "pytest.importorskip('onnx')\nimport onnx",
    "requirements-dev.txt": "ruff\nPillow<12\nh5py\njax\nonnx\npyyaml\nscipy\npytest-cov",
}


@pytest.mark.parametrize(
    ("files", "requirements", "says"),
    [
        ({}, ["pytest-cov", "Pillow<12", "pyyaml", "scipy"], ""),
        ({"requirements-min.txt": "scipy<2"}, ["requirements-min.txt", "Pillow<12", "pyyaml"], ""),
        (
            {
                "tests/requirements.txt": "scipy\npyyaml\nsix",
                "test-requirements.txt": "scipy\npyyaml",
            },
            ["test-requirements.txt", "Pillow<12"],
            "",
        ),
        ({"tests/test_b.py": "import odd"}, ["requirements-dev.txt"], ""),
        (
            {"requirements-dev.txt": "", "tox.ini": "[testenv]\ndeps = scipy"},
            ["scipy"],
            "import PIL, yaml, which",
        ),
        (
            {"conftest.py": "", "tests/test_a.py": "", "requirements-dev.txt": "ruff"},
            [],
            "No requirements were found",
        ),
    ],
)
def test_it_takes_the_least_that_the_tests_import(init, files, requirements, says):
    assert init(IMPORTS | files).suites["existing"].requirements == requirements
    assert says in init.said


LOCK = """
[[package]]
name = "torch"
version = "2.2.0"
source = {registry = "https://a.invalid"}
resolution-markers = ["python_full_version < '3.11'"]
[[package]]
name = "torch"
version = "2.9.1+cpu"
source = {registry = "https://a.invalid"}
resolution-markers = ["python_full_version >= '3.11'"]
"""


@pytest.mark.parametrize(
    ("files", "torch", "says"),
    [
        ({"requirements.txt": "torch>=2"}, {"nightly": None, "stable": "2.16.0"}, ""),
        ({"requirements.txt": "torch<2.17"}, {"stable": "2.16.0"}, "The nightly is left out"),
        ({"requirements.txt": "-r a.txt", "a.txt": "torch<2.7"}, {"stable": "2.6.0"}, "torch<2.7"),
        (
            {"requirements.txt": "torch<2.7; os_name == 'nt'"},
            {"nightly": None, "stable": "2.16.0"},
            "",
        ),
        ({"uv.lock": LOCK}, {"nightly": None, "stable": "2.9.1"}, "uv.lock has torch 2.9.1"),
        (
            {
                "pyproject.toml": "[project]\nrequires-python = '<3.11'",
                "requirements.txt": "torch<2.7",
            },
            {"stable": "2.6.0"},
            "no wheel for Python 3.10",
        ),
        ({"requirements.txt": "torch<1"}, {"stable": "2.16.0"}, "which goes beyond that"),
    ],
)
def test_it_keeps_to_the_projects_own_torch(init, monkeypatch, files, torch, says):
    def newest_release(torch, _python):
        for version in Requirement(torch).specifier.filter(["2.16.0", "2.9.1", "2.6.0", "2.2.0"]):
            return version
        raise SetupError("no build")

    monkeypatch.setattr(default_index, "newest_release", newest_release)
    assert {label: spec.version for label, spec in init(LIBRARY | files).torch.items()} == torch
    assert says in init.said


def test_it_never_writes_a_python_for_which_torch_has_no_wheel(init, monkeypatch):
    monkeypatch.setattr(torch_version, "THIS_PYTHON", "3.10")
    pyproject = "[project]\nname = 'lib'\nrequires-python = '%s'"
    code, message = init(LIBRARY | {"pyproject.toml": pyproject % "<3.10"})
    assert (code, "works only on 3.10" in message) == (2, True)
    assert init({"pyproject.toml": pyproject % ">=3.9"}).python == "3.11"


def test_files_with_our_names_that_are_not_ours_get_ours_beside_them(init, tmp_path):
    own = {
        "noxfile.py": "import nox  # compileci comes later",
        ".github/workflows/compile.yml": "name: C++",
        ".github/workflows/report.yml": "name: coverage",
        ".gitmodules": "",
    }
    init(LIBRARY | own)
    assert {name: (tmp_path / name).read_text() for name in own} == own
    workflows = tmp_path / ".github/workflows"
    assert (tmp_path / ".github/compileci/noxfile.py").exists()
    assert "workflows/compileci.yml" in (workflows / "nightly.yml").read_text()
    assert "submodules: recursive" in (workflows / "compileci.yml").read_text()
    assert (workflows / "compileci-report.yml").read_text().count("--workflow=compileci.yml") == 2
    init({})
    assert "wrote" not in init.said


def test_a_matrix_of_another_tool_is_an_error(init, tmp_path):
    code, message = init(LIBRARY | {"matrix.yaml": "os: [linux]"})
    assert (code, "fix or rename it" in message) == (2, True)
    assert not (tmp_path / ".github").exists()


@pytest.fixture
def wheel(tmp_path_factory):
    path = tmp_path_factory.mktemp("dist") / "compileci-1-py3-none-any.whl"
    path.write_bytes(wheel_index.wheel("compileci", "1", code="pass"))
    return path


def test_a_truncated_wheel_is_replaced_and_is_never_taken(init, tmp_path, wheel):
    init(LIBRARY, "--from", wheel)
    os.truncate(copy := tmp_path / ".github/compileci" / wheel.name, 100)
    init({}, "--from", wheel)
    assert copy.read_bytes() == wheel.read_bytes()
    os.truncate(wheel, 100)
    code, message = init({}, "--from", wheel)
    assert (code, f"{wheel} is damaged" in message) == (2, True)


@pytest.mark.parametrize(("ignored", "works"), [("*.whl", True), ("compileci/", False)])
def test_a_gitignore_cannot_hide_the_wheel_in_silence(init, tmp_path, wheel, ignored, works):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    init(LIBRARY | {".gitignore": ignored}, "--from", wheel)
    status = subprocess.check_output(["git", "status", "--short", "-uall"], cwd=tmp_path, text=True)
    assert (wheel.name in status, "git add --force" not in init.said) == (works, works)
