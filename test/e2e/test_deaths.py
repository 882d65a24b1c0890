"""Tests and controllers that really die lose nothing."""

import signal

import pytest

from sandbox import eventually

NO_RETRY = "retry: {times: 0}\n"
SLOW_IN_THE_MIDDLE = """
    def test_a():
        with open(MARKS / "runs-of-a", "a") as log: log.write("x")
    def test_b():
        if not (MARKS / "began").exists():
            subprocess.Popen(["sleep", "600"])
            (MARKS / "began").touch()
            ctypes.PyDLL(None).sleep(600)
    def test_c(): pass
"""


@pytest.mark.feature
def test_each_kind_of_death_fails_alone_with_its_signal_and_stack(sandbox):
    sandbox.configure(NO_RETRY)
    sandbox.tests("""
        def test_segfault():
            subprocess.Popen(["sleep", "600"])
            os.kill(os.getpid(), signal.SIGSEGV)
        def test_abort():
            os.write(2, b"terminate called after throwing")
            os.abort()
        def test_exit(): os._exit(0)
        def test_killed(): os.kill(os.getpid(), signal.SIGKILL)
        def test_hangs_holding_the_gil(): ctypes.PyDLL(None).sleep(600)
        def test_dies_behind_a_fork():
            if os.fork() == 0: time.sleep(600)
            os._exit(7)
        def test_quits_pytest(): pytest.exit("enough", returncode=0)
        def test_surrogate(): raise ValueError("\\udc80")
        @pytest.fixture
        def dies_late():
            yield
            os.abort()
        def test_teardown(dies_late): pass
        def test_leaves_a_daemon(): subprocess.Popen(["sleep", "600"], start_new_session=True)
        @pytest.mark.parametrize("i", range(4))
        def test_fine(i): pass
    """)
    assert sandbox.run("--timeout=5", workers=2).returncode == 1
    assert sandbox.causes() == {
        "test_segfault": "crash (SIGSEGV) in test_it.py:test_segfault",
        "test_abort": "crash (SIGABRT) in test_it.py:test_abort",
        "test_exit": "crash (exit status 0)",
        "test_killed": "crash (SIGKILL)",
        "test_hangs_holding_the_gil": "timeout in test_it.py:test_hangs_holding_the_gil",
        "test_dies_behind_a_fork": "crash (exit status 7)",
        "test_quits_pytest": "Exit: enough (in outcomes.py:__call__)",
        "test_surrogate": "ValueError: \\udc80",
        "test_teardown": "crash (SIGABRT) in test_it.py:dies_late",
    }
    assert list(sandbox.outcomes().values()).count("passed") == 5
    assert "terminate called" in sandbox.report()["tests"][0]["call"]["longrepr"]
    assert sandbox.fold()["problems"] == []
    assert eventually(lambda: not sandbox.processes()), sandbox.processes()


@pytest.mark.parametrize("pytest_args", [[], ["-n0"]])
def test_all_others_run_however_many_die(sandbox, pytest_args):
    sandbox.configure(NO_RETRY)
    sandbox.tests("""
        @pytest.mark.parametrize("i", range(12))
        def test_it(i):
            if i % 2: os.abort()
    """)
    assert sandbox.run("--", *pytest_args).returncode == 1
    assert sandbox.outcomes() == {f"test_it[{i}]": ["passed", "failed"][i % 2] for i in range(12)}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_leaves_a_report_of_what_did_not_run(sandbox, how):
    sandbox.tests(SLOW_IN_THE_MIDDLE)
    process = sandbox.start(*sandbox.run_arguments(cell="compile-eager-*[c]"))
    sandbox.wait_for("began")
    process.send_signal(how)
    out, _ = process.communicate(timeout=60)
    assert process.returncode == 3
    assert f"cancelled by {how.name}" in out
    assert sandbox.outcomes() == {"test_a": "passed"}
    assert sandbox.verdicts() == {"test_b": "not_run", "test_c": "not_run"}
    assert len(sandbox.report()["compileci"]["not_run"]) == 2
    later_cell = sandbox.report(cell="compile-eager-dynamic")
    assert later_cell["compileci"]["state"] == "cancelled"
    assert eventually(lambda: not sandbox.processes()), sandbox.processes()


