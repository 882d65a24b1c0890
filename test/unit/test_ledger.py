"""What was not checked is not green: the ledger, and losses against the base and on trunk."""

import json

import pytest
from test_subjects import BREAK, NONZERO, UNIQUE, F, G, asked, blocking, calls, eagerly, watching

from compileci.render.outline import title
from compileci.results.folding import read_run
from compileci.results.header import Fallback, Policy
from compileci.results.history import History
from compileci.triage import standing
from compileci.triage.classify_run import judge
from fakes import CELL, calling, failed, ours, passed, run, skipped, verdicts

A, B = "tests/t.py::a", "tests/t.py::b"
LENIENT = {"eager_failures": {"tests": "report"}}
UNEDITED, EDITED = ({"test_files": {"tests/t.py": digest}} for digest in "12")
SKIPS_A_SUBTEST = {"metadata": {"compileci_skips_a_subtest": True}}
LOST = "no longer compared: lib.f "


@pytest.mark.parametrize(
    ("counts", "conclusion"),
    [
        ({"calls": 3, "compared": 1, "over_budget": 2}, "success"),
        ({"calls": 3, "compared": 1, "over_budget": 1}, "incomplete"),
        ({"calls": 1, "compared": 2}, "incomplete"),
        ({"calls": 2, "compared": 1, "not_recorded": 1}, "incomplete"),
    ],
)
def test_the_numbers_must_add_up_and_the_title_shows_what_was_left(counts, conclusion):
    judgement = judge(run(watching(calls(A, F, **counts))))
    assert judgement.conclusion == conclusion
    assert ("100%" in title(judgement)) == (counts["calls"] <= counts["compared"])


@pytest.mark.parametrize(
    ("now", "header", "expected"),
    [
        (eagerly(A), {}, "(its test fails without compiling)"),
        (calling(eagerly(A), F), {}, "(its test fails without compiling)"),
        (calling(eagerly(A), F, calls=2, compared=2), {}, None),
        (skipped(A), UNEDITED, "(its test is skipped)"),
        (skipped(A), EDITED, None),
        (calling(passed(A) | SKIPS_A_SUBTEST, F), UNEDITED, "(its test is skipped)"),
        (calling(passed(A) | SKIPS_A_SUBTEST, F), EDITED, None),
        (
            passed(A) | {"metadata": {"compileci_unwatched": True}},
            {},
            "(its test has a profiler of its own)",
        ),
        (calls(A, F), {}, None),
        (
            calls(A, F, calls=2, compared=1, other_thread=1),
            {},
            "(in another thread than the test's)",
        ),
        (calls(A, F, calls=3, compared=2, lost=1), {}, None),
    ],
)
def test_a_call_that_the_base_compares_is_not_lost_unasked(now, header, expected):
    before = calls(A, F, calls=2, compared=2), calls(B, F)
    base = asked(*before, policy=Policy(**LENIENT), **UNEDITED)
    judgement = judge(run(watching(now, calls(B, F), base=base, policy=LENIENT, **header)))
    assert blocking(judgement) == ({A: LOST + expected} if expected else {})


def test_nor_is_a_whole_file_that_skips_itself():
    other = calls("tests/u.py::b", F)
    head = watching(
        other,
        base=asked(calls(A, F), other, collected=[A, other["nodeid"]], **UNEDITED),
        **UNEDITED,
    )
    head["collectors"] = [{"nodeid": "tests/t.py", "outcome": "skipped"}]
    assert blocking(judge(run(head))) == {A: f"{LOST}(its test is skipped)"}


def test_an_eager_failure_of_which_the_base_says_nothing_is_incomplete():
    base = asked(calls(B, F), policy=Policy(**LENIENT), collected=[A, B])
    head = watching(eagerly(A), calls(B, F), base=base, policy=LENIENT)
    assert judge(run(head)).conclusion == "incomplete"


@pytest.mark.parametrize(
    "message", ["OSError: [Errno 28] No space left", "a.EagerPassError: ended"]
)
def test_a_failure_of_the_machine_is_excused_neither_by_the_base_nor_as_eager(message):
    entry = failed(A, message) | {"metadata": {"compileci_eager": True}}
    head = ours(entry, base=asked(entry, policy=Policy(**LENIENT)), policy=LENIENT)
    assert verdicts(judge(run(head))) == {A: "new"}


def test_a_graph_break_that_only_the_retry_has_reached_counts():
    head = watching(failed(A), calls(A, F, NONZERO), base=asked(calls(A, F), collected=[A]))
    assert blocking(judge(run(head))) == {A: f"{BREAK}nonzero"}


