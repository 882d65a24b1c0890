"""Verdicts on recompiles and on the work of compiling, and what `speed` makes of its laps."""

import random

import pytest

from compileci.protocol.saved import CallOnDisk, Lap, PreparedCall
from compileci.render.comment import comment
from compileci.render.recompiles import WHY_NOT
from compileci.tools.speed import figures
from compileci.triage.classify_run import judge
from fakes import calling, ours, passed, run, trunk, verdicts

F = "lib.f"


def compiled(test, recompiles=None, *, repeats=2, call="a", guard="self.calls == 1", nodes=10):
    entry = calling(passed(test), F)
    stats = entry["metadata"]["compileci"]
    stats["work"] = {F: {"a": {"graphs": 1, "nodes": nodes, "guards": 40, "kernels": 1}}}
    if recompiles is not None:
        counts = {"repeats": repeats, "recompiles": recompiles}
        place = {"guard": guard if recompiles else "", "where": "/project/lib.py:7 in forward"}
        stats["repeated"] = [{"subject": F, "call": call, **counts, **place}]
    return entry


def judged(before, after, base=None, head=None):
    axes = {"axes": {"kind": "compile"}, "watched": [F]}
    return judge(
        run(ours(*after, **axes | (head or {}))),
        run(ours(*before, commit="base", **axes | (base or {}))),
    )


@pytest.mark.parametrize(
    ("before", "after", "blocks"),
    [
        (compiled("t", 0), compiled("renamed", 2), True),
        (compiled("t", 1), compiled("t", 2), True),
        (compiled("t", 0), compiled("t", 1, call="b"), True),
        (compiled("t", 2), compiled("t", 2, call="b", guard="self.other == 1"), True),
        (compiled("t", 2), compiled("t", 2, call="b", guard="self.calls == 7"), False),
        (compiled("t", 2), compiled("t", 2, guard="self.steps == 1"), False),
        (compiled("t", 1, repeats=1), compiled("t", 2), False),
        (compiled("t"), compiled("t", 2), False),
    ],
)
def test_only_a_recompile_that_the_base_is_known_to_lack_blocks(before, after, blocks):
    assert judged([before], [after]).conclusion == ("failure" if blocks else "success")


def test_not_measured_is_never_zero():
    assert "recompiles not measured → 2" in comment(judged([compiled("t")], [compiled("t", 2)]))
    lost = judged([compiled("t", 0)], [compiled("t")])
    assert lost.loosened == {"function no longer checked for recompiles": [F]}
    assert f"Not measured, as {WHY_NOT}: `{F}`" in comment(lost)


def test_a_repeat_is_held_only_against_repeats_of_its_own_way():
    before, after = compiled("t", 0), compiled("t", 1)
    after["metadata"]["compileci"]["repeated"][0]["way"] = "other sizes"
    assert judged([before], [after]).conclusion == "success"


def changed(entry, *, code="one", **fields):
    stats = entry["metadata"]["compileci"]
    stats["code"] = {F: {"forward": code}}
    stats["repeated"][0] |= fields
    return entry


@pytest.mark.parametrize(
    ("before", "after", "blocks"),
    [
        ([changed(compiled("t", 0), test="t")], changed(compiled("u", 1), test="u"), False),
        ([changed(compiled("t", 0), test="t")], changed(compiled("t", 1), test="t"), True),
        ([changed(compiled("t", 0), test="t")], changed(compiled("u", 1), code="two"), True),
        (
            [changed(compiled("t", 0), test="t"), changed(compiled("u", 1), test="u")],
            changed(compiled("t", 1), test="t"),
            True,
        ),
        (
            [changed(compiled("t", 0), test="t"), changed(compiled("u", 1), is_global=True)],
            changed(compiled("t", 1), test="t", is_global=True),
            False,
        ),
    ],
    ids=["new test", "other constructor", "other code", "other instance", "global cache"],
)
def test_a_recompile_is_new_by_its_very_call_or_else_by_changed_code(before, after, blocks):
    assert ("new" in verdicts(judged(before, [after])).values()) == blocks


@pytest.mark.parametrize("old_one_stays", [False, True])
def test_a_global_cache_may_be_renamed_but_a_second_one_is_new(old_one_stays):
    old = changed(compiled("u", 1), test="u", is_global=True)
    new = changed(compiled("t", 1), test="t", is_global=True, where="/project/lib.py:9 in other")
    before = [changed(compiled("t", 0), test="t"), old]
    after = [new, old if old_one_stays else changed(compiled("u", 0), test="u")]
    assert ("new" in verdicts(judged(before, after)).values()) == old_one_stays


def in_a_series(test, graphs, *, before=0, key="k", guard="self.beta == 0.9"):
    """An entry with a call for each digit: 1 needs a new graph, 0 does not, and - is not chosen."""
    entry, calls, total = compiled(test, 0), {}, before
    for number, digit in enumerate(graphs, 1):
        if digit != "-":
            total += int(digit)
            call = {"series": "s", "keys": [key], "graphs": int(digit), "total": total}
            calls[str(number)] = call | ({"guard": guard} if int(digit) and total > 1 else {})
    entry["metadata"]["compileci"]["compiled_calls"] = {F: calls}
    return entry


