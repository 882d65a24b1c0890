"""What `compile` patterns match, in the modules that have been imported."""

import importlib
import sys

import pytest

from compileci.harness.capture.subjects.patterns import PatternError, SubjectSearch

MODULES = {
    "__init__": "",
    "healthy": "def double(x): return x * 2",
    "a": "from somelib.healthy import double",
    "heavy": "raise SystemExit('nobody may import this')",
}


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    (tmp_path / "somelib").mkdir()
    for name, source in MODULES.items():
        (tmp_path / "somelib" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith("somelib")]:
        del sys.modules[name]


def names(search):
    return [subject.name for subject in search.subjects]


def test_a_module_is_searched_only_once_something_else_has_imported_it():
    search = SubjectSearch(["somelib.*"])
    assert (names(search), any(search.modules.values())) == ([], False)
    importlib.import_module("somelib.healthy")
    search.update()
    assert names(search) == ["somelib.healthy.double"]
    assert search.modules == {"somelib.a": False, "somelib.healthy": True, "somelib.heavy": False}


def test_a_subject_has_the_same_name_whatever_else_is_imported():
    importlib.import_module("somelib.a")
    [subject] = SubjectSearch(["somelib.*"]).subjects
    assert subject.names == ["somelib.healthy.double", "somelib.a.double"]


def test_an_excluded_module_is_not_listed_and_its_subjects_never_come():
    search = SubjectSearch(["somelib.*", "!somelib.healthy.*"])
    assert "somelib.healthy" not in search.modules
    importlib.import_module("somelib.healthy")
    search.update()
    assert not names(search)


@pytest.mark.parametrize(
    "patterns",
    [["somelib.healthy.tripl*"], ["somelib.x*"], ["somelib.*", "!somelib.heavi.*"], ["nolib.*"]],
)
def test_a_pattern_that_no_import_could_make_match_is_refused(patterns):
    with pytest.raises(PatternError, match=r"matches no|excludes nothing"):
        SubjectSearch(patterns)


def test_a_pattern_without_a_dot_is_refused_on_the_command_line(capsys):
    assert pytest.main(["-p", "compileci.harness.plugin", "--compileci-compile", "somelib"]) == 4
    assert "'somelib' is not a dotted name" in capsys.readouterr().err
