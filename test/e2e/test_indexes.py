"""A package comes from the index that the project chose, though another has a namesake."""

import pytest

from sandbox import MATRIX
from wheel_index import wheel

#: It needs no package, so that no real index is asked.
BACKEND = """
import shutil
def build_editable(folder, *_, **__):
    shutil.copy("{name}-1-py3-none-any.whl", folder)
    return "{name}-1-py3-none-any.whl"
build_wheel = build_editable
"""
PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "{name}"
version = "1"
dependencies = {needs}
"""
TIED = """
[tool.uv.sources]
private = {index = "own"}
[[tool.uv.index]]
name = "own"
url = "%s"
explicit = true
"""
POETRY = """
[tool.poetry.dependencies]
private = {version = "*", source = "own"}
[[tool.poetry.source]]
name = "own"
url = "%s"
priority = "explicit"
"""
PDM = """
[[tool.pdm.source]]
name = "own"
url = "%s"
include_packages = ["priv*"]
exclude_packages = ["*"]
"""
BOTH = ["private", "common"]
LISTED = "suite: {path: tests, requirements: %s}"
INSTALLED = "suite: tests\nproject: ."
#: The end of the matrix, the end of pyproject.toml, and requirements.txt. %s is the own index.
WAYS = {
    "a source of uv": (INSTALLED, TIED, ""),
    "a source of Poetry": (INSTALLED, POETRY, ""),
    "a source for the matrix's requirements": (LISTED % BOTH, TIED, ""),
    "a source for a file": (LISTED % "requirements.txt", TIED, "private\ncommon"),
    "an index of uv": (INSTALLED, '[[tool.uv.index]]\nurl = "%s-only"', ""),
    "an index of PDM": (INSTALLED, '[[tool.pdm.source]]\nname = "own"\nurl = "%s-only"', ""),
    "a pattern of PDM": (INSTALLED, PDM, ""),
    "the default of uv": (INSTALLED, '[[tool.uv.index]]\nurl = "%s-only"\ndefault = true', ""),
    "the default in a file": (LISTED % "requirements.txt", "", "-i %s-only\nprivate\ncommon"),
    "an option in a file": (
        LISTED % "requirements.txt",
        "",
        "--extra-index-url %s-only\nprivate\ncommon",
    ),
    "links in a file": (LISTED % "requirements.txt", "", "-f ../links\nprivate==2\ncommon"),
}


def publish(folder, name, version="1", requires=()):
    file = folder / f"{name}-{version}-py3-none-any.whl"
    folder.mkdir(parents=True, exist_ok=True)
    file.write_bytes(wheel(name, version, requires, code=f"FOLDER = {str(folder)!r}"))
    (folder / "index.html").write_text(f'<a href="{file.name}">{file.name}</a>')


def package(sandbox, folder, name, needs, settings):
    publish(sandbox.root / folder, name)
    sandbox.write(f"{folder}/backend.py", BACKEND.format(name=name))
    sandbox.write(f"{folder}/pyproject.toml", PROJECT.format(name=name, needs=needs) + settings)


@pytest.fixture
def own(sandbox):
    """The URL of an index that has both packages. With `-only` after it, just the private one."""
    for index, names in {"public": BOTH, "own": BOTH, "own-only": ["private"]}.items():
        for name in names:
            publish(sandbox.folder / index / name, name)
    publish(sandbox.folder / "links", "private", "2")
    sandbox.env["UV_DEFAULT_INDEX"] = (sandbox.folder / "public").as_uri()
    sandbox.tests("""
        def test_it():
            import common, private
            assert ("/public/" in private.FOLDER, "/public/" in common.FOLDER) == (False, True)
    """)
    return (sandbox.folder / "own").as_uri()


@pytest.mark.parametrize(("matrix", "settings", "lines"), WAYS.values(), ids=list(WAYS))
def test_each_package_comes_from_its_own_index(sandbox, own, matrix, settings, lines):
    sandbox.write("matrix.yaml", MATRIX.replace("suite: tests", matrix))
    sandbox.write("requirements.txt", lines.replace("%s", own))
    package(sandbox, ".", "lib", BOTH, settings.replace("%s", own))
    assert sandbox.run().returncode == 0


@pytest.mark.feature
def test_so_does_one_that_fits_a_pattern_and_is_needed_by_another(sandbox, own):
    sandbox.write("matrix.yaml", MATRIX.replace("suite: tests", INSTALLED))
    publish(sandbox.folder / "public" / "common", "common", requires=["private"])
    package(sandbox, ".", "lib", ["common"], PDM % own)
    assert sandbox.run().returncode == 0


def test_so_does_one_that_a_local_dependency_has_chosen(sandbox, own):
    sandbox.write("matrix.yaml", MATRIX.replace("suite: tests", INSTALLED))
    package(sandbox, ".", "lib", ["inner"], '[tool.uv.sources]\ninner = {path = "inner"}')
    package(sandbox, "inner", "inner", BOTH, TIED % own)
    publish(sandbox.folder / "public" / "inner", "inner")  # it would bring neither package
    assert sandbox.run().returncode == 0


def test_a_locked_version_is_preferred_to_a_newer_one(sandbox, own):
    sandbox.write("matrix.yaml", MATRIX.replace("suite: tests", LISTED % "requirements.txt"))
    sandbox.write("requirements.txt", "-f ../links\nprivate")  # which has version 2
    sandbox.write("uv.lock", 'package = [{name = "private", version = "1", source.registry = ""}]')
    sandbox.tests("def test_it(): assert '/public/' in __import__('private').FOLDER")
    assert sandbox.run().returncode == 0
