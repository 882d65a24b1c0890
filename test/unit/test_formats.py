"""Stored files open in every later release. For a new format add data; never regenerate it."""

import json
import re
import shutil
from pathlib import Path

import pytest

from compileci.causes import known
from compileci.matrix import load
from compileci.results.hunts import Hunt
from compileci.results.plan import Plan

FORMAT_1 = Path(__file__).parent / "data" / "format-1"
#: Written by release ce02839 for a library with `compile` patterns, on torch 2.16.0, with only
#: the folders of the machine changed. `expected` has what that release made of them.
COMPILE = FORMAT_1.with_name("format-1-compile")
#: The same for release d4b371a.
REVISION_5 = FORMAT_1.with_name("revision-5")
#: Also by d4b371a: a plan, a run, a hunt, and the known failures that its `accept` wrote. Two of
#: the causes name a file and a function of its harness, one of them inside the closing hash.
ACCEPTED = FORMAT_1.with_name("revision-5-accepted")


def only_keys_of(old, new):
    """A later release may add keys to a record that has fixed ones, and nothing else."""
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    if isinstance(old, dict):
        kept = old if old.keys() & {"format", "nodeid", "calls", "variation"} else new
        return {key: only_keys_of(old.get(key), new[key]) for key in kept}
    return new


def correct_the_counts(expected):
    """That release counted a test with a new graph break both as a new failure and as passed."""
    [test] = [each for each in expected["tests"] if str(each["cause"]).startswith("graph break")]
    [cell] = [each for each in expected["cells"] if each["name"] == test["cell"]]
    cell["passed"] -= 1
    cell["failed"] += 1
    expected["title"] = expected["title"].replace("8 passed", "7 passed")


def test_a_plan_a_report_and_history_of_format_1(cli):
    options = [f"--plan={FORMAT_1 / 'plan.json'}", f"--history={FORMAT_1 / 'history'}"]
    _, out, err = cli("report", FORMAT_1 / "reports", *options, "--format=json")
    found = json.loads(out)
    assert (found["problems"], err) == ([], "")
    # Each test is named after its verdict.
    assert {test["nodeid"]: test["verdict"] for test in found["tests"]} == {
        name: name for name in ("known", "flaky", "new", "upstream", "not_run", "removed")
    }


@pytest.mark.parametrize("run", ["reports", "cancelled", "killed"])
def test_runs_of_a_library_with_compile_patterns_keep_their_verdicts(cli, run):
    planned = [f"--plan={COMPILE / 'plan.json'}", f"--history={COMPILE / 'history'}"]
    options = planned if run == "reports" else []
    _, out, err = cli("report", COMPILE / run, *options, "--format=json")
    found, expected = json.loads(out), json.loads((COMPILE / f"expected/{run}.json").read_text())
    added = r", \d+ of \d+ functions compared( \(.*?\))?|, in a narrowed run"
    found["title"] = re.sub(added, "", found["title"])
    for test in expected["tests"]:
        test["evidence"] = test["evidence"].replace("ask one with", "run with")
    if run == "reports":
        correct_the_counts(expected)
    assert (only_keys_of(expected, found), err) == (expected, "")


def test_its_matrix_has_the_same_cells_and_its_known_failures_the_same_entries(cli):
    _, out, _ = cli("list", "--json", "--matrix", COMPILE / "matrix.yaml")
    assert out == (COMPILE / "expected/cells.json").read_text()
    stored = json.loads(next(COMPILE.glob("reports/*/*.json")).read_text())["compileci"]["policy"]
    entries = known.parse("known", (COMPILE / "known_failures.yaml").read_bytes())
    assert [each.model_dump(exclude_defaults=True) for each in entries] == stored["known_failures"]
    assert load.load(COMPILE / "matrix.yaml").file.suite.compile == stored["compiles"]


def test_a_report_and_history_of_revision_5_keep_their_verdicts(cli):
    options = [f"--history={REVISION_5 / 'history'}", "--trunk", "--format=json"]
    _, out, err = cli("report", REVISION_5 / "reports", *options)
    expected = json.loads((REVISION_5 / "expected.json").read_text())
    assert [each["verdict"] for each in expected["tests"]] == ["known"] * 3
    assert (only_keys_of(expected, json.loads(out)), err) == (expected, "")


def test_a_plan_and_a_run_with_accepted_failures_keep_their_verdicts(cli):
    plan = ACCEPTED / "plan.json"
    assert Plan.read(plan).model_dump() == json.loads(plan.read_text())
    _, out, err = cli("report", ACCEPTED / "reports", f"--plan={plan}", "--format=json")
    expected = json.loads((ACCEPTED / "expected.json").read_text())
    assert [each["verdict"] for each in expected["tests"]] == ["known"] * 2
    found = only_keys_of(expected, json.loads(out))
    expected["title"] = expected["title"].replace(
        "4 functions compared (75%)", "3 functions compared (1 more never called)"
    )
    short, long = (each.pop("cause") for each in expected["tests"])
    causes = [each.pop("cause") for each in found["tests"]]
    assert causes[0] == short.replace("tensors.py:given_to", "the harness")
    assert causes[1].rpartition("...")[0] == long.rpartition("...")[0]
    assert (found, err) == (expected, "")


def test_a_hunt_opens_whole():
    path = ACCEPTED / "hunt/hunt.json"
    stored, hunt = json.loads(path.read_text()), Hunt.read(path)
    assert only_keys_of(stored, hunt.model_dump(mode="json")) == stored
    assert len(hunt.next_memory.findings) == 3


@pytest.mark.parametrize("source", ["reports", "hunt"])
def test_accept_has_nothing_to_add_to_what_an_earlier_release_accepted(cli, tmp_path, source):
    project = shutil.copytree(ACCEPTED, tmp_path / "project")
    code, _, err = cli("accept", project / source, "--matrix", project / "matrix.yaml")
    assert code == 0, err
    written = "tests/known_failures.yaml"
    assert (project / written).read_bytes() == (ACCEPTED / written).read_bytes()
