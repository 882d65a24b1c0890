"""Every format says where a failure is and what to do, and its numbers agree."""

import json
import random
import re

import pytest

from compileci.causes.known import KnownFailure
from compileci.render import outline, terminal
from compileci.render.comment import comment
from compileci.render.data import as_json
from compileci.render.page import page
from compileci.results.header import BaseAnswers, Problem
from compileci.results.places import Places
from compileci.triage.classify_run import judge
from fakes import calling, died, failed, noted, ours, passed, run, skipped, trunk, wrong

SITE = "/cache/env/lib/python3.11/site-packages"
PLACES = Places({"/home/repo/sub": "/home/repo"}, {"lib": "src/lib"})
TRACED = f"""torch._dynamo.exc.Unsupported: Data-dependent branching
  Developer debug context: attempted to jump

from user code:
   File "/project/lib/api.py", line 3, in blur
    return helper(x)
  File "/project/lib/ops.py", line 8, in torch_dynamo_resume_in_helper_at_5
    return F.pad(x)
  File "{SITE}/torch/nn/functional.py", line 99, in pad
"""


def in_every_format(head, base=None, **options):
    judgement = judge(head, base, **options)
    stored = re.search(r'id="data">(.*?)</script>', page(judgement, head))[1]
    return terminal.summary(judgement), comment(judgement), json.dumps(json.loads(stored))


@pytest.mark.parametrize(
    ("frames", "shown"),
    [
        (["/home/repo/sub/t.py:1", f"{SITE}/lib/ops.py:2 in f"], "sub/src/lib/ops.py:2 in f"),
        (["/home/repo/sub/t.py:1", f"{SITE}/numpy/core.py:2"], "sub/t.py:1"),
        (["/cache/env/lib/python3.11/borrowed/lib/ops.py:3"], "sub/src/lib/ops.py:3"),
        (["/home/repo/other.py:4", "/usr/lib/python3.11/json/decoder.py:5"], "other.py:4"),
        ([f"{SITE}/numpy/core.py:2", f"{SITE}/torch/nn/functional.py:9"], "numpy/core.py:2"),
        ([f"{SITE}/torch/nn/functional.py:9", "/cache/x/compileci/harness/spec.py:1"], ""),
    ],
)
def test_a_place_is_the_innermost_line_of_the_checkout(frames, shown):
    assert PLACES.innermost(frames) == shown


def test_paths_in_a_text_are_those_of_the_checkout():
    text = f'File "{SITE}/lib/ops.py", line 2 and /home/repo/sub/t.py:1, but /a/home/repo/sub/u.py'
    assert (
        PLACES.in_text(text)
        == 'File "sub/src/lib/ops.py", line 2 and sub/t.py:1, but /a/home/repo/sub/u.py'
    )


@pytest.mark.parametrize(
    ("entry", "place"),
    [
        (failed("t", path="/project/lib/ops.py"), "lib/ops.py:1"),
        (
            noted(failed("t"), frames=["/project/t.py:7 in test", f"{SITE}/six.py:2"]),
            "t.py:7 in test",
        ),
        (failed("t", TRACED, path=f"{SITE}/torch/_dynamo/exc.py"), "lib/ops.py:8 in helper"),
        (wrong("t", function="lib.blend"), "lib/api.py:30"),
        (json.loads(json.dumps(died("t", frame="f")).replace("/lib", "/project")), "ops.py:3 in f"),
    ],
    ids=["error", "in another package", "fullgraph", "mismatch", "crash"],
)
def test_each_kind_of_failure_names_its_place(entry, place):
    head = run(ours(entry, places={"lib.blend": "/project/lib/api.py:30"}))
    assert json.loads(as_json(judge(head)))["tests"][0]["places"] == [place]
    for text in in_every_format(head):
        assert (place in text, "/project/" in text) == (True, False)


def test_an_error_after_a_graph_break_has_one_cause_on_whatever_line_the_break_is():
    def raised_in(function):
        return ours(noted(failed("t"), function=function), policy={"known_failures": known})

    known = []
    head, base = (run(raised_in(f"torch_dynamo_resume_in_f_at_{line}")) for line in (8, 5))
    [finding] = judge(head, base).findings
    assert (finding.verdict, finding.cause) == ("broken_trunk", "ValueError: boom (in ops.py:f)")
    as_accepted_before = "ValueError: boom (in ops.py:torch_dynamo_resume_in_f_at_5)"
    entry = KnownFailure(tests="t", cause=as_accepted_before, reason="it is old")
    assert entry.fits("t", finding.causes[0])


