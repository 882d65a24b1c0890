"""Planning: the days of the week, skipped cells, first runs and their cost."""

import calendar
import json
import re
import time
from pathlib import Path

import pytest

from compileci.github.actions import cron_time_of_day
from compileci.matrix import load
from compileci.pipeline.planning import current_day
from compileci.results.header import InstalledBuild
from compileci.results.plan import Plan
from fakes import calling, failed, ours, passed

ROOT = Path(__file__).parents[2]
STATIC, DYNAMIC = "compile-eager-static", "compile-eager-dynamic"
MATRIX = f"""
torch: {{nightly: nightly}}
python: "3.11"
packages: [torchvision]
configs: {{backend: eager, shapes: [static, dynamic]}}
events: {{schedule: {STATIC}, sunday: {DYNAMIC}}}
event_args: {{sunday: -m wide}}
suite: tests
sharding:
  shards: auto
"""


@pytest.fixture
def project(sandbox, index, monkeypatch):
    index.add_night(1)
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("tests/test_it.py", "")
    sandbox.commit()
    monkeypatch.chdir(sandbox.root)
    return sandbox


@pytest.fixture
def plan(cli):
    """Returns the plan, the commands that it prints, and its other lines."""

    def call(*arguments):
        code, out, err = cli("plan", "--on=schedule", "--out=plan.json", *arguments)
        assert code == 0, err
        return Plan.read(Path("plan.json")), out.splitlines(), err

    return call


@pytest.fixture
def record(project, cli, plan):
    """Stores a run of the present commit and nightly."""

    def call(*entries, into="history", **header):
        build = plan("--day=monday")[0].cells[0].build
        installed = InstalledBuild(packages=build.packages, python="3.11.7", source=build.source)
        usual = {"commit": project.git("rev-parse", "HEAD"), "build": installed}
        report = ours(*entries, cell=STATIC, event="schedule", **usual | header)
        (project.folder / "run.json").write_text(json.dumps(report))
        assert cli("record", project.folder / "run.json", "--history", into)[0] == 0

    return call


def test_a_day_adds_its_cells_and_arguments_and_today_is_the_default(
    project, plan, cli, monkeypatch
):
    monday, _, _ = plan("--day=monday")
    assert [cell.name for cell in monday.cells] == [STATIC]
    assert [(each.name, each.arguments) for each in monday.other_nights] == [
        (STATIC, ["-m", "wide"]),
        (DYNAMIC, ["-m", "wide"]),
    ]
    monkeypatch.setattr(time, "time", lambda: calendar.timegm((2026, 12, 27, 23, 59, 0)))
    today, _, _ = plan()
    assert (today.day, [cell.name for cell in today.cells]) == ("sunday", [STATIC, DYNAMIC])
    assert json.loads(cli("list", DYNAMIC, "--json")[1])[0]["events"] == ["schedule", "sunday"]
    assert cli("plan", "--on=push", "--day=monday")[0] == 2


@pytest.mark.parametrize(("entry", "code"), [(passed("t"), 0), (failed("t"), 1)])
def test_an_unchanged_cell_is_skipped_and_keeps_its_verdict(record, plan, cli, entry, code):
    record(entry)
    _, [command], said = plan("--day=monday", "--history=history")
    assert "Expected on Monday: 0 runner-minutes" in said
    found, out, _ = cli(*command.split()[1:], "--format=json")
    assert (found, json.loads(out)["cells"][0]["repeated"]) == (code, True)

    found, out, _ = cli("report", "reports", "--plan=plan.json")
    assert (found, "not in the history" in out) == (3, True)


def test_a_repeated_verdict_does_not_change_with_later_records_or_old_reports(
    project, record, plan, cli
):
    whole, broken = (calling(passed("t"), "lib.f", *breaks) for breaks in ([], [("nonzero", 5)]))
    record(whole, commit="parent")
    record(broken)
    record(broken, pytest_args=["-m", "wide"])
    project.write("reports/old.json", (project.folder / "run.json").read_text())
    _, [command], _ = plan("--day=monday", "--history=history")
    assert "Trunk is red: 1 new failure, 0 passed" in cli(*command.split()[1:])[1]


