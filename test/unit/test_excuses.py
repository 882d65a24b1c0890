"""What the base may excuse, and that less evidence never makes a run greener."""

import json
import random
from dataclasses import replace

import pytest

from compileci.render.outline import title
from compileci.results import folding
from compileci.results.header import BaseAnswers, Policy, Problem
from compileci.results.outcomes import result_of
from compileci.results.subjects import compiled_subjects
from compileci.triage.classify_run import judge
from compileci.triage.trend import trends
from fakes import (
    CELL,
    after,
    calling,
    died,
    differing,
    failed,
    noted,
    ours,
    passed,
    plain,
    run,
    skipped,
    trunk,
    verdicts,
    wrong,
)

A, B = "t.py::a", "t.py::b"
AVX2, AVX512 = ({"cpu_capability": name} for name in ("AVX2", "AVX512"))


def verdict(head, base, **of_the_base):
    return verdicts(judge(run(ours(head)), run(ours(base, commit="base", **of_the_base))))[A]


def calls(*each, **more):
    return wrong(A, calls=each, **more)


def close(gap, count=1, **keys):
    lines = f"Mismatched elements: {count} / 9\nGreatest absolute difference: {gap} at"
    return noted(failed(A, f"AssertionError: Tensor-likes are not close!\n{lines}"), **keys)


def error(name="_pick", arguments=("0.3",), **options):
    message = f'Unsupported: jump\nfrom user code:\n  File "/p/lib.py", line 2, in {name}'
    kind = differing(**options).kind
    return noted(failed(A, message), subject="lib.f", kind=kind, arguments=arguments)


def bound(value):
    return failed(A, f"assert {value} < 1e-05")


def items(*names):
    text = close(0.5)["call"]["crash"]["message"]
    return noted(failed(A, "AssertionError: mine"), comparisons=[(name, text) for name in names])


def sized(**size):
    call = differing()
    found = replace(call.differences[0], size=replace(call.differences[0].size, **size))
    return calls(replace(call, differences=(found,)))


def at(*paths):
    [found] = differing().differences
    return calls(replace(differing(), differences=tuple(replace(found, path=p) for p in paths)))


ONE, OTHER = {"arguments": ("0.3",), "number": 1}, {"arguments": ("0.7",), "number": 2}
EXCUSED = {
    "the same": (calls(differing(50)), calls(differing(50))),
    "smaller": (calls(differing(1)), calls(differing(50))),
    "fewer calls": (calls(differing(**ONE)), calls(differing(**ONE), differing(**OTHER))),
    "a new call of its kind": (calls(differing(60, **OTHER)), calls(differing(50, **ONE))),
    "one more flag": (calls(differing(flags=("True", "None"))), calls(differing(flags=("True",)))),
    "a renamed helper": (error("_choose"), error()),
    "a renamed raiser": (noted(failed(A), function="_b"), noted(failed(A), function="_a")),
    "nearer to its bound": (bound("0.5000000001234"), bound("tensor(1.2, grad_fn=<MaxBackward1>)")),
    "a renamed attribute": (at("self._b"), at("self._a")),
    "fewer items": (items("b"), items("a", "b")),
    "a helper that is gone": (noted(error("_choose"), functions=["_choose"]), error()),
    "nearer": (close(0.001, statement="f(x)"), close(0.5, statement="f(x)")),
}
NEW = {
    "further off": (calls(differing(60)), calls(differing(50))),
    "NaN": (calls(differing(None)), calls(differing(250))),
    "more elements": (calls(differing(wrong=20)), calls(differing())),
    "another dtype": (calls(differing(), differing(dtype="float16")), calls(differing())),
    "another flag": (calls(differing(flags=("True",))), calls(differing(flags=("False",)))),
    "as bad as another call": (
        calls(differing(200, **ONE), differing(200, **OTHER)),
        calls(differing(20, **ONE), differing(200, **OTHER)),
    ),
    "a check that only another call fails": (
        calls(differing(**ONE)),
        calls(differing(check="gradient values", **ONE), differing(**OTHER)),
    ),
    "a call that was right": (
        calls(differing(**ONE), differing(**OTHER), tally={"one": [1, 1], "other": [1, 1]}),
        calls(differing(**ONE), tally={"one": [1, 1], "other": [1, 0]}),
    ),
    "an error in another dtype": (error(dtype="float16"), error()),
    "another public function": (noted(failed(A), function="b"), noted(failed(A), function="a")),
    "another helper of torch": tuple(
        noted(failed(A, path="/site-packages/torch/ir.py"), function=name) for name in ("_b", "_a")
    ),
    "another statement": (close(0.5, statement="f(x)"), close(0.5, statement="g(x)")),
    "further from its bound": (bound("0.90000000001234"), bound("0.00020000001234")),
    "another long number": tuple(failed(A, f"assert 0.{n}0000000001 == 1") for n in (2, 9)),
    "one more attribute": (at("self._a", "self._b"), at("self._a")),
    "one more item": (items("a", "b"), items("b")),
    "NumPy's whole number": (close("100."), close(1.0000001)),
    "worse beside a NaN": (sized(gap=None, finite_gap=100), sized(gap=None, finite_gap=1)),
    "other elements": (sized(extent=(50, 58)), sized(extent=(0, 8))),
    "a second helper": tuple(noted(error(n), functions=["_a", "_b"]) for n in ("_a", "_b")),
    "a larger gap": (close(5.0), close(0.5)),
    "more of them": (close(0.5, 9), close(0.5)),
}