def test_a_deadline_ends_the_shard(sandbox):
    sandbox.tests("def test_forever(): time.sleep(600)")
    done = sandbox.run("--deadline=4")
    assert (done.returncode, sandbox.report()["exitcode"]) == (3, 2)
    assert "stopped at its deadline" in done.stdout


def kill_midway(sandbox):
    sandbox.tests(SLOW_IN_THE_MIDDLE)
    sandbox.commit()
    process = sandbox.start(*sandbox.run_arguments())
    sandbox.wait_for("began")
    process.kill()
    process.communicate()


def test_after_sigkill_nothing_runs_on_folding_recovers_and_resume_finishes(sandbox):
    kill_midway(sandbox)
    assert eventually(lambda: not sandbox.processes()), sandbox.processes()
    folded = sandbox.fold()
    assert (folded["conclusion"], folded["cells"][0]["passed"]) == ("incomplete", 1)
    assert sandbox.verdicts() == {"test_b": "not_run", "test_c": "not_run"}

    assert sandbox.run("--resume").returncode == 0
    assert sandbox.outcomes() == dict.fromkeys(["test_a", "test_b", "test_c"], "passed")
    assert (sandbox.folder / "runs-of-a").read_text() == "x"


def test_resume_keeps_nothing_once_the_code_has_changed(sandbox):
    kill_midway(sandbox)
    sandbox.write("library.py", "edited = True")
    assert "nothing to resume" in sandbox.run("--resume").stderr
    assert (sandbox.folder / "runs-of-a").read_text() == "xx"


def test_a_retry_is_a_new_process_with_a_new_graph_cache_and_every_attempt_is_kept(sandbox):
    sandbox.tests("""
        def note():
            with open(MARKS / "seen", "a") as log:
                print(os.getpid(), os.environ["TORCH_COMPILE_CACHE_KEY_TAG"], file=log)
        def first_time(name):
            first = not (MARKS / name).exists()
            (MARKS / name).touch()
            return first
        def test_always():
            note()
            raise OSError("always")
        def test_compiler():
            raise type("Unsupported", (Exception,), {"__module__": "torch._dynamo.exc"})("no")
        def test_once():
            note()
            if first_time("once"): raise OSError("once")
        def test_wrong_once():
            if first_time("wrong"): raise AssertionError("Tensor-likes are not close!")
    """)
    done = sandbox.run()
    assert done.returncode == 1
    for line in (
        "failed again: tests/test_it.py::test_always",
        "passed: tests/test_it.py::test_once",
    ):
        assert f"  {line}\n" in done.stderr
    assert sandbox.verdicts() == {
        "test_always": "unclassified",
        "test_compiler": "unclassified",
        "test_once": "flaky",
        "test_wrong_once": "unclassified",
    }
    attempts = sandbox.report()["compileci"]["attempts"].values()
    assert sorted([entry["outcome"] for entry in found] for found in attempts) == [
        ["failed", "failed"],  # a compiler's error that has repeated itself
        ["failed", "failed", "failed"],
        ["failed", "passed", "passed"],  # alone, and then after the tests before it
    ]  # a wrong result is not retried
    pids, tags = zip(
        *map(str.split, (sandbox.folder / "seen").read_text().splitlines()), strict=True
    )
    assert (len(set(pids)), len(set(tags))) == (5, 7)


def test_retries_stay_within_their_budget_and_pass_over_known_failures(sandbox):
    sandbox.configure("retry: {times: 1, max_tests: 2}")
    sandbox.write(
        "tests/known_failures.yaml",
        """
        failures:
          - {tests: '*test_a', cause: 'OSError: old', reason: reported upstream}
          - {tests: '*test_b*', cells: another, cause: 'OSError: new', reason: reported upstream}
        """,
    )
    sandbox.tests("""
        def test_a(): raise OSError("old")
        @pytest.mark.parametrize("i", range(5))
        def test_b(i): raise OSError("new")
    """)
    sandbox.run()
    retried = [test.partition("::")[2] for test in sandbox.report()["compileci"]["attempts"]]
    assert retried == ["test_b[0]", "test_b[1]"]
    assert sandbox.verdicts()["test_a"] == "known"
