"""The table of docs/reference/verdicts.md, and cases where judging by one log line goes wrong."""

import pytest

from compileci.render.outline import obstacles, title
from compileci.results.header import BaseAnswers, Policy, Problem
from compileci.triage.classify_run import judge
from fakes import CELL, died, failed, ours, passed, plain, run, skipped, trunk, verdicts, wrong

A, B = "t.py::a", "t.py::b"


def against(head, base, **options):
    return judge(run(ours(*head)), run(ours(*base, commit="base")), **options)


def known(**entry):
    return {
        "known_failures": [
            {"tests": A, "cause": "ValueError: boom (in ops.py)", "reason": "r"} | entry
        ]
    }


@pytest.mark.parametrize("make", [ours, plain])
@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        pytest.param(
            [passed(A), failed(B)],
            [failed(A), failed(B)],
            {A: "new", B: "broken_trunk"},
            id="masking",
        ),
        pytest.param([wrong(A)], [failed(A, "TypeError: x")], {A: "new"}, id="different error"),
        pytest.param([wrong(A, 1)], [wrong(A, 200)], {A: "new"}, id="a worse mismatch"),
        pytest.param(
            [died(A), passed(B)], [passed(A), died(B)], {A: "fixed", B: "new"}, id="coarse capture"
        ),
        pytest.param([died(A)], [died(A)], {A: "new"}, id="a death without a frame"),
        pytest.param(
            [died(A, frame="f")], [died(A, frame="f")], {A: "broken_trunk"}, id="the same crash"
        ),
        pytest.param([died(A, frame="f")], [died(A, frame="g")], {A: "new"}, id="another crash"),
        pytest.param(
            [failed(A, "SystemExit: 1")],
            [failed(A, "SystemExit: 1")],
            {A: "new"},
            id="a bare exit code",
        ),
        pytest.param(
            [failed("t[a b]"), passed("t[a c]")],
            [passed("t[a b]"), failed("t[a c]")],
            {"t[a b]": "fixed", "t[a c]": "new"},
            id="a space in an id",
        ),
        pytest.param([passed(A)], [failed(A, "")], {A: "new"}, id="no classified line"),
        pytest.param(
            [failed(A), failed(B)],
            [failed(A), passed(B)],
            {A: "broken_trunk", B: "fixed"},
            id="partial fix",
        ),
        pytest.param(
            [failed(A), failed(B)],
            [failed(B), failed(A)],
            dict.fromkeys([A, B], "broken_trunk"),
            id="reorder",
        ),
        pytest.param(
            [failed(A, "OSError: <X at 0x7f00aa10> in /tmp/tmpab12cd34/f.so")],
            [failed(A, "OSError: <X at 0x55e0bb20> in /tmp/tmpzz98yy76/f.so")],
            {A: "broken_trunk"},
            id="address and temporary path",
        ),
        pytest.param([passed(B)], [failed(A), passed(B)], {A: "new"}, id="added"),
        pytest.param([passed(A), passed(B)], [passed(B)], {A: "removed"}, id="removed"),
        pytest.param(
            [failed(A), passed(B)], [skipped(A), passed(B)], {A: "newly_skipped"}, id="skipped"
        ),
    ],
)
def test_head_against_base(make, base, head, expected):
    judgement = judge(run(make(*head)), run(make(*base)))
    assert verdicts(judgement) == expected
    assert judgement.conclusion == ("failure" if "new" in expected.values() else "success")


def test_an_early_stop_leaves_the_rest_unknown():
    stopped = ours(failed(A), planned=[[A, B]])
    judgement = judge(run(stopped), run(ours(failed(A))))
    assert verdicts(judgement) == {A: "broken_trunk", B: "not_run"}
    assert judgement.exit_code == 3


def test_a_failure_wins_over_a_gap():
    assert judge(run(ours(failed(A), planned=[[A, B]]))).exit_code == 1


def test_the_shard_is_no_part_of_a_failure():
    head = [ours(failed(A), planned=[[A], [B]]), ours(failed(B), planned=[[A], [B]], shard=2)]
    assert set(verdicts(judge(run(*head), run(ours(failed(A), failed(B))))).values()) == {
        "broken_trunk"
    }


def test_a_failure_in_one_cell_does_not_excuse_it_in_another():
    head = run(ours(failed(A)), ours(failed(A), cell="other"), ours(failed(A), cell="shaky"))
    base = run(
        ours(failed(A)),
        ours(passed(A), cell="other"),
        ours(passed(A), cell="shaky", policy={"blocking": False}),
    )
    found = {finding.cell: finding.verdict for finding in judge(head, base).findings}
    assert found == {CELL: "broken_trunk", "other": "new", "shaky": "unstable"}