@pytest.mark.parametrize(("event", "conclusion"), [("schedule", "incomplete"), (None, "success")])
def test_a_fallback_is_in_the_title_and_is_no_night(event, conclusion):
    judgement = judge(run(ours(passed(A), event=event, fallback=Fallback(cell="c", reason="r"))))
    assert (judgement.conclusion, "fallback" in title(judgement)) == (conclusion, True)


@pytest.fixture
def night(tmp_path):
    """Judges a run of trunk, records it, and returns what blocks. History keeps only that run."""
    history, commits = History(tmp_path / "history"), iter(range(100))

    def judged(*entries, known=(), **header):
        policy = LENIENT | {"known_failures": [{"tests": A, "reason": "r"} | e for e in known]}
        report = watching(
            *entries, commit=f"c{next(commits)}", event="push", policy=policy, **header
        )
        (tmp_path / "run.json").write_text(json.dumps(report))
        head = read_run(tmp_path / "run.json")
        found = judge(head, trunk_runs=history.runs)
        standing.record(history, head.cells[CELL], tmp_path)
        history.prune(keep=1)
        return set(blocking(found).values())

    return judged


@pytest.mark.parametrize("torch", ["2.16.0", "2.17.0"])
@pytest.mark.parametrize(
    ("worse", "cause"),
    [
        (calls(A, F, NONZERO), f"{BREAK}nonzero"),
        (eagerly(A), f"{LOST}(its test fails without compiling)"),
    ],
)
def test_a_loss_on_trunk_stays_red_until_it_is_mended_or_accepted(night, worse, cause, torch):
    good, other, entry = calls(A, F), calls(B, F), {"cause": cause}
    assert not night(good, other)
    assert [night(worse, other, torch=torch) for _ in range(3)] == [{cause}] * 3
    assert not night(good, other, torch=torch)
    assert night(worse, other, torch=torch) == {cause}
    assert [night(worse, other, known=[entry], torch=torch) for _ in range(3)] == [set()] * 3


def test_on_trunk_an_old_entry_excuses_no_second_break_and_a_new_one_does(night):
    entry, both = {"cause": f"{BREAK}nonzero"}, calls(A, F, NONZERO, ("nonzero", 7))
    assert not night(calls(A, F, NONZERO), known=[entry])
    assert night(both, known=[entry]) == night(both, known=[entry]) == {entry["cause"]}
    assert night(both, known=[entry, entry]) == night(both, known=[entry, entry]) == set()


def test_on_trunk_a_later_edit_of_its_file_does_not_ask_for_a_skip(night):
    assert not night(calls(A, F), calls(B, F), **UNEDITED)
    for header in (UNEDITED, EDITED):
        assert night(skipped(A), calls(B, F), **header) == {f"{LOST}(its test is skipped)"}


def test_a_new_torch_may_word_an_old_break_otherwise(night):
    assert not night(calls(A, F, NONZERO))
    assert not night(calls(A, F, UNIQUE), torch="2.17.0")


def first_call(entry, call="1d", result="r", code="c"):
    [subject] = entry["metadata"]["compileci_calls"]
    entry["metadata"]["compileci_first_calls"] = {subject: [call, result, code]}
    return entry


@pytest.mark.parametrize(
    ("now", "is_a_rename"),
    [
        (first_call(calls(A, G, NONZERO), result="other"), True),
        (first_call(calls(B, G, NONZERO)), True),
        (first_call(calls(B, G, NONZERO), result="other"), False),
        (first_call(calls(A, G, NONZERO), call="2d"), False),
    ],
)
def test_a_subject_that_gets_the_same_call_under_a_new_name_is_the_same(now, is_a_rename):
    before = first_call(calls(A, F))
    assert bool(blocking(judge(run(watching(now, base=asked(before)))))) == is_a_rename
    assert not blocking(judge(run(watching(now, base=asked(before, watched=[F, G])))))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("code", "blocks"), [("old", False), ("clean", True), ("edited", True)])
def test_of_two_that_fit_it_is_the_one_with_its_code_or_else_the_better(order, code, blocks):
    twins = [
        first_call(calls(A, F, NONZERO), code="old"),
        first_call(calls(B, "lib.h"), code="clean"),
    ]
    now = first_call(calls("tests/t.py::c", G, NONZERO), code=code)
    assert bool(blocking(judge(run(watching(now, base=asked(*twins[::order])))))) == blocks
