"""`run --against`: the base commit says whose a failure is."""

import json
import shutil

import pytest

from sandbox import CELL

LIBRARY = """
def good(): return 1
def old(): raise OSError("broken for ages")
def other(): raise OSError("one way")
"""
TESTS = """
    import mylib
    def test_good(): assert mylib.good() == 1
    def test_old(): mylib.old()
    def test_other(): mylib.other()
    def test_untouched():
        with open(MARKS / "untouched", "a") as log: log.write("x")
"""


@pytest.fixture
def library(sandbox):
    """A `src/` layout whose folder is on the import path."""
    sandbox.configure("retry: {times: 0}")
    sandbox.write("src/mylib/__init__.py", LIBRARY)
    sandbox.tests(TESTS)
    sandbox.env["PYTHONPATH"] += f":{sandbox.root / 'src'}"
    sandbox.commit()
    return sandbox


def uninstall(library):
    library.env["PYTHONPATH"] = str(library.site)


def install_as_editable(library):
    uninstall(library)
    (library.site / "mylib.pth").write_text(str(library.root / "src"))
    (library.site / "sitecustomize.py").write_text(
        f"import site; site.addsitedir('{library.site}')"
    )


def regress(library):
    changed = LIBRARY.replace("return 1", "return 2").replace("one way", "another way")
    library.write("src/mylib/__init__.py", changed)


@pytest.mark.feature
def test_only_the_failures_run_on_the_base_and_the_tree_is_left_alone(library):
    install_as_editable(library)
    regress(library)
    library.tests(TESTS + "    def test_added(): mylib.old()\n")
    before = (
        library.git("status", "--porcelain"),
        library.git("diff"),
        library.git("worktree", "list"),
    )
    assert library.run("--against=main").returncode == 1
    assert library.verdicts() == {
        "test_good": "new",
        "test_old": "broken_trunk",
        "test_other": "new",
        "test_added": "new",
    }
    assert (library.folder / "untouched").read_text() == "x"
    after = (
        library.git("status", "--porcelain"),
        library.git("diff"),
        library.git("worktree", "list"),
    )
    assert after == before


def test_failures_that_the_base_has_too_do_not_block(library):
    library.write("src/mylib/__init__.py", f"{LIBRARY}# harmless")
    assert library.run("--against=main").returncode == 0
    assert library.run().returncode == 1


def test_the_base_has_the_checkouts_name_which_pytest_may_import_it_by(library):
    named = f"pathlib.Path(__file__).parents[1].name != {library.root.name!r}"
    library.tests(f"def test_it(): assert {named}, 'its name'")
    library.commit()
    regress(library)
    assert library.run("--against=HEAD").returncode == 0


def test_a_base_with_the_very_files_of_the_change_excuses_nothing(library):
    library.run()
    library.cli("record", "reports", "--history=history")
    library.commit()
    done = library.run("--against=HEAD^", "--history=history")
    assert (done.returncode, "it has the very files of the change" in done.stdout) == (1, True)
    assert set(library.verdicts("--history=history").values()) == {"unclassified"}


def test_a_copy_of_the_change_installed_the_ordinary_way_does_not_stand_in_for_the_base(library):
    regress(library)
    uninstall(library)
    shutil.copytree(library.root / "src" / "mylib", library.site / "mylib")
    library.run("--against=main")
    assert library.verdicts()["test_good"] == "new"


def test_an_installed_copy_of_a_package_in_an_unusual_folder_proves_nothing(library):
    library.git("mv", "src", "python")
    library.commit()
    library.write("unrelated.py", "")
    uninstall(library)
    shutil.copytree(library.root / "python" / "mylib", library.site / "mylib")
    info = library.site / "mylib-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mylib\nVersion: 1\n")
    (info / "RECORD").write_text("mylib/__init__.py,,\n")
    (info / "direct_url.json").write_text(json.dumps({"url": library.root.as_uri()}))
    library.run("--against=main")
    assert set(library.verdicts().values()) == {"unclassified"}


def test_a_base_that_imports_the_changes_code_proves_nothing(library):
    install_as_editable(library)
    library.write("tests/conftest.py", f"import sys; sys.path.insert(0, '{library.root}/src')")
    library.commit()
    regress(library)
    done = library.run("--against=main")
    assert set(library.verdicts().values()) == {"unclassified"}
    assert "not from its own checkout" in done.stdout


def test_a_base_that_cannot_run_leaves_failures_unclassified(library):
    library.write("src/mylib/__init__.py", "syntax error")
    library.commit()
    library.write("src/mylib/__init__.py", LIBRARY)
    assert library.run("--against=main").returncode == 1
    assert library.verdicts() == {"test_old": "unclassified", "test_other": "unclassified"}