@pytest.mark.parametrize(
    "base",
    [
        None,
        ours(failed(A), torch="2.15.0"),
        ours(failed(A), cell="other", policy={"cells": []}),
        ours(passed(B), planned=[[A, B]]),
        ours(passed(B), problems=[Problem(message="t.py could not be collected")]),
        plain(failed(A)),
    ],
)
def test_without_a_base_result_on_this_build_nothing_is_excused(base):
    history = trunk(ours(failed(A), commit="elsewhere"))
    judgement = judge(run(ours(failed(A))), base and run(base), trunk_runs=history)
    assert (verdicts(judgement)[A], judgement.conclusion) == ("unclassified", "failure")


def test_a_change_cannot_make_its_own_cell_unstable():
    head = ours(failed(A), passed(B), policy={"blocking": False})
    assert verdicts(judge(run(head))) == {A: "unstable"}
    judgement = judge(run(head), run(ours(passed(A), passed(B))))
    assert verdicts(judgement) == {A: "new"}
    assert "1 cell made unstable" in title(judgement)


@pytest.mark.parametrize(
    ("entry", "failure", "verdict"),
    [
        ({}, failed(A), "known"),
        ({"tests": "*::*", "cells": "compile-*", "torch": ">=2.16"}, failed(A), "known"),
        ({}, failed(A, "ValueError: another"), "unclassified"),
        ({"tests": B}, failed(A), "unclassified"),
        ({"cells": "compile-eager-*"}, failed(A), "unclassified"),
        ({"torch": "<2.16"}, failed(A), "unclassified"),
        ({"reason": ""}, failed(A), "unclassified"),
        ({}, failed(A, also=[{"message": "KeyError: 1"}]), "unclassified"),
        ({"cause": "crash (SIGSEGV)"}, died(A), "known"),
        ({"cause": "crash (SIGSEGV)", "tests": "*"}, died(A), "unclassified"),
    ],
)
def test_a_known_failure_must_match_test_cell_version_and_cause(entry, failure, verdict):
    assert verdicts(judge(run(ours(failure, policy=known(**entry))))) == {A: verdict}


def test_a_known_failure_that_passes_is_pointed_out():
    assert judge(run(ours(passed(A), policy=known()))).unused_known == [
        (CELL, "ValueError: boom (in ops.py)")
    ]


@pytest.mark.parametrize(
    ("before", "after", "counted"),
    [
        ({}, {}, False),
        ({"tests": "*"}, {"torch": ">=2"}, False),
        ({}, {"tests": "*"}, True),
        ({"torch": ">=2"}, {}, True),
        ({"cells": CELL}, {"cells": "compile-*"}, True),
    ],
)
def test_only_added_or_widened_entries_are_counted(before, after, counted):
    judgement = judge(
        run(ours(passed(A), policy=known(**after))), run(ours(passed(A), policy=known(**before)))
    )
    assert ("1 known failure added or widened" in title(judgement)) is counted


@pytest.mark.parametrize(
    ("head", "base", "verdict"),
    [
        ([failed(A), passed(A)], [passed(A)], "flaky"),
        ([wrong(A), passed(A)], [passed(A)], "new"),
        ([failed(A, "assert torch.allclose(a, b)"), passed(A)], [passed(A)], "new"),
        ([died(A, "SIGKILL"), passed(A)], [passed(A)], "new"),
        ([failed(A), skipped(A)], [passed(A)], "new"),
        ([failed(A), passed(A), passed(B)], [passed(B)], "new"),
        ([failed(A), failed(A)], [failed(A), passed(A)], "new"),
        ([failed(A), failed(A, "KeyError: 2")], [failed(A)], "new"),
    ],
)
def test_retries(head, base, verdict):
    assert verdicts(against(head, base)) == {A: verdict}


FLAKED = [ours(failed(A), passed(A), commit="old")]


