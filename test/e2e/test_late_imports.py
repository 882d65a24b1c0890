"""Subjects in modules that the tests import only as they run, or never."""

import pytest

from real import STABLE

pytestmark = pytest.mark.torch

MATRIX = """
configs: {backend: eager, shapes: static}
retry: {times: 0}
suite: {path: tests, compile: lib.*}
"""
WRONG = "import torch\ndef wrong(x): return x + torch.compiler.is_compiling()\n"
MODULES = {
    "__init__": "def __getattr__(name):\n    if name != 'wrong': raise AttributeError(name)\n"
    "    import lib._private\n    return lib._private.wrong",
    "_private": WRONG,
    "folder/third": WRONG,
    "first": WRONG + "TABLE = wrong(torch.rand(3))",
    "second": WRONG,
    "inner": "import torch\ndef double(x): return x * 2",
    "outer": "def twice(x):\n    from lib import inner\n    return inner.double(x)",
    "heavy": "import os; os._exit(9)",
}
TESTS = """
import importlib, torch
def test_imports(): import lib.first
def test_wrong_first():
    from lib.first import wrong
    wrong(torch.rand(3))
def test_wrong_second(): importlib.import_module("lib.second").wrong(torch.rand(3))
def test_wrong_reloaded():
    importlib.reload(importlib.import_module("lib.second")).wrong(torch.rand(3))
def test_wrong_served(): importlib.import_module("lib").wrong(torch.rand(3))
def test_wrong_third(): importlib.import_module("lib.folder.third").wrong(torch.rand(3))
def test_twice():
    import lib.outer
    lib.outer.twice(torch.rand(3))
"""


@pytest.fixture
def project(sandbox):
    sandbox.write("matrix.yaml", STABLE + MATRIX)
    for name, source in MODULES.items():
        sandbox.write(f"lib/{name}.py", source)
    return sandbox


@pytest.mark.parametrize("options", [pytest.param([], marks=pytest.mark.feature), ["--minutes=9"]])
def test_their_calls_are_compared_and_the_other_modules_are_named(project, options):
    project.write("tests/test_it.py", TESTS)
    done = project.run(*options)
    assert "again, after the tests" not in done.stderr
    names = {"first": "first.", "second": "second.", "reloaded": "second."}
    assert project.causes() == {
        f"test_wrong_{test}": f"mismatch in lib.{module}wrong: values off grossly"
        for test, module in (names | {"served": "", "third": "folder.third."}).items()
    }
    found = project.fold()
    assert found["cells"][0]["unimported"] == ["lib.heavy"]
    assert "5 of 6 functions compared (83%; 1 module not imported)" in found["title"]


def test_a_suite_that_imports_none_is_incomplete(project):
    project.write("tests/test_it.py", "def test_nothing(): pass")
    done = project.run()
    assert (done.returncode, "no test imports a module" in done.stdout) == (3, True)