@pytest.mark.parametrize("case", [*EXCUSED, *NEW])
def test_the_base_excuses_only_what_it_has_in_the_same_place_and_no_less(case):
    assert verdict(*(EXCUSED | NEW)[case]) == ("new" if case in NEW else "broken_trunk")


def test_plain_reports_tell_two_bare_assertions_apart():
    first = "def a():\n>   assert ok\nE   assert False"
    second = first.replace(">", "    assert ok\n>")
    head, base = (plain(failed(A, "assert False", longrepr=text)) for text in (first, second))
    assert verdicts(judge(run(head), run(base))) == {A: "new"}
    assert verdicts(judge(run(base), run(base))) == {A: "broken_trunk"}


def test_an_outdated_entry_is_named():
    entry = {"tests": A, "cause": "Unsupported: jump (tracing _pick)", "reason": "r"}
    head = ours(error("_choose"), policy={"known_failures": [entry]})
    [finding] = judge(run(head), run(ours(error(), commit="base"))).findings
    assert finding.evidence.endswith(f"`compileci accept` updates it: {entry['cause']}")


def test_reports_of_the_first_release_excuse_no_wrong_result_of_a_later_one():
    assert verdict(wrong(A), wrong(A), revision=1) == "unclassified"
    assert verdict(failed(A), failed(A), revision=1) == "broken_trunk"


@pytest.mark.parametrize(
    ("gap", "gap_of_the_base", "expected"),
    [(200, 200, "broken_trunk"), (200, 50, "new"), (5, 200, "new")],
)
def test_among_them_a_fault_must_have_the_same_cause_and_be_no_worse(
    gap, gap_of_the_base, expected
):
    head, base = (run(ours(wrong(A, each), revision=1)) for each in (gap, gap_of_the_base))
    assert verdicts(judge(head, base)) == {A: expected}


def test_among_them_a_new_graph_break_shows_on_any_processor():
    def report(breaks, processor):
        machine = {"cpu_capability": processor}
        return run(ours(passed(A, breaks=breaks), revision=1, machine=machine))

    found = judge(report(["jump"], "AVX2"), report([], "AVX512"), trunk=True)
    assert verdicts(found) == {A: "new"}


def test_a_run_is_not_its_own_base():
    report = ours(failed(A))
    assert verdicts(judge(run(report), run(report))) == {A: "unclassified"}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([], "new"),
        ([after(B, failed(A), replay=True)], "new"),
        ([after(B, failed(A), replay=True), after(B, passed(A), replay=True)], "flaky"),
    ],
)
def test_passing_alone_is_not_enough_to_be_flaky(later, expected):
    head = ours(passed(B), after(B, failed(A)), passed(A), *later)
    assert verdicts(judge(run(head), run(ours(passed(A), passed(B))))) == {A: expected}


def test_a_result_is_evidence_only_for_the_processor_that_ran_that_test():
    def base(shard, test, machine):
        return ours(failed(test), planned=[[A], [B]], shard=shard, machine=machine, commit="base")

    stored = run(base(1, A, AVX2), base(2, B, AVX512))
    judgement = judge(run(ours(failed(A), failed(B), machine=AVX2)), stored)
    assert verdicts(judgement) == {A: "broken_trunk", B: "unclassified"}
    assert "other processor features" in judgement.findings[1].evidence
    history = trunk(
        ours(failed(A), commit="c", machine=AVX2), ours(passed(A), commit="c", machine=AVX512)
    )
    assert verdicts(judge(run(ours(failed(A), machine=AVX2)), trunk_runs=history)) == {
        A: "unclassified"
    }


def test_a_narrowed_run_says_nothing_of_the_tests_that_it_left_out():
    whole = ours(failed(A), passed(B), commit="base", torch="2.15.0")
    narrowed = ours(passed(B), commit="base", pytest_args=["-k", "b"])
    assert verdicts(judge(run(ours(failed(A), passed(B))), run(narrowed))) == {A: "unclassified"}
    assert "removed" not in title(judge(run(narrowed), trunk_runs=trunk(whole)))
    [table] = trends(trunk(whole, narrowed)(CELL), 5)
    assert table.difference(CELL) is None
    [table] = trends(trunk(whole, ours(failed(A), passed(B)), narrowed)(CELL), 5)
    assert [count.failing for count in table.rows[CELL]] == [1, 1]


@pytest.mark.parametrize("target", ["kept", "gone"])
def test_a_folder_of_reports_that_is_a_link_is_named(tmp_path, target):
    for folder in ("reports/one", "kept"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "r.json").write_text(json.dumps(ours(passed(A))))
    (tmp_path / "reports/two").symlink_to(tmp_path / target)
    judgement = judge(folding.read_run(tmp_path / "reports"))
    assert (judgement.exit_code, judgement.obstacles[0].message[:13]) == (3, "two is a link")


