"""Shards, plans and timings, through real runs."""

import json
import shlex
import shutil

import pytest

from sandbox import CELL

TIMED = """
    @pytest.mark.parametrize("name", {"a", "b", "c", "d", "e", "slow"})
    def test_it(name):
        with open(MARKS / "ran", "a") as log: print(name, file=log)
        time.sleep(1.5 if name == "slow" else 0.05)
"""


def ran(sandbox):
    path = sandbox.folder / "ran"
    names = path.read_text().split()
    path.unlink()
    return names


@pytest.mark.nightly
def test_three_shards_in_turn_run_every_test_once_and_then_use_what_they_measured(sandbox):
    sandbox.tests(TIMED)
    for shard in (1, 2, 3):
        sandbox.env["PYTHONHASHSEED"] = str(shard)  # another order of collection
        assert sandbox.fold()["conclusion"] == "incomplete"
        assert sandbox.run(f"--shard={shard}/3").returncode == 0
    assert sorted(ran(sandbox)) == ["a", "b", "c", "d", "e", "slow"]
    assert sandbox.fold()["conclusion"] == "success"

    # Running one of them again keeps the split, although there are timings now.
    sandbox.run("--shard=2/3")
    assert len(ran(sandbox)) == 2
    assert sandbox.fold()["conclusion"] == "success"

    done = sandbox.run("--shard=1/2")
    assert ran(sandbox) == ["slow"]
    assert "predicted" in done.stdout
    assert done.stdout.splitlines()[-1] == "✅ Nothing blocks in this shard: 1 passed"
    assert [path.name for path in (sandbox.root / "reports" / CELL).glob("*.json")] == [
        "shard-1-of-2.json"
    ]

    sandbox.run(cell="compile-inductor-dynamic")  # borrows those timings: the longest goes first
    assert ran(sandbox)[0] == "slow"


def test_what_failed_last_time_runs_first(sandbox):
    sandbox.configure("retry: {times: 0}")
    sandbox.tests(TIMED + "        assert name != 'd'\n")
    sandbox.run()
    ran(sandbox)
    sandbox.run()
    assert ran(sandbox)[:2] == ["d", "slow"]


def test_an_empty_shard_of_a_plan_with_tests_is_fine(sandbox):
    sandbox.tests("def test_only(): pass")
    assert [sandbox.run(f"--shard={i}/2").returncode for i in (1, 2)] == [0, 0]
    assert sandbox.fold()["conclusion"] == "success"


def test_naming_a_test_runs_only_that_one(sandbox):
    sandbox.tests(TIMED)
    assert sandbox.run("--", "tests/test_it.py::test_it[b]").returncode == 0
    assert ran(sandbox) == ["b"]


def test_a_plan_pins_the_nightly_and_misses_a_cell_that_uploads_nothing(sandbox, index):
    sandbox.configure("sharding: {shards: 2}")
    sandbox.tests(TIMED)
    sandbox.commit()
    sandbox.use_index(index)
    index.add_night(1)
    assert sandbox.cli("plan", "--out=plan.json").returncode == 0
    index.add_night(2)

    assert sandbox.cli("run", CELL, "--plan=plan.json", "--shard=1/3").returncode == 2
    assert sandbox.cli("run", CELL, "--plan=plan.json", "--workers=1").returncode == 0
    build = sandbox.report("shard-2-of-2")["compileci"]["build"]
    assert build["packages"]["torch"] == "2.17.0.dev20261201+cpu"
    assert sandbox.fold()["conclusion"] == "success"
    shutil.copy(sandbox.root / "plan.json", sandbox.root / "reports")
    [problem] = sandbox.fold("--plan=plan.json")["problems"]
    assert (problem["cell"], problem["kind"]) == ("compile-eager-dynamic", "missing")
    assert "1 pending cell" in sandbox.fold("--plan=plan.json", "--pending")["title"]


@pytest.mark.feature
def test_the_commands_that_plan_prints_run_every_test_once_and_give_the_verdict(sandbox, index):
    sandbox.tests(TIMED)
    sandbox.commit()
    sandbox.use_index(index)
    index.add_night(1)
    planned = sandbox.cli("plan", "--on=push", "--shards=2", "--out=my plan.json")
    *runs, report = (shlex.split(line)[1:] for line in planned.stdout.splitlines())
    codes = []
    for command in runs:
        codes += sandbox.cli(*command).returncode, sandbox.cli(*report).returncode
    assert codes == [0, 3, 0, 0]
    assert sorted(ran(sandbox)) == ["a", "b", "c", "d", "e", "slow"]


def test_a_pull_request_runs_on_the_last_nightly_that_trunk_completed(sandbox, index):
    sandbox.configure("sharding: {shards: auto, target_minutes: 2.01, workers: 1}")
    sandbox.tests(TIMED)
    sandbox.commit()
    sandbox.use_index(index)
    index.add_night(1)
    sandbox.cli("run", CELL, "--workers=1")
    assert sandbox.cli("record", "reports", "--history=history").returncode == 0
    index.add_night(2)

    def planned(event):
        return json.loads(sandbox.cli("plan", f"--on={event}", "--history=history").stdout)["cells"]

    assert planned("pull_request")[0]["build"]["packages"]["torch"] == "2.17.0.dev20261201+cpu"
    [on_push] = planned("push")
    assert on_push["build"]["packages"]["torch"] == "2.17.0.dev20261202+cpu"
    assert (len(on_push["timings"]), on_push["shards"]) == (6, 2)