CANNOT_RUN = BaseAnswers(commit="base", error=Problem(message="it cannot run"))


@pytest.mark.parametrize(
    ("head", "base", "options", "words"),
    [
        (ours(failed("t")), None, {}, "run again with `--against REF`"),
        (ours(failed("t"), base=CANNOT_RUN), None, {}, "The base could not be used"),
        (ours(failed("t")), ours(passed("t")), {}, "`compileci accept --reason TEXT`"),
        (ours(passed("t"), planned=[["t", "u"]]), None, {}, "Fix what stopped the run"),
        (ours(failed("t")), ours(failed("t")), {"trunk": True}, "Trunk stays red until"),
        (
            ours(failed("t"), event="schedule", started=2e9),
            None,
            {"trunk_runs": trunk(ours(passed("t"), torch="2.15.0"))},
            "`compileci bisect`",
        ),
    ],
    ids=["unclassified", "no base", "new", "not run", "broken trunk", "upstream"],
)
def test_each_verdict_that_blocks_says_what_to_do(head, base, options, words):
    for text in in_every_format(run(head), base and run(base), **options):
        assert words in text


def test_a_failure_that_does_not_block_gets_no_advice():
    for text in in_every_format(run(ours(failed("t"))), run(ours(failed("t"), commit="base"))):
        assert "accept" not in text


@pytest.mark.parametrize(("arguments", "is_narrowed"), [(["-k", "a b"], True), (["-v"], False)])
def test_a_narrowed_run_says_so(arguments, is_narrowed):
    head = run(ours(passed("t"), pytest_args=arguments))
    assert outline.title(judge(head)).endswith("in a narrowed run") == is_narrowed
    assert ["-k 'a b'" in text for text in in_every_format(head)] == [is_narrowed] * 3


def test_the_title_and_the_table_count_alike():
    outcomes = [
        *(passed, passed, failed, wrong, died, skipped),
        lambda test: calling(passed(test), "lib.f"),
        lambda test: calling(passed(test), "lib.f", ("nonzero", 5)),
        lambda test: calling(failed(test), "lib.f", ("unique", 6)),
    ]
    tests, with_new_breaks = list("abcde"), 0
    for seed in range(300):
        draw = random.Random(seed)
        head, base = (
            run(
                ours(
                    *(draw.choice(outcomes)(test) for test in tests if draw.random() < 0.95),
                    planned=[tests],
                    commit=commit,
                    policy={"blocking": seed % 10 > 0},
                )
            )
            for commit in ("head", "base")
        )
        judgement = judge(head, base)
        [cell], title = judgement.cells, outline.title(judgement)

        def counted(nouns, title=title):
            return sum(map(int, re.findall(rf"(\d+) (?:{nouns})", title)))

        in_title = counted("passed"), counted(r"\w+ failure"), counted("missing result|not run")
        assert in_title == (cell.passed, cell.failed, cell.not_run), seed
        assert cell.passed + cell.failed + cell.skipped + cell.not_run == len(tests), seed
        with_new_breaks += any(finding.is_of_a_subject for finding in judgement.findings)
    assert with_new_breaks > 10


def test_a_function_that_crashes_is_not_said_to_be_never_called():
    places = {"lib.boom": "/lib/ops.py:1", "lib.unused": "/lib/ops.py:9"}
    head = run(ours(died("t", frame="boom"), watched=list(places), places=places))
    [cell] = json.loads(as_json(judge(head)))["cells"]
    assert cell["never_reached"] == ["lib.unused"]


def test_a_rerun_of_one_cell_does_not_speak_for_the_others():
    whole = ours(passed("t"), cell="other", base=BaseAnswers(commit="base", collected=["t"]))
    for text in in_every_format(run(whole, ours(failed("t"), pytest_args=["-k", "t"]))):
        assert "in 1 of 2 cells, only the tests" in text
        assert "run again with `--against REF`" in text


def test_a_section_tells_tests_from_their_results_in_several_cells():
    head = run(*(ours(failed("t"), cell=cell) for cell in "ab"))
    assert "UNCLASSIFIED - 2 results of 1 test, 1 cause" in terminal.summary(judge(head))