def test_a_folder_of_reports_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    def scandir(path, real=folding.os.scandir):
        if str(path).endswith("two"):
            raise PermissionError(13, "Permission denied", path)  # whoever runs this test
        return real(path)

    (tmp_path / "two").mkdir()
    (tmp_path / "r.json").write_text(json.dumps(ours(passed(A))))
    monkeypatch.setattr(folding.os, "scandir", scandir)
    [obstacle] = judge(folding.read_run(tmp_path)).obstacles
    assert (obstacle.blocks, "two cannot be read" in obstacle.message) == (True, True)


TESTS = [f"t.py::{name}" for name in "abcd"]
OUTCOMES = [
    *[passed] * 5,
    *[lambda test: calling(passed(test), "lib.f")] * 3,
    skipped,
    failed,
    lambda test: failed(test, "KeyError: 1"),
    lambda test: wrong(test, 50),
    lambda test: died(test, frame="f"),
    lambda test: calling(passed(test), "lib.f", ("aten.nonzero", 3)),
]
#: No base has any of these.
FRESH = [
    lambda test: failed(test, "OSError: fresh"),
    lambda test: wrong(test, 200),
    lambda test: wrong(test, function="other"),
    died,
]


class World:
    """A change with its retries, and all that is known of its base and of trunk."""

    def __init__(self, draw):
        base = {test: draw.choice(OUTCOMES)(test) for test in TESTS if draw.random() < 0.8}
        self.base = list(base.values())
        self.attempts = {}
        for test in TESTS:
            first = (
                base[test] if test in base and draw.random() < 0.7 else draw.choice(OUTCOMES)(test)
            )
            first = after("t.py::a", first) if test != TESTS[0] and draw.random() < 0.3 else first
            self.attempts[test] = [first]
            if first["outcome"] == "failed":
                retries = [
                    [],
                    [first],
                    [passed(test)],
                    [passed(test), after(TESTS[0], passed(test), replay=True)],
                ]
                self.attempts[test] += draw.choice(retries)
        self.flaky = draw.choice(TESTS)
        self.policy = {"blocking": draw.random() < 0.9}
        self.stored = {"torch": draw.choice(["2.16.0", "2.16.0", "2.15.0"])}
        self.stored["machine"] = draw.choice([AVX2, AVX2, AVX512])
        pieces = ["answers", "stored", "stored shard", "record", "flakes", "shard", "replays"]
        self.has = {piece for piece in pieces if draw.random() < 0.8}

    def conclusion(self, without=()):
        has = self.has.difference(without)
        answers = BaseAnswers(commit="base", error=Problem(message="it cannot run"))
        if "answers" in has:
            tests = [entry["nodeid"] for entry in self.base]
            policy = Policy(cells=[CELL], **self.policy)
            subjects = compiled_subjects({entry["nodeid"]: result_of(entry) for entry in self.base})
            answers = BaseAnswers(
                commit="base", policy=policy, collected=tests, tests=self.base, subjects=subjects
            )
        entries = [
            entry
            for attempts in self.attempts.values()
            for entry in attempts
            if "replays" in has or "compileci_replay" not in entry.get("metadata", {})
        ]
        head = self._shards(entries, "shard" in has, base=answers, machine=AVX2)
        of_base = {"commit": "base", "policy": self.policy, **self.stored}
        stored = (
            self._shards(self.base, "stored shard" in has, **of_base) if "stored" in has else []
        )
        history = [ours(*self.base, **of_base)] if "record" in has else []
        if "flakes" in has:
            history.append(ours(failed(self.flaky), passed(self.flaky), commit="old", machine=AVX2))
        return judge(run(*head), run(*stored), trunk_runs=trunk(*history)).conclusion

    @staticmethod
    def _shards(entries, has_both, **header):
        tests = sorted({entry["nodeid"] for entry in entries})
        planned = [tests[:2], tests[2:]]
        return [
            ours(
                *(e for e in entries if e["nodeid"] in own), planned=planned, shard=shard, **header
            )
            for shard, own in enumerate(planned[: 1 + has_both], start=1)
        ]


def test_one_more_failure_or_less_evidence_never_turns_a_red_run_green():
    conclusions = []
    for seed in range(800):
        draw = random.Random(seed)
        world = World(draw)
        conclusions.append(before := world.conclusion())
        pieces, was_red = draw.sample(sorted(world.has), len(world.has)), before != "success"
        for number in range(1, len(pieces) + 1):
            is_red = world.conclusion(without=pieces[:number]) != "success"
            assert is_red or not was_red, (seed, pieces[:number])
            was_red = is_red
        test = draw.choice(TESTS)
        world.attempts[test].append(draw.choice(FRESH)(test))
        is_flaky = world.attempts[test][0]["outcome"] == "passed" or len(world.attempts[test]) > 2
        if before != "success" or (world.policy["blocking"] and not is_flaky):
            assert world.conclusion() != "success", seed
    assert min(map(conclusions.count, ["success", "failure", "incomplete"])) > 20