def test_a_variable_that_the_change_sets_is_not_set_on_the_base(library):
    library.tests("def test_it(): assert 'BREAK' not in os.environ, 'set'")
    library.commit()
    matrix = (library.root / "matrix.yaml").read_text()
    library.write("matrix.yaml", matrix.replace("  cpu:\n", "  cpu: {env: {BREAK: 1}}\n"))
    library.run("--against=main")
    assert library.verdicts() == {"test_it": "new"}


def test_what_a_change_does_to_its_own_judge_is_counted_and_unstable_does_not_help_it(library):
    regress(library)
    matrix = (library.root / "matrix.yaml").read_text().replace(", compile-eager-dynamic]", "]")
    library.write("matrix.yaml", f"{matrix}\nunstable: {CELL}")
    library.write(
        "tests/known_failures.yaml",
        "failures: [{tests: '*old', cause: 'OSError: whatever', reason: someone else's}]",
    )
    edited = TESTS.replace("def test_other()", "def gone()")
    library.tests(edited.replace("mylib.old()", "pytest.skip('hush')"))
    done = library.run("--against=main")
    assert done.returncode == 1
    assert done.stdout.splitlines()[-1].endswith(
        "(also: 1 known failure added or widened, 1 cell dropped, 1 cell made unstable, "
        "1 test removed, 1 test newly skipped)"
    )


@pytest.mark.feature
def test_history_tells_upstream_from_broken_trunk_and_trunk_stays_red(library):
    library.tests("""
        import torch
        def test_it():
            if torch.__version__ != "2.16.0": raise RuntimeError("torch changed")
    """)
    library.commit()
    assert library.run().returncode == 0
    assert library.cli("record", "reports", "--history=history").returncode == 0

    library.use_torch("2.17.0")
    change = library.write("unrelated.py", "")
    assert library.run("--against=main", "--history=history").returncode == 0
    assert library.verdicts("--history=history") == {"test_it": "upstream"}
    assert library.cli("record", "reports", "--history=history").returncode == 3

    change.unlink()
    library.env["GITHUB_EVENT_NAME"] = "schedule"
    for _ in range(2):
        assert library.run("--history=history").returncode == 1
        assert library.verdicts("--history=history") == {"test_it": "upstream"}
        library.cli("record", "reports", "--history=history")
    assert library.cli("trend", "--history=history").stdout.split()[-3:] == ["0", "1", "+1"]


@pytest.mark.parametrize(("route", "verdict"), [("link", "new"), ("path", "unclassified")])
def test_a_base_does_not_reach_the_changes_data(sandbox, route, verdict):
    sandbox.configure("retry: {times: 0}")
    data = sandbox.write("common/value.txt", "old")
    (sandbox.root / "linked").symlink_to(data.parent)
    path = "linked/value.txt" if route == "link" else data
    sandbox.tests(f"def test_it(): assert pathlib.Path('{path}').read_text() == 'old', 'other'")
    sandbox.commit()
    data.write_text("new")
    sandbox.run("--against=main")
    assert sandbox.verdicts() == {"test_it": verdict}


def test_tests_that_a_change_outside_the_suite_deselects_or_skips_are_in_the_title(sandbox):
    sandbox.write("mylib.py", "NAMES = ['a', 'b']; fade = 1")
    sandbox.tests("""
        import mylib
        @pytest.mark.parametrize("name", mylib.NAMES)
        def test_each(name): pass
        @pytest.mark.skipif(not hasattr(mylib, "fade"), reason="no fade")
        def test_fade(): pass
        @pytest.mark.skip
        def test_never(): pass
        def test_hidden(): pass
    """)
    sandbox.commit()
    sandbox.write("mylib.py", "NAMES = ['a']")
    sandbox.write("pytest.ini", "[pytest]\naddopts = -k 'not hidden'")
    title = sandbox.run("--against=main").stdout.splitlines()[-1]
    assert title.endswith("(also: 2 tests removed, 1 test newly skipped)")


def test_two_assertions_that_read_alike_are_two_failures_wherever_their_lines_move(sandbox):
    tests = """
        import mylib
        def test_twice():
            ok = bool(mylib.FIRST)
            assert ok
            ok = False
            assert ok
        def test_private():
            assert mylib._first, "no"
            assert mylib._second, "no"
        def test_loop():
            for options in ({"index": 0}, {"index": 1}):
                assert mylib.EACH[options["index"]] is True, "no"
        def test_same():
            for file in [__file__]:
                assert (mylib._old ==
                        2), "no"
    """
    sandbox.configure("retry: {times: 0}")
    sandbox.write("mylib.py", "_first = FIRST = True; EACH, _old, _second = [True, False], 1, 0")
    sandbox.tests(tests)
    sandbox.commit()
    sandbox.write("mylib.py", "_first = FIRST = 0; EACH, _old, _second = [False, False], 1, 0")
    sandbox.tests("\n\n" + tests.replace("==\n", "=="))
    sandbox.run("--against=main")
    new = dict.fromkeys(["test_twice", "test_private", "test_loop"], "new")
    assert sandbox.verdicts() == new | {"test_same": "broken_trunk"}


