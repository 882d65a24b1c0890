"""Whatever keeps planned tests from running makes the run incomplete."""

import pytest

from sandbox import CELL

FINE = "def test_fine(): pass\n"


@pytest.mark.parametrize(
    ("tests", "arguments", "says"),
    [
        (FINE, ["--", "-k", "nothing"], "no test was selected"),
        (FINE, ["--", "--no-such-option"], "unrecognized arguments"),
        (FINE, ["--", "--collect-only"], "missing result"),
        ("def test_it(): pytest.skip('no')", [], "it executed no test"),
        ("os.abort()", [], "died while collecting the tests (SIGABRT)"),
        (
            "@pytest.mark.parametrize('x', [os.getpid()])\ndef test_it(x): pass",
            ["--workers=2"],
            "workers collected different tests",
        ),
    ],
)
def test_a_run_without_results(sandbox, tests, arguments, says):
    sandbox.tests(tests)
    done = sandbox.run(*arguments)
    assert done.returncode == 3
    assert says in done.stdout
    assert sandbox.fold()["conclusion"] == "incomplete"


@pytest.mark.feature
def test_a_collection_error_is_listed_once_and_the_other_files_run(sandbox):
    sandbox.tests(FINE)
    sandbox.write("tests/test_broken.py", "import not_installed")
    assert sandbox.run(workers=2).returncode == 3
    [problem] = sandbox.fold()["problems"]
    assert problem["message"] == "tests/test_broken.py could not be collected"
    assert problem["rule"] == "import error"
    assert sandbox.outcomes() == {"test_fine": "passed"}


def test_a_plugin_that_fails_the_session(sandbox):
    sandbox.tests(FINE)
    sandbox.write("tests/conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    assert "but no test did" in sandbox.run().stdout
    assert sandbox.run("--resume").returncode == 3


def test_stopping_at_the_first_failure_lists_the_rest(sandbox):
    sandbox.configure("retry: {times: 0}")
    sandbox.tests("""
        @pytest.mark.parametrize("i", range(9))
        def test_it(i): assert i
    """)
    assert sandbox.run("--", "-x").returncode == 1
    assert sandbox.verdicts()["test_it[8]"] == "not_run"


def test_an_absent_gpu_even_in_an_unstable_cell(sandbox):
    sandbox.configure("unstable: {device: cuda}")
    sandbox.tests(FINE)
    done = sandbox.run(cell=f"{CELL}-cuda")
    assert done.returncode == 3
    assert "no GPU" in done.stdout


def test_a_missing_compiler_is_named_before_anything_is_installed(sandbox, index):
    sandbox.tests(FINE)
    index.add_night(1)
    sandbox.env |= {"CXX": "no-such-c++", "COMPILECI_TORCH_INDEX": index.url}
    done = sandbox.cli("run", "compile-inductor-static")
    assert done.returncode == 3
    assert "needs a C++ compiler, and 'no-such-c++' was not found" in done.stdout
    assert not (sandbox.folder / "cache" / "environments").exists()


def test_a_failed_run_replaces_the_green_report_before_it(sandbox):
    sandbox.tests(FINE)
    assert sandbox.run().returncode == 0
    sandbox.write("tests/conftest.py", "raise RuntimeError")
    assert sandbox.run().returncode == 3
    assert sandbox.fold()["conclusion"] == "incomplete"


def test_failures_in_subtests_and_teardown_and_reruns_are_all_kept(sandbox):
    sandbox.configure("retry: {times: 0}")
    sandbox.tests("""
        import unittest
        class TestOld(unittest.TestCase):
            def test_sub(self):
                for i in range(3):
                    with self.subTest(i):
                        if i == 0: raise KeyError("first")
        def test_skips_one_subtest(subtests):
            with subtests.test(): pytest.skip("one")
        @pytest.fixture
        def untidy():
            yield
            raise OSError("late")
        def test_twice(untidy): raise ValueError("early")
        def test_chained(): raise RuntimeError("outer") from OSError("inner")
        @pytest.mark.xfail(strict=True, reason="why")
        def test_strict(): pass
        @pytest.mark.flaky(reruns=1)
        def test_rerun():
            if not (MARKS / "ran").exists():
                (MARKS / "ran").touch()
                raise OSError("once")
    """)
    assert sandbox.run("--", "-v").returncode == 1
    assert sandbox.causes() == {
        "TestOld::test_sub": "KeyError: 'first'",
        "test_twice": "OSError: late + ValueError: early",
        "test_chained": "OSError: inner + RuntimeError: outer",
        "test_strict": "[XPASS(strict)] why",
        "test_rerun": "OSError: once",
    }
    assert sandbox.verdicts()["test_rerun"] == "flaky"


def test_the_shell_cannot_turn_compiling_off_but_a_device_sets_variables(sandbox):
    matrix = (sandbox.root / "matrix.yaml").read_text()
    sandbox.write("matrix.yaml", matrix.replace("  cpu:\n", "  cpu: {env: {LEVEL: 1.10}}\n"))
    sandbox.env |= {"TORCHDYNAMO_DISABLE": "1", "TORCHDYNAMO_SUPPRESS_ERRORS": "0"}
    sandbox.tests("""
        import importlib.util, torch
        def test_variables():
            assert not [name for name in os.environ if name.startswith("TORCHDYNAMO")]
            assert os.environ["LEVEL"] == "1.10"
        def test_only_the_harness_is_there():
            assert importlib.util.find_spec("compileci.matrix") is None
        def test_a_changes_a_setting(): torch.set_default_dtype("float64")
        def test_b_does_not_see_it(): assert torch.get_default_dtype() == "float32"
    """)
    done = sandbox.run()
    assert done.returncode == 0
    assert "ignoring TORCHDYNAMO_DISABLE" in done.stderr
