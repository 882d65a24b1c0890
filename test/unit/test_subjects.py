"""Graph breaks and coverage are judged by subject, and tests that fail without compiling apart."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.pipeline.base_tests import BaseTestQuery
from compileci.render import data, terminal
from compileci.render.comment import comment
from compileci.render.outline import sections, title
from compileci.results import subjects
from compileci.results.header import BaseAnswers, Header, Policy, Problem
from compileci.results.outcomes import result_of
from compileci.triage.classify_run import judge
from fakes import (
    CELL,
    calling,
    failed,
    ours,
    passed,
    policy_of,
    run,
    verdicts,
    with_signature,
    wrong,
)

F, G = "lib.f", "lib.g"
NONZERO, UNIQUE = ("nonzero", 5), ("unique", 9)
BREAK = "graph break: Dynamic shape operator: "
LENIENT = {"eager_failures": {"tests": "report", "tests/compiled": "block"}}


def calls(name, subject, *breaks, seconds=1.0, **counts):
    return calling(passed(name, seconds), subject, *breaks, **counts)


def same_call(signature, name, subject, *breaks, **counts):
    return with_signature(calls(name, subject, *breaks, **counts), subject, signature)


def warming(name, subject, *breaks):
    entry = calls(name, subject, *breaks)
    for found in entry["metadata"]["compileci"]["graph_breaks"]:
        found["warms_up"] = True
    return entry


def saving(name, subject, *breaks):
    entry = calls(name, subject, *breaks)
    for found in entry["metadata"]["compileci"]["graph_breaks"]:
        found["uses_files"] = True
    return entry


def watching(*entries, **header):
    called = {n for entry in entries for n in entry.get("metadata", {}).get("compileci_calls", ())}
    return ours(*entries, **{"watched": sorted(called)} | header)


def asked(*entries, **more):
    results = {entry["nodeid"]: result_of(entry) for entry in entries}
    found = {"policy": Policy(), "tests": entries, "subjects": subjects.compiled_subjects(results)}
    return BaseAnswers(commit="base", **found | more)


def blocking(judgement):
    return {f.nodeid: f.cause for f in judgement.findings if judgement.blocks(f.verdict)}


CHANGES = {
    "a renamed test": ([calls("a", F)], [calls("b", F, NONZERO)], {"b": f"{BREAK}nonzero"}),
    "a new test of an old break": (
        [calls("a", F, NONZERO)],
        [calls("a", F, NONZERO), calls("b", F, NONZERO)],
        {},
    ),
    "an old test that now reaches an old break": (
        [calls("a", F), calls("b", F, NONZERO)],
        [calls("a", F, NONZERO)],
        {},
    ),
    "a subject for files": ([saving("a", F, NONZERO)], [saving("a", F, NONZERO, UNIQUE)], {}),
    "one that only now uses files": (
        [calls("a", F, NONZERO)],
        [saving("a", F, NONZERO, UNIQUE)],
        {"a": f"{BREAK}unique"},
    ),
    "one that does so in only some calls": (
        [saving("a", F, NONZERO), calls("b", F)],
        [saving("a", F, NONZERO), calls("b", F, UNIQUE)],
        {"b": f"{BREAK}unique"},
    ),
    "shifted lines": ([calls("a", F, NONZERO)], [calls("b", F, ("nonzero", 50))], {}),
    "one site in other words, and without its place": (
        [calls("a", F, NONZERO)],
        [
            calls("a", F, NONZERO),
            calls("b", F, ("nonzero 2d", 5)),
            calls("c", F, ("nonzero", None)),
        ],
        {},
    ),
    "a second break of the same kind": (
        [calls("a", F, NONZERO)],
        [calls("a", F, NONZERO), calls("b", F, ("nonzero", 7))],
        {"b": f"{BREAK}nonzero"},
    ),
    "one break for another": (
        [calls("a", F, NONZERO)],
        [calls("a", F, UNIQUE)],
        {"a": f"{BREAK}unique"},
    ),
    "a break that only another subject had": (
        [calls("a", F, NONZERO), calls("b", G)],
        [calls("a", F, NONZERO), calls("b", G, NONZERO)],
        {"b": f"{BREAK}nonzero"},
    ),
    "a break that spreads to a call that had none": (
        [same_call("1", "a", F, NONZERO), same_call("2", "b", F)],
        [same_call("1", "a", F, NONZERO), same_call("2", "renamed", F, NONZERO)],
        {"renamed": f"{BREAK}nonzero"},
    ),
    "a new break, while the test of an old one is deleted": (
        [same_call("1", "a", F, NONZERO), same_call("2", "b", F)],
        [same_call("2", "b", F, ("nonzero", 7))],
        {"b": f"{BREAK}nonzero"},
    ),
    "a new test that reaches an old break by a setting": (
        [same_call("1", "a", F, NONZERO), same_call("2", "b", F)],
        [same_call("2", "b", F), same_call("2", "c", F, NONZERO)],
        {},
    ),
    "another subject fills the cache": (
        [warming("a", F, NONZERO), calls("b", G)],
        [calls("a", F), warming("b", G, NONZERO)],
        {},
    ),
    "a new break in filling a cache": (
        [warming("a", F, UNIQUE), calls("b", G)],
        [calls("a", F), warming("b", G, NONZERO)],
        {"b": f"{BREAK}nonzero"},
    ),
    "methods that have moved to a base class": (
        [same_call("1", "a", "lib.A.f"), same_call("2", "b", "lib.B.f", UNIQUE)],
        [same_call("1", "a", "lib.Base.f", NONZERO), same_call("2", "b", "lib.Base.f", UNIQUE)],
        {"a": f"{BREAK}nonzero"},
    ),
    "a class that replaces another": (
        [same_call("1", "a", "lib.A.f")],
        [same_call("2", "a", "lib.B.f", NONZERO)],
        {},
    ),
    "a function that replaces another": (
        [same_call("1", "a", F)],
        [same_call("1", "a", G, NONZERO)],
        {},
    ),
    "a new subject": ([calls("a", F)], [calls("a", F), calls("b", G, NONZERO)], {}),
    "a subject that has moved": (
        [calls("a", "lib.ops.f")],
        [calls("a", F, NONZERO)],
        {"a": f"{BREAK}nonzero"},
    ),
    "a mended test that gets further": (
        [calls("a", F), calling(failed("b"), F)],
        [calls("a", F), calls("b", F, NONZERO)],
        {},
    ),
    "a subject that begins to compile": (
        [calls("a", F, ("loop", None), left_to_eager=1), calls("b", G)],
        [calls("a", F, NONZERO, UNIQUE), calls("b", G)],
        {},
    ),
    "a subject that falls back to eager": (
        [calls("a", F)],
        [calls("b", F, NONZERO, left_to_eager=1)],
        {"b": "no longer compared: lib.f (left to eager)"},
    ),
    "a subject that is now only inside another": (
        [calls("a", F)],
        [calling(calls("a", G), F, inside=1)],
        {"a": "no longer compared: lib.f (only inside another subject)"},
    ),
    "a call that falls back to eager, though another is compared": (
        [calls("a", F)],
        [calls("a", F, left_to_eager=1), calls("b", F)],
        {"a": "no longer compared: lib.f (left to eager)"},
    ),
    "an old gap": (
        [calls("a", F, left_to_eager=1), calls("b", G)],
        [calls("a", F, left_to_eager=1), calls("b", G)],
        {},
    ),
}


@pytest.mark.parametrize("how", ["stored", "asked"])
@pytest.mark.parametrize(("base", "head", "expected"), CHANGES.values(), ids=list(CHANGES))
def test_what_a_subject_gains_or_loses_blocks(how, base, head, expected):
    if how == "stored":
        judgement = judge(run(watching(*head)), run(watching(*base, commit="base")))
    else:
        judgement = judge(run(watching(*head, base=asked(*base))))
    assert blocking(judgement) == expected
    assert judgement.conclusion == ("failure" if expected else "success")


def test_a_new_subjects_breaks_and_one_that_is_no_longer_called_are_news():
    head = ours(calls("b", G, NONZERO), watched=[F, G], base=asked(calls("a", F)))
    judgement = judge(run(head))
    assert [(each.function, each.breaks) for each in judgement.graph_changes] == [(G, (0, 1))]
    assert title(judgement) == (
        "✅ OK to merge: 1 passed, 1 of 1 function compared (1 more never called) "
        "(also: 1 function no longer called)"
    )


sites = st.lists(st.sampled_from([NONZERO, UNIQUE, ("nonzero", 7)]), unique=True)
suites = st.lists(st.tuples(st.sampled_from([F, G]), sites), min_size=3, max_size=8)


@given(suites, suites, st.randoms())
def test_neither_the_names_of_tests_nor_their_shards_change_what_blocks(base, head, random):
    def causes(prefix, shards):
        before = [calls(f"t{n}", name, *at) for n, (name, at) in enumerate(base)]
        after = [calls(f"{prefix}{n}", name, *at) for n, (name, at) in enumerate(head)]
        random.shuffle(before)
        random.shuffle(after)
        planned = [[entry["nodeid"] for entry in after[n::shards]] for n in range(shards)]
        common = {"planned": planned, "watched": [F, G]}
        reports = (
            ours(*after[n::shards], shard=n + 1, base=asked(*before[n::shards]), **common)
            for n in range(shards)
        )
        findings = judge(run(*reports)).findings
        return {(cause.subject, cause.text) for finding in findings for cause in finding.causes}

    assert causes("t", 1) == causes("renamed", 3)


@pytest.mark.parametrize(
    ("entry", "conclusion"),
    [
        (calls("a", F), "success"),
        (calls("a", F, NONZERO), "incomplete"),
        (calls("a", F, left_to_eager=1), "incomplete"),
    ],
)
def test_a_share_of_the_base_that_gave_no_answer_is_no_pass(entry, conclusion):
    common = {"planned": [["a"], ["b"]], "watched": [F, G]}
    silent = BaseAnswers(commit="base", error=Problem(message="it cannot be installed"))
    reports = (
        ours(entry, base=asked(), **common),
        ours(calls("b", G), shard=2, base=silent, **common),
    )
    judgement = judge(run(*reports))
    assert judgement.conclusion == conclusion
    assert "it cannot be installed" in terminal.summary(judgement)


def test_a_missing_shard_or_a_narrower_run_loses_no_subject():
    base = run(watching(calls("a", F), calls("b", G), commit="base"))
    inside = calling(calls("b", G), F, inside=1)
    assert blocking(judge(run(watching(inside)), base))
    assert not blocking(judge(run(watching(inside, planned=[["b"], ["a"]])), base))
    assert not blocking(judge(run(watching(inside, pytest_args=["-k", "b"])), base))


def test_a_run_of_an_earlier_release_is_judged_test_by_test():
    base = run(watching(calls("a", F), commit="base"))
    assert not blocking(judge(run(watching(calls("b", F, NONZERO), revision=1)), base))
    assert blocking(judge(run(watching(calls("a", F, NONZERO), revision=1)), base))


@given(st.sets(st.integers(0, 30)), st.sets(st.integers(0, 30)), st.integers(1, 4))
def test_the_shards_divide_the_bases_tests_and_part_no_group(head, base, shards):
    planned = [[f"t{n // 3}[{n}]" for n in head if n // 3 % shards == i] for i in range(shards)]
    units = {f"t{n // 3}[{n}]": f"t{n // 3}" for n in base}
    headers = [
        Header(cell=CELL, started=0, shard=i + 1, shards=shards, planned=planned)
        for i in range(shards)
    ]
    shares = [
        BaseTestQuery(header, [], wants_its_share=True).select_tests(units) for header in headers
    ]
    assert sorted(each for share in shares for each in share) == sorted(units)
    assert sum(len({units[each] for each in share}) for share in shares) == len(set(units.values()))


def test_one_fault_is_one_entry_with_its_subject_its_line_and_its_cheapest_test():
    slow = [wrong(f"t.py::slow[{n}]", 200 if n % 2 else 2, F) for n in range(38)]
    both = wrong("t.py::both", 200, F)
    both["call"]["also"] = [wrong("", 200, G)["call"]["crash"]]
    quick = wrong("t.py::quick", 200, F)
    quick["call"]["duration"] = 0.5
    for entry in slow:
        entry["call"]["duration"] = 0.1  # but a case only runs with its siblings
    head = ours(*slow, both, quick, families=["t.py::slow"], places={F: "/project/lib/ops.py:3"})
    judgement = judge(run(head))
    [section] = sections(judgement)
    assert [(each.subjects, each.places, each.tests[0], each.size) for each in section.groups] == [
        ([F], ["lib/ops.py:3"], "t.py::quick", 40),
        ([G], [], "t.py::both", 1),
    ]
    assert section.summary.startswith("40 tests, 2 causes")
    for text in (comment(judgement), terminal.summary(judgement)):
        assert all(part in text for part in ("lib/ops.py:3", "-- t.py::quick", "off slightly"))


def test_one_if_is_one_entry_however_dynamo_words_it():
    head = [calls("a", F, NONZERO), calls("b", G, NONZERO)]
    for entry, words in zip(head, ["generic_jump X", "Data-dependent branching"], strict=True):
        entry["metadata"]["compileci"]["graph_breaks"][0]["reason"] = words
    [section] = sections(judge(run(watching(*head, base=asked(calls("a", F), calls("b", G))))))
    assert [group.subjects for group in section.groups] == [[F, G]]


def raising(name, *subjects):
    entry = failed(name)
    crash, *also = ({**entry["call"]["crash"], "subject": subject} for subject in subjects)
    entry["call"] |= {"crash": crash, "also": also}
    return entry


def in_another_call(entry):
    crash = entry["call"]["crash"]
    crash["signature"] = "other"
    if "mismatch" in crash:
        crash["mismatch"]["calls"][0]["arguments"] = ["3"]
    return entry


def without_grad(entry):
    entry["call"]["crash"]["mismatch"]["calls"][0]["kind"]["grad_enabled"] = False
    return entry


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (raising("a", F), raising("b", F), "broken_trunk"),
        (wrong("a", 200, F), wrong("b", 200, F), "broken_trunk"),
        (raising("a", F), in_another_call(raising("b", F)), "new"),
        (wrong("a", 200, F), in_another_call(wrong("b", 200, F)), "new"),
        (raising("a", F), raising("b", G), "new"),
        (raising("a", F), raising("b", F, G), "new"),
        (failed("a"), failed("b"), "new"),
        (wrong("a", 1, F), wrong("b", 200, F), "new"),
        (wrong("a", 200, F), without_grad(wrong("b", 200, F)), "new"),
        (wrong("a", 200, "<lambda>"), wrong("b", 200, "<lambda>"), "new"),
    ],
)
def test_a_new_test_of_a_subjects_old_fault_does_not_block(old, new, verdict):
    head = ours(new, places={F: "", G: ""}, base=asked(old, collected=["a"]))
    assert verdicts(judge(run(head)))["b"] == verdict


def test_a_renamed_test_is_told_of_its_known_failure_entry():
    known = [{"tests": "a", "cause": "mismatch in lib.f: values off grossly", "reason": "r"}]
    base = asked(wrong("a", 200, F), collected=["a"])
    head = ours(wrong("b", 200, F), places={F: ""}, base=base, policy={"known_failures": known})
    assert "until its known-failure entry names this test" in comment(judge(run(head)))


def test_what_the_budget_leaves_out_is_said_and_so_is_a_lower_budget():
    base = asked(calls("a", F), policy=policy_of(max_compiles={"suite": 8}))
    entry = calls("a", F, calls=3, compared=1, over_budget=2)
    judgement = judge(run(watching(entry, base=base, policy={"max_compiles": {"suite": 1}})))
    assert title(judgement).endswith(
        "1 of 1 function compared (1 of 3 calls) (also: 1 rule relaxed)"
    )
    assert "beyond max_compiles, with no new line or kind of tensor): lib.f" in terminal.summary(
        judgement
    )


def eagerly(name, *also):
    entry = failed(name, "AttributeError: no script")
    entry["call"]["crash"]["eager"] = True
    entry["call"]["also"] = [each["call"]["crash"] for each in also]
    return entry if also else entry | {"metadata": {"compileci_eager": True}}


@pytest.mark.parametrize(
    ("entry", "base", "verdict"),
    [
        (eagerly("tests/t.py::a"), LENIENT, "eager_failure"),
        (eagerly("tests/t.py::a"), {}, "new"),
        (eagerly("tests/compiled/t.py::a"), LENIENT, "new"),
        (eagerly("tests_2/t.py::a"), LENIENT, "new"),
        (failed("tests/t.py::a"), LENIENT, "new"),
        (eagerly("tests/t.py::a", wrong("")), LENIENT, "new"),
    ],
)
def test_the_bases_matrix_can_leave_eager_failures_to_other_ci(entry, base, verdict):
    answers = asked(passed(entry["nodeid"]), policy=policy_of(**base))
    judgement = judge(run(ours(entry, policy=LENIENT, base=answers)))
    assert verdicts(judgement) == {entry["nodeid"]: verdict}
    assert ("1 rule relaxed" in title(judgement)) == (not base)


def test_an_eager_failure_beside_a_known_difference_does_not_block():
    known = [{"tests": "*", "cause": "mismatch in blend: values off grossly", "reason": "r"}]
    head = ours(eagerly("tests/t.py::a", wrong("")), policy=LENIENT | {"known_failures": known})
    assert verdicts(judge(run(head))) == {"tests/t.py::a": "known"}


def test_an_eager_failure_is_listed_once_for_all_cells_and_hides_no_new_break():
    def cell(name, *breaks, **policy):
        entry = calling(eagerly("tests/t.py::a"), F, *breaks)
        base = asked(calling(eagerly("tests/t.py::a"), F), policy=policy_of(**LENIENT, **policy))
        return watching(entry, cell=name, base=base)

    judgement = judge(run(cell("one"), cell("two", blocking=False)))
    assert "OK to merge: 1 eager failure," in title(judgement)
    assert comment(judgement).count("no script") == 1
    assert blocking(judge(run(cell("one", NONZERO)))) == {"tests/t.py::a": f"{BREAK}nonzero"}


def test_a_gap_in_one_cell_is_named_though_another_cell_compares_the_subject():
    one = ours(calls("a", F), calls("b", G), watched=[F, G, "lib.h"], cell="one")
    two = ours(calls("a", F), calls("b", G, left_to_eager=1), watched=[F, G, "lib.h"], cell="two")
    judgement = judge(run(one, two))
    assert title(judgement).endswith(
        "2 of 2 functions compared (1 in every cell; 3 of 4 calls; 1 more never called)"
    )
    assert "never called: lib.h\n  left to eager in two: lib.g" in terminal.summary(judgement)
    assert "left to eager in `two` (1): `lib.g`" in comment(judgement)
    assert (
        json.loads(data.as_json(judgement))["cells"][1]["functions"][G]["reason"] == "left to eager"
    )


def test_a_first_run_on_a_thousand_subjects_fits_a_screen_and_names_every_gap():
    names = [f"lib.module_{n // 20}.function_{n}" for n in range(1000)]
    entries = [calling(wrong(f"t.py::t{n}", function=names[n]), names[n]) for n in range(60)]
    judgement = judge(run(ours(*entries, watched=names)))
    text = comment(judgement)
    assert all(f"`{name.rpartition('.')[2]}`" in text for name in names[60:])
    assert "  - `lib.module_49` (20): `function_980`, " in text
    visible = re.sub(r"(?s)(<details><summary>[^\n]*).*?</details>", r"\1", text)
    assert len(list(filter(None, visible.splitlines()))) <= 16
    brief = terminal.summary(judgement, "reports")
    assert len(brief.splitlines()) <= 80
    assert "compileci accept reports" in brief.partition("NEXT")[2]
    whole = terminal.summary(judgement)
    assert "never called (940): 20 in lib.module_10, " in brief
    assert all(name.rpartition(".")[2] in whole for name in names)
    assert max(map(len, whole.partition("FUNCTIONS")[2].splitlines())) < 200