@pytest.mark.parametrize(("leak", "verdict"), [(False, "new"), (True, "broken_trunk")])
def test_a_test_that_fails_only_after_others_is_order_dependent_and_not_flaky(
    sandbox, leak, verdict
):
    sandbox.write("mylib.py", f"LEAKS, seen = {leak}, []")
    sandbox.tests("""
        import mylib
        def test_a(): mylib.seen.extend([1] * mylib.LEAKS)
        def test_b(): pass
        def test_c(): assert not mylib.seen
        def test_d():
            if not (MARKS / "once").exists():
                (MARKS / "once").touch()
                raise OSError("a hiccup")
    """)
    sandbox.commit()
    sandbox.write("mylib.py", "LEAKS, seen = True, []  # changed")
    done = sandbox.run("--against=main")
    assert sandbox.verdicts() == {"test_c": verdict, "test_d": "flaky"}
    assert "it passes alone, and fails after tests/test_it.py::test_b and 1 earlier" in done.stdout


def test_trunks_record_from_another_processor_is_not_taken_for_the_base(library):
    library.run()
    path = library.root / "reports" / CELL / "shard-1-of-1.json"
    path.write_text(path.read_text().replace('"cpu_features": "', '"cpu_features": "other '))
    library.cli("record", "reports", "--history=history")
    library.write("unrelated.py", "")
    library.run("--against=main", "--history=history")
    base = library.report()["compileci"]["base"]
    assert (base["is_recorded"], len(base["tests"])) == (False, 2)


def test_trunks_record_is_used_shard_by_shard(library):
    library.run()
    assert library.cli("accept", "--reason=old").returncode == 0
    library.commit()
    for shard in range(1, 5):
        assert library.run(f"--shard={shard}/4").returncode == 0
    reports = (library.root / "reports" / CELL).glob("*.json")
    [path] = (
        each for each in reports if '"nodeid": "tests/test_it.py::test_old' in each.read_text()
    )
    path.write_text(path.read_text().replace('"cpu_features": "', '"cpu_features": "other '))
    assert library.cli("record", "reports", "--history=history").returncode == 0
    library.write("unrelated.py", "")
    assert library.run("--shard=1/1", "--against=main", "--history=history").returncode == 0
    base = library.report()["compileci"]["base"]
    asked = [entry["nodeid"] for entry in base["tests"]]
    assert (base["is_recorded"], asked) == (True, ["tests/test_it.py::test_old"])


def test_an_unknown_base_is_refused(library):
    done = library.run("--against=no-such-branch")
    assert (done.returncode, "is not a commit" in done.stderr) == (2, True)


@pytest.mark.parametrize("change", ["bump", "remove", "bump without its history"])
def test_the_base_has_its_submodules_at_its_own_commits(sandbox, tmp_path, change):
    inner = type(sandbox)(tmp_path / "inner")
    inner.write("value.txt", "old")
    inner.commit()
    local = ["-c", "protocol.file.allow=always"]
    sandbox.configure("retry: {times: 0}")
    sandbox.tests(
        "def test_it(): assert pathlib.Path('third/a b/value.txt').read_text() == 'old'\n"
        "def test_other(): pass"
    )
    sandbox.commit()
    sandbox.git(*local, "submodule", "add", "--name", "dep", inner.root.as_uri(), "third/a b")
    sandbox.commit()
    inner.write("value.txt", "new")
    inner.commit()
    if change == "bump":
        sandbox.git(*local, "submodule", "update", "--remote")
    elif change == "remove":
        sandbox.git("rm", "--quiet", "third/a b")
    else:
        for folder in ("third/a b", ".git/modules"):
            shutil.rmtree(sandbox.root / folder)
        sandbox.git("clone", "--quiet", "--depth=1", inner.root.as_uri(), "third/a b")
    status = sandbox.git("status", "--short")
    sandbox.run("--against=HEAD")
    [found] = sandbox.fold()["tests"]
    expected = "has not been fetched" if "without" in change else "it passes on the base"
    assert (expected in found["evidence"], found["blocks"]) == (True, True)
    assert sandbox.git("status", "--short") == status
