"""What `compileci init` makes of a repository."""

import shutil

import pytest

from compileci.adoption import scaffold
from compileci.matrix import load

URL = "git+https://user:secret@example.invalid/compileci@v1"


@pytest.fixture
def init(tmp_path, cli):
    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        code, _, err = cli("init", tmp_path, "--from", URL, *arguments)
        return load.load(tmp_path / "matrix.yaml").file if code == 0 else (code, err)

    return run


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
    assert (code, "report.yml lacks 'python-version" in message) == (3, True)
