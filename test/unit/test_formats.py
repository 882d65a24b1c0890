"""Stored files open in every later release. For a new format add data; never regenerate it."""

import json
from pathlib import Path

FORMAT_1 = Path(__file__).parent / "data" / "format-1"


def test_a_plan_a_report_and_history_of_format_1(cli):
    options = [f"--plan={FORMAT_1 / 'plan.json'}", f"--history={FORMAT_1 / 'history'}"]
    _, out, err = cli("report", FORMAT_1 / "reports", *options, "--format=json")
    found = json.loads(out)
    assert (found["problems"], err) == ([], "")
    # Each test is named after its verdict.
    assert {test["nodeid"]: test["verdict"] for test in found["tests"]} == {
        name: name for name in ("known", "flaky", "new", "upstream", "not_run", "removed")
    }