def test_a_rerun_on_the_next_morning_has_the_day_of_its_cron(project, monkeypatch):
    event = project.write("event.json", json.dumps({"schedule": "17 16 * * *"}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
    matrix, days = load.load(project.root / "matrix.yaml"), []
    for minute in (16, 17):
        monkeypatch.setattr(
            time, "time", lambda m=minute: calendar.timegm((2026, 12, 28, 16, m, 0))
        )
        days.append(current_day(matrix, "schedule", cron_time_of_day()))
    assert days == ["sunday", "monday"]


def test_a_skipped_cell_that_has_run_all_the_same_has_its_own_verdict(project, record, plan, cli):
    record(passed("t"))
    planned, _, _ = plan("--day=monday", "--history=history")
    report = ours(failed("t"), cell=STATIC, commit=planned.commit, run_plan=planned.id)
    project.write("reports/shard.json", json.dumps(report))
    assert cli("report", "reports", "--plan=plan.json", "--history=history")[0] == 1


@pytest.mark.parametrize(
    "change",
    ["commit", "edit", "build", "python", "day", "incomplete", "damage", "option", "event"],
)
def test_a_cell_runs_if_anything_differs_from_its_last_run(project, index, record, plan, change):
    record(passed("t"))
    options = {"day": ["--day=sunday"], "option": ["--no-skip"]}.get(change, [])
    if change == "commit":
        project.commit()
    elif change == "edit":
        project.write("tests/test_it.py", "def test_more(): pass")
    elif change == "build":
        index.add_night(2)
    elif change == "python":
        packages = plan("--day=monday")[0].cells[0].build.packages
        record(
            passed("t"), build=InstalledBuild(packages=packages, python="3.12.1", source="nightly")
        )
    elif change == "incomplete":
        record(passed("t"), planned=[["t", "u"]])
    elif change == "damage":
        record(failed("t"))
        max(project.root.glob("history/*/*.gz")).write_bytes(b"")
    when = ["--on=push", STATIC] if change == "event" else ["--day=monday"]
    found, _, _ = plan(*when, "--history=history", *options)
    assert found.to_run == found.cells


def test_a_cells_time_is_measured_or_else_stated_or_else_it_gets_the_default(project, record, plan):
    def expected(*options):
        found, _, said = plan("--no-skip", *options)
        return found.cells[0].shards, re.search("Expected on .*?: (.*?) runner-minute", said)[1]

    assert expected("--day=monday") == (4, "unknown")
    estimates = "  estimates: [{event: sunday, minutes: 80}, {cells: '*-static', minutes: 15}]\n"
    project.write("matrix.yaml", MATRIX + estimates)
    assert expected("--day=monday") == (2, "20")
    record(*(passed(f"t{n}", 60) for n in range(48)), into="reports/.timings")
    assert expected("--day=monday") == (3, "30")
    record(passed("t", 60))
    assert expected("--day=monday", "--history=history") == (1, "3")
    assert expected("--day=sunday", "--history=history") == (10, "200")


def test_the_shipped_schedule_fits_each_night_and_reaches_every_config(
    index, plan, tmp_path, monkeypatch
):
    matrix = load.load(ROOT / "matrix.yaml")
    assert {cell.config for cell in matrix.cells_for("schedule")} == {
        c.config for c in matrix.cells
    }
    index.add_night(1)
    for spec in matrix.file.torch.values():
        if spec.version:
            index.add("torch", f"{spec.version}+cpu", channel="release")
    index.add("torchvision", "0.29.2+cpu", ["torch"], channel="release")
    monkeypatch.chdir(tmp_path)
    for day in load.DAYS:
        _, _, said = plan(f"--day={day}", f"--matrix={ROOT / 'matrix.yaml'}")
        assert 0 < int(re.search(r"Expected on \w+: (\d+) runner-minutes\n", said)[1]) <= 200
