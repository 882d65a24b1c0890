"""What a message says of a fault, and what it leaves out."""

import pytest

from compileci.causes.cause import cause_of_graph_break
from compileci.causes.known import KnownFailure
from compileci.render import outline, terminal
from compileci.render.comment import comment
from compileci.render.explanation import explain_cause
from compileci.results.header import BaseAnswers
from compileci.triage.classify_run import judge
from fakes import calling, compared, failed, noted, ours, passed, run, wrong

PAGE = "https://meta-pytorch.github.io/compile-graph-break-site/gb/gb0170.html"


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("generic_jump TensorVariable()", "torch.where(condition"),
        ("Unsupported Tensor.item() call with capture_scalar_outputs=False", "without `.item()`"),
        ("Dynamic shape operator\nDeveloper debug context: aten.nonzero", "Keep the size fixed"),
        ("Failed to trace builtin operator\nDeveloper debug context: builtin print", "Print, log"),
        ("Attempted to call function marked as skipped", "once, at import"),
        ("Something new", "outside the compiled call"),
    ],
)
def test_a_graph_break_gets_the_rewrite_that_fits(reason, words):
    remedy = explain_cause(cause_of_graph_break(reason)).remedy
    assert (words in remedy, "compileci diff" in remedy) == (True, True)


@pytest.mark.parametrize(("url", "link"), [(PAGE, PAGE), ("https://evil.test/gb/gb0170.html", "")])
def test_only_dynamos_own_page_becomes_a_link(url, link):
    assert explain_cause(cause_of_graph_break(f"Some\nFor more details: {url}")).link == link


def test_failures_that_the_same_changed_lines_explain_are_one_entry():
    tests = [f"t.py::{name}" for name in "abcd"]
    lines = [["l.py:1"], ["l.py:1", "l.py:9"], ["l.py:1"], ["l.py:5"]]
    head = ours(
        *(wrong(test, function=test[-1]) for test in tests),
        base=BaseAnswers(commit="base", tests=list(map(passed, tests))),
        changed_lines={test: {test[-1]: each} for test, each in zip(tests, lines, strict=True)},
        source={"l.py:1": "``` @team <b>"},
    )
    judgement = judge(run(head))
    [section] = outline.sections(judgement)
    assert [(group.subjects, group.changed_lines) for group in section.groups] == [
        (["a", "b", "c"], ["l.py:1", "l.py:9"]),
        (["d"], ["l.py:5"]),
    ]
    assert "changed: l.py:1\n    ``` @team <b>\nchanged: l.py:9\n````\n" in comment(judgement)


@pytest.mark.parametrize(
    ("names", "selection"), [("abc", "t.py::a t.py::b t.py::c"), ("abcd", "t.py")]
)
def test_a_red_comment_says_how_to_get_the_tool_and_check_a_fix(names, selection):
    tests = [f"t.py::{name}" for name in names]
    head = ours(
        *(wrong(test, function=test[-1]) for test in tests),
        base=BaseAnswers(commit="abc123", tests=list(map(passed, tests))),
        changed_lines={test: {test[-1]: [f"l.py:{n}"]} for n, test in enumerate(tests, 1)},
    )
    text = comment(judge(run(head)))
    assert "`pip install`" in text
    assert f" --against abc123 -- {selection}\n" in text
    assert "in `b` at `/lib/ops.py:1`, after the change at `l.py:2`" in text
    assert "pip install" not in comment(judge(run(ours(*map(passed, tests)))))


def test_a_fault_that_the_base_has_too_is_not_listed_with_a_new_one_of_its_test():
    old = noted(failed("t.py::a", "OSError: old"), subject="lib.old")
    both = wrong("t.py::a", function="lib.new")
    both["call"]["also"] = [old["call"]["crash"]]
    [section] = outline.sections(judge(run(ours(both, base=BaseAnswers(commit="b", tests=[old])))))
    assert (section.urgent, [group.subjects for group in section.groups]) == (True, [["lib.new"]])


def test_a_cause_whose_names_are_gone_is_not_shown():
    judgement = judge(run(ours(failed("t.py::a", "AssertionError: s0*s1"))))
    for text in (comment(judgement), terminal.summary(judgement, "reports")):
        assert ("s0*s1" in text, "<symbol>" in text) == (True, False)


def test_a_change_is_shown_only_the_lists_of_the_subjects_that_it_touches():
    entries = [
        compared(passed(f"t.py::{n}"), f"lib.{n}", breaks=[("aten.nonzero", ord(n))]) for n in "fg"
    ]
    entries.append(calling(wrong("t.py::k", function="lib.k"), "lib.k"))
    known = KnownFailure(tests="t.py::k", cause="mismatch in lib.k: values off grossly", reason="r")
    keys = {"watched": ["lib.f", "lib.g", "lib.k", "lib.unused"]}
    keys["policy"] = {"known_failures": [known.model_dump(exclude_defaults=True)]}
    names = ["lib.f", "lib.g", "lib.k", "lib.unused"]
    for touched, shown in [(None, names), (["lib.f"], ["lib.f"])]:
        judgement = judge(run(ours(*entries, touched=touched, **keys)))
        for text in (comment(judgement), terminal.summary(judgement, "reports")):
            assert [name for name in names if name in text] == shown
        assert all(name in terminal.summary(judgement) for name in names)


def test_a_narrowed_run_counts_against_what_its_tests_have_called():
    names = [f"lib.f{n}" for n in range(3000)]
    head = ours(compared(passed("t.py::a"), "lib.f0"), watched=names, pytest_args=["-k", "a"])
    judgement = judge(run(head))
    assert outline.title(judgement).endswith("1 of 1 function compared, in a narrowed run")
    assert "not called by the tests that ran (2,999): 2,999 in lib" in terminal.summary(
        judgement, "r"
    )
