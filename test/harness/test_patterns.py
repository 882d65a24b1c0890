"""What `compile` patterns match, and the modules in which they cannot look."""

import sys

import pytest

from compileci.harness.capture.subjects import patterns

MODULES = {
    "__init__": "",
    "healthy": "def double(x): return x * 2",
    "optional": "import not_installed",
    "broken": "def lost(x): return x\nraise RuntimeError('planted')",
    "script": "raise SystemExit(2)",
    "skipping": "import pytest; pytest.importorskip('not_installed')",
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


def test_a_module_that_fails_to_import_is_named_with_its_error():
    found = patterns.find_subjects(["somelib.*"])
    assert [subject.name for subject in found.subjects] == ["somelib.healthy.double"]
    assert found.unimportable.keys() == {
        f"somelib.{name}" for name in ("optional", "broken", "script", "skipping")
    }
    assert found.unimportable["somelib.broken"] == "RuntimeError: planted"


def test_such_a_module_can_be_excluded():
    found = patterns.find_subjects(["somelib.*", "!somelib.broken.*"])
    assert "somelib.broken" not in found.unimportable


def test_a_pattern_that_matches_nothing_names_the_modules_that_may_be_why():
    with pytest.raises(patterns.PatternError, match=r"somelib.broken \(RuntimeError: planted\)"):
        patterns.find_subjects(["somelib.*.lost"])


def test_a_pattern_without_a_dot_is_refused_on_the_command_line(capsys):
    assert pytest.main(["-p", "compileci.harness.plugin", "--compileci-compile", "somelib"]) == 4
    assert "'somelib' is not a dotted name" in capsys.readouterr().err
