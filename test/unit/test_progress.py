import itertools

from compileci.running.progress import Progress


def test_the_time_left_follows_the_plan_through_bursts_of_quick_and_slow_tests():
    real = ([0.05] * 30 + [15.0] * 4) * 20
    planned = {str(number): 2.0 for number in range(len(real))}
    now = [0.0]
    progress = Progress(planned, 1, is_guess=False, clock=lambda: now[0])
    for number, seconds in enumerate(real[: len(real) * 3 // 4]):
        now[0] += seconds
        progress({"nodeid": str(number), "outcome": "passed"})
        assert 0.4 < progress.seconds_left() / sum(real[number + 1 :]) < 1.3


def test_without_any_planned_time_the_first_few_results_give_no_estimate(capfd):
    ticks = itertools.count(step=10)
    planned = dict.fromkeys(map(str, range(20)), 1.0)
    progress = Progress(planned, 1, is_guess=True, clock=lambda: next(ticks))
    for test in "01":
        progress({"nodeid": test, "outcome": "passed"})
    assert ["left" in line for line in capfd.readouterr().err.splitlines()] == [False, True]


def test_both_passes_show_and_only_the_first_failures_are_named(capfd):
    ticks = itertools.count(step=10)
    progress = Progress(
        dict.fromkeys("abcde", 1.0), 2, is_guess=True, named=1, clock=ticks.__next__
    )
    progress.note_eager_pass(worker=7, done=3)
    progress.note_eager_pass(worker=8, done=1)
    progress({"nodeid": "a", "outcome": "failed", "metadata": {"compileci_eager": True}})
    for test in "bc":
        progress({"nodeid": test, "outcome": "failed"})
    said = capfd.readouterr().err
    assert [line for line in said.splitlines() if "failed:" in line] == ["  failed: b"]
    assert "eager pass 4/5, compiled pass 3/5 tests, 2 failed, 1 more without compiling" in said


def test_without_any_planned_time_it_follows_the_run_alone():
    now = [0.0]
    progress = Progress(dict.fromkeys("abcde", 1.0), 2, is_guess=True, clock=lambda: now[0])
    now[0] = 7.0
    progress({"nodeid": "a", "outcome": "passed"})
    assert progress.seconds_left() == 28