@pytest.mark.parametrize(
    ("history", "head", "verdict"),
    [
        (FLAKED, [failed(A)], "flaky"),
        ([ours(failed(A), commit="old"), ours(passed(A), commit="old")], [failed(A)], "flaky"),
        (FLAKED, [failed(A), failed(A)], "new"),
        (FLAKED, [failed(A, "KeyError: 2")], "new"),
        pytest.param(
            [ours(failed(A), commit="bad"), ours(passed(A), commit="revert")],
            [failed(A)],
            "new",
            id="broken, then fixed",
        ),
        pytest.param(
            FLAKED + [ours(passed(A), commit=str(n)) for n in range(20)],
            [failed(A)],
            "new",
            id="too long ago",
        ),
    ],
)
def test_flakiness_on_trunk_needs_a_pass_and_a_failure_of_the_same_code(history, head, verdict):
    assert verdicts(against(head, [passed(A)], trunk_runs=trunk(*history))) == {A: verdict}


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        ([ours(passed(A), torch="2.15.0")], "upstream"),
        ([ours(passed(A), torch="2.15.0"), ours(failed(A))], "upstream"),
        ([ours(passed(A), commit="older")], "broken_trunk"),
        (
            [
                ours(passed(A), torch="2.15.0", commit="1"),
                ours(failed(A), torch="2.15.0", commit="2"),
            ],
            "broken_trunk",
        ),
    ],
)
def test_upstream_means_that_trunk_passed_until_torch_changed(history, verdict):
    answers = BaseAnswers(commit="base", policy=Policy(), collected=[A], tests=[failed(A)])
    head = run(ours(failed(A), base=answers))
    judgement = judge(head, trunk_runs=trunk(*history))
    assert (verdicts(judgement), judgement.conclusion) == ({A: verdict}, "success")


def test_history_is_the_baseline_and_names_the_first_and_last_build_of_a_cause():
    history = trunk(*(ours(failed(A), torch=f"2.{n}.0", commit="base") for n in (14, 15, 16)))
    [finding] = judge(
        run(ours(failed(A), base=BaseAnswers(commit="base"))), trunk_runs=history
    ).findings
    assert finding.verdict == "broken_trunk"
    assert "first seen with torch 2.14.0, last with 2.16.0" in finding.evidence


def test_trunk_does_not_turn_green_by_failing_twice():
    tonight = ours(failed(A), event="schedule")
    judgement = judge(run(tonight), trunk_runs=trunk(ours(failed(A)), tonight))
    assert (verdicts(judgement), judgement.conclusion) == ({A: "broken_trunk"}, "failure")


BREAK = "Dynamic shape operator\nDeveloper debug context: aten.nonzero.default"


def test_a_new_graph_break_on_the_same_build_is_a_new_failure():
    head, base = ours(passed(A, breaks=[BREAK], graphs=2)), ours(passed(A, breaks=[]))
    [finding] = judge(run(head), run(base)).findings
    assert (finding.verdict, finding.cause) == (
        "new",
        "graph break: Dynamic shape operator: aten.nonzero.default",
    )
    lenient = ours(passed(A, breaks=[]), policy={"graph_breaks": "report"})
    elsewhere = ours(passed(A, breaks=[]), torch="2.15.0")
    for other, conclusion in [(lenient, "success"), (elsewhere, "incomplete")]:
        judgement = judge(run(head), run(other))
        assert judgement.conclusion == conclusion
        assert [change.breaks for change in judgement.graph_changes] == [(0, 1)]
    assert judge(run(base), run(head)).conclusion == "success"


def test_a_cell_that_only_the_base_has_is_dropped_or_missing():
    base = run(ours(passed(A)), ours(passed(A), cell="other"))
    assert "1 cell dropped" in title(judge(run(ours(passed(A))), base))
    still_there = ours(passed(A), policy={"cells": [CELL, "other"]})
    assert judge(run(still_there), base).conclusion == "incomplete"


@pytest.mark.parametrize(
    ("later", "revision", "expected"),
    [(wrong, 5, {"t": "unclassified"}), (failed, 5, {"t": "flaky"}), (wrong, 1, {})],
)
def test_a_case_that_passed_and_then_failed_beside_a_retried_sibling(later, revision, expected):
    assert verdicts(judge(run(ours(passed("t"), later("t"), revision=revision)))) == expected


def test_files_that_one_error_keeps_from_being_collected_are_one_problem():
    log = "{}.py:1: in <module>\n    import lib\nE   RuntimeError: {}"
    problems = [
        Problem(message=f"{name}.py could not be collected", log=log.format(name, why))
        for name, why in [("a", "set A"), ("b", "set B"), ("c", "set A")]
    ]
    found = obstacles(judge(run(ours(passed(A), problems=problems))))
    assert [(each.message, each.log) for each, _ in found] == [
        ("a.py and 1 more file could not be collected", log.format("a", "set A")),
        ("b.py could not be collected", log.format("b", "set B")),
    ]