@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        ([in_a_series("t", "1000")], [in_a_series("t", "1111")], ["t"]),
        ([in_a_series("t", "1100")], [in_a_series("t", "1110")], ["t"]),
        ([in_a_series("t", "1100")], [in_a_series("t", "1010")], []),
        ([in_a_series("t", "10--")], [in_a_series("t", "1011")], []),
        ([in_a_series("t", "110")], [in_a_series("t", "1-1")], []),
        ([in_a_series("t", "1000")], [in_a_series("t", "1111", key="edited")], []),
        (
            [in_a_series("a", "1"), in_a_series("b", "0", before=1)],
            [in_a_series("a", "1"), in_a_series("b", "1", before=1)],
            ["b"],
        ),
        (
            [in_a_series("a", "11"), in_a_series("b", "00", before=2)],
            [in_a_series("b", "11")],
            [],
        ),
    ],
    ids=["all", "one", "moved", "more calls", "fewer calls", "edited", "next case", "case removed"],
)
def test_more_graphs_for_the_same_calls_are_a_new_recompile(before, after, new):
    found = verdicts(judged(before, after))
    assert [test for test, verdict in found.items() if verdict == "new"] == new


def test_growth_names_its_guard_and_remedy_and_needs_an_answer():
    runs = [in_a_series("t", "1000")], [in_a_series("t", "1111")]
    text = comment(judged(*runs))
    assert "needed 1 graph on the base, and now need 4" in text
    assert "self.beta == 0.9" in text
    assert "Keep a float that changes in a tensor" in text
    assert judged(*runs, base={"policy": {"recompiles": "report"}}).conclusion == "success"
    assert judged(*runs, base={"torch": "2.15.0"}).conclusion == "incomplete"


def test_only_the_bases_matrix_can_let_a_recompile_pass():
    lenient = {"policy": {"recompiles": "report"}}
    runs = [compiled("t", 0)], [compiled("t", 2)]
    assert judged(*runs, base=lenient).conclusion == "success"
    assert judged(*runs, head=lenient).conclusion == "failure"


@pytest.mark.parametrize("base", [{"revision": 1}, {"torch": "2.15.0"}])
def test_a_base_that_cannot_answer_is_no_pass(base):
    assert judged([compiled("t")], [compiled("t", 2)], base=base).conclusion == "incomplete"


def test_far_more_work_is_news_and_blocks_only_if_the_matrix_asks():
    before, strict = [compiled("t")], {"policy": {"compile_work": "block"}}
    news = judged(before, [compiled("t", nodes=30)])
    assert (news.conclusion, "nodes 10 → 30" in comment(news)) == ("success", True)
    assert verdicts(judged(before, [compiled("t", nodes=30)], strict, strict)) == {"t": "new"}
    assert not judged(before, [compiled("t", nodes=19)], strict, strict).graph_changes
    elsewhere = strict | {"torch": "2.15.0"}
    assert judged(before, [compiled("t")], elsewhere, strict).conclusion == "incomplete"


def test_history_of_another_config_with_the_same_name_is_no_evidence():
    def verdict(options):
        earlier = ours(compiled("t", 0), commit="base", axes={"options": ""}, event="push")
        now = ours(compiled("t", 2), axes={"options": options}, event="push")
        return verdicts(judge(run(now), trunk_runs=trunk(earlier)))

    assert (verdict(""), verdict('{"freezing": true}')) == ({"t": "new"}, {})


def timing(rng, seconds):
    laps = [
        Lap(2e-3 * rng.lognormvariate(0, 0.2), seconds * rng.lognormvariate(0, 0.2))
        for _ in range(21)
    ]
    prepared = PreparedCall(compile_seconds=3 * rng.lognormvariate(0, 0.2), largest=10**6)
    return figures.Timing(CallOnDisk(F, "t"), prepared, laps)


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_no_change_and_a_doubled_time_is(seed):
    rng = random.Random(seed)

    def changes(factor):
        """Each process is also a little faster or slower throughout."""
        pairs = [
            [timing(rng, s * rng.uniform(0.95, 1.05)) for s in (factor * 1e-3, 1e-3)]
            for _ in range(3)
        ]
        return figures.confirmed_changes([figures.changes_beyond_noise(*pair) for pair in pairs])

    assert not any(changes(1) for _ in range(100))
    assert changes(2) == {"compiled": pytest.approx(2, rel=0.2)}


def test_compiling_pays_once_the_saved_time_covers_it():
    def of(compiled):
        prepared = PreparedCall(compile_seconds=4, largest=10**6)
        return figures.Timing(CallOnDisk(F, "t"), prepared, [Lap(0.5, compiled)] * 7)

    assert (of(0.25).speedups[1], of(0.25).pays_after, of(0.6).pays_after) == (2, 16, None)
