"""An excuse covers what was accepted, and no more. Any edit of the rules is flagged."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_excuses import close, error
from test_subjects import asked

from compileci.causes import known
from compileci.causes.accepting import AgainstBase, accept
from compileci.common import wildcard
from compileci.common.errors import UsageError
from compileci.common.yamlfile import is_within
from compileci.matrix import load
from compileci.matrix.settings import flatten_settings
from compileci.results.header import Policy
from compileci.triage.classify_run import judge
from compileci.triage.rule_changes import rule_changes
from fakes import calling, differing, failed, noted, ours, passed, run, verdicts, wrong
from sandbox import MATRIX

A = "t.py::a"


def matrix(text=MATRIX):
    return load.parse(Path("matrix.yaml"), text.encode())


def accepted(*entries):
    """The entries that `accept` writes for these results, as a report carries them."""
    runs = list(run(ours(*entries)).cells.values())
    edit = accept(
        Path("k"), b"", runs, matrix(), force=False, reason="r", against_base=AgainstBase()
    )
    return [each.model_dump(exclude_defaults=True) for each in known.parse("k", edit.content)]


def verdict(entry, entries, base=None, of_the_base=None, **header):
    if base:
        policy = Policy(known_failures=entries if of_the_base is None else of_the_base)
        header["base"] = asked(base, policy=policy)
    report = ours(entry, policy={"known_failures": entries}, **header)
    return verdicts(judge(run(report)))[entry["nodeid"]]


def calls(*each, test=A):
    return wrong(test, calls=each)


def with_size(call, **size):
    [found] = call.differences
    return replace(call, differences=(replace(found, size=replace(found.size, **size)),))


BEYOND = {
    "another dtype": (calls(differing()), calls(differing(), differing(dtype="int8"))),
    "another flag": (calls(differing()), calls(differing(flags=("'reflect'",)))),
    "further off": (calls(differing(100)), calls(differing(120))),
    "more elements": (calls(differing(wrong=1)), calls(differing(wrong=99))),
    "NaN": (calls(differing()), calls(differing(None))),
    "more NaN": (calls(differing(None, wrong=1)), calls(differing(None, wrong=99))),
    "an error in another dtype": (error(), error(dtype="int8")),
    "another statement": (close(0.5, statement="f(x)"), close(0.5, statement="g(x)")),
    "a test's own comparison, further off": (close(0.5), close(50.0)),
}


@pytest.mark.parametrize(("then", "now"), BEYOND.values(), ids=list(BEYOND))
def test_an_entry_excuses_what_was_accepted_and_no_more_on_any_torch(then, now):
    entries = accepted(then)
    assert verdict(then, entries, torch="2.18.0") == "known"
    assert verdict(now, entries, torch="2.18.0") == "unclassified"
    by_hand = [{key: value for key, value in each.items() if key != "accepted"} for each in entries]
    assert verdict(now, by_hand) == "known"


FAULTS = st.builds(
    differing,
    st.none() | st.floats(1e-9, 1e9),
    dtype=st.sampled_from(["uint8", "float32"]),
    wrong=st.integers(1, 99),
    flags=st.tuples(st.text()),
)


@given(st.lists(FAULTS, min_size=1, max_size=4))
def test_whatever_is_accepted_is_known(faults):
    assert verdict(calls(*faults), accepted(calls(*faults))) == "known"


def test_each_test_is_held_to_its_own_record():
    entries = accepted(calls(differing(20)), calls(differing(200), test="t.py::b"))
    assert (len(entries), verdict(calls(differing(200)), entries)) == (1, "unclassified")


def test_a_fault_cannot_grow_step_by_step():
    entries = accepted(calls(differing(100)))
    assert verdict(calls(differing(115)), entries, base=calls(differing(108))) == "new"
    before, after = (calls(with_size(differing(gap), atol=1e-5)) for gap in (100, 105))
    assert (verdict(after, [], base=before), verdict(before, [], base=before)) == (
        "new",
        "broken_trunk",
    )


def test_a_base_that_does_better_overrides_an_entry_unless_the_change_brings_that():
    entry = {"tests": A, "cause": "mismatch in blend: values off grossly", "reason": "r"}
    now = calls(differing(200))
    assert verdict(now, [entry], base=now) == "known"
    assert verdict(now, [entry], base=passed(A)) == "new"
    assert verdict(now, [entry], base=calls(differing(50))) == "new"
    assert verdict(now, [entry], base=failed(A)) == "known"
    assert verdict(now, [entry], base=passed(A), of_the_base=[]) == "known"
    assert verdict(now, [entry, entry], base=passed(A), of_the_base=[entry]) == "known"
    assert verdict(now, [entry | {"flaky": True}], base=passed(A)) == "known"


def test_a_renamed_subject_keeps_its_fault_and_its_entry():
    def of(name, gap=200):
        entry = calling(wrong(A, gap, name), name)
        entry["metadata"]["compileci_first_calls"] = {name: ["call", "result"]}
        return entry

    entries = accepted(of("lib.blur"))
    assert verdict(of("lib.smooth"), entries, base=of("lib.blur")) == "known"
    assert verdict(of("lib.smooth"), [], base=of("lib.blur")) == "broken_trunk"
    assert verdict(of("lib.smooth", 250), entries, base=of("lib.blur")) == "new"


def asserting(printout, source="assert f() == g()"):
    return noted(failed(A, printout, path="t.py"), assertion=source, statement=source)


def test_the_cause_of_an_assert_is_its_statement_and_older_entries_still_match():
    entries = accepted(asserting("assert 1 == 2"))
    assert entries[0]["cause"] == ["AssertionError: assert f() == g()"]
    assert verdict(asserting("assert 7 == 2"), entries) == "known"
    assert verdict(asserting("assert 1 == 2", "assert h()"), entries) == "unclassified"
    start = "assert 'a' == 'b'\n  - b\n  + a"
    laptop, ci = (
        f"{start}...\n  \n  ...Full output truncated (9 lines hidden)",
        start + "\n  + c" * 99,
    )
    for then, now in [(laptop, ci), (ci, laptop)]:
        older = accepted(failed(A, then, path="t.py"))
        assert verdict(asserting(now), older) == "known"
        assert verdict(asserting(now.replace("+ a", "+ z")), older) == "unclassified"


SUITE = (
    "suite: {path: t, compile: [a.*], tolerances: {a.b: {reason: r}, a.*: {atol: 2, reason: r}}}"
)
RULES = MATRIX.replace("suite: tests", SUITE)
FLAGGED = {
    "a strict tolerance deleted": ("a.b: {reason: r}, ", ""),
    "a label pinned to an older torch": ("stable: 2.16.0", "stable: 2.14.1"),
    "a nightly pinned": ("channel: nightly", "channel: nightly, date: 2026-12-01"),
    "another label first": ("torch:\n", "torch:\n  old: 2.14.1\n"),
    "a variable": ("path: t,", "path: t, env: {SLOW: 0},"),
    "an argument": ("path: t,", "path: t, args: -x,"),
    "a device's variable": ("  cpu:", "  cpu: {env: {A: b}}"),
    "a cell of trunk's": ("push: [compile-eager-static]", "push: [compile-eager-dynamic]"),
    "more retries": ("packages:", "retry: {times: 9}\npackages:"),
    "another file of known failures": ("path: t,", "path: t, known_failures: k.yaml,"),
    "a pinned requirement": ("path: t,", "path: t, requirements: [numpy<2],"),
}
HARMLESS = {
    "a comment": ("torch:\n", "# all\ntorch:\n"),
    "a reason": ("atol: 2, reason: r", "atol: 2, reason: s"),
    "a wider pattern": ("[a.*]", "[a.*, b.*]"),
    "a further label": ("stable: 2.16.0", "stable: 2.16.0\n  old: 2.14.1"),
    "a further config": ("[static, dynamic]", "[static, dynamic, auto]"),
    "a further cell": ("push: [", "push: [compile-eager-dynamic, "),
    "a larger budget": ("path: t,", "path: t, max_compiles: 20,"),
    "shards": ("packages:", "sharding: {shards: 3}\npackages:"),
    "a name for the suite": (SUITE, f"suites: {{tests: {SUITE[7:]}}}"),
}


@pytest.mark.parametrize("edit", [*FLAGGED, *HARMLESS])
def test_an_edit_of_the_matrix_is_flagged_unless_it_is_harmless(edit):
    old, new = (FLAGGED | HARMLESS)[edit]
    assert old in RULES
    settings = (
        json.dumps(flatten_settings(matrix(text))) for text in (RULES, RULES.replace(old, new))
    )
    base, head = (Policy(settings=json.loads(each)) for each in settings)
    assert bool(list(rule_changes("cell", base, head))) == (edit in FLAGGED)


@pytest.mark.parametrize(
    ("edit", "is_flagged"),
    [
        ({"reason": "other"}, False),
        ({"accepted": {A: [{"call": "uint8 3d", "off_by": 1}]}}, False),
        ({"accepted": {A: [{"call": "uint8 3d", "off_by": 3}]}}, True),
        ({"accepted": {A: [{"off_by": 2}]}}, True),
        ({"accepted": None}, True),
        ({"flaky": True}, True),
    ],
)
def test_so_is_an_edit_of_a_known_failure(edit, is_flagged):
    old = {
        "tests": A,
        "cause": "c",
        "reason": "r",
        "accepted": {A: [{"call": "uint8 3d", "off_by": 2}]},
    }
    new = {key: value for key, value in (old | edit).items() if value}
    base, head = (Policy(known_failures=[each]) for each in (old, new))
    assert bool(list(rule_changes("cell", base, head))) == is_flagged


@pytest.mark.parametrize(
    ("narrow", "wide", "expected"),
    [
        (">=2.15", ">=2.14", True),
        ("==2.16.0", "==2.16.*", True),
        ("<2.16", "", True),
        (">=2.14", ">=2.15", False),
        (">2.14.0", ">=2.15", False),
        ("==2.16.*", "==2.16.0", False),
        ("<2.17", "<2.16.5", False),
        ("", "!=2.15.1", False),
    ],
)
def test_a_range_of_versions_within_another(narrow, wide, expected):
    assert is_within(narrow, wide) == expected


def typed_entry(lines):
    text = f"failures:\n- reason: r\n  {lines}\n"
    text += "".join(f"  {key}: x\n" for key in ("tests", "cause") if f"{key}:" not in lines)
    [entry] = known.parse("k", text.encode(), ["compile-eager-static", "export-stable"])
    return entry


@pytest.mark.parametrize(
    ("written", "versions"),
    [
        ("2.16.0+cpu", ["2.16.0+cu130"]),
        ("2.16", ["2.16.0+cu130", "2.16.1"]),
        ("==2.16.1+cpu", ["2.16.1"]),
    ],
)
def test_a_version_as_people_type_it(written, versions):
    entry = typed_entry(f"torch: {written}")
    tried = ["2.15.0", "2.16.0+cu130", "2.16.1", "2.17.0"]
    assert [version for version in tried if entry.applies("c", version)] == versions


def test_ids_and_cells_without_dashes_are_a_list():
    entry = typed_entry("tests:\n    t.py::a[x y.py z]\n    u/t.py::b*\n    v.py")
    assert entry.tests == ["t.py::a[x y.py z]", "u/t.py::b*", "v.py"]
    assert typed_entry("cells:\n    compile-*\n    export-stable").cells == [
        "compile-*",
        "export-stable",
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("cells: compile-eagr-static", "k:3: .*Did you mean 'compile-eager-static'"),
        ("cells: compile_eager_static", "no cell is called"),
        ("cells: export-stabel*", "no cell is called"),
        ("cause:\n  - RuntimeError: boom", "YAML reads 'RuntimeError: boom' as a key"),
    ],
)
def test_a_mistake_in_an_entry_is_named(lines, message):
    with pytest.raises(UsageError, match=message):
        typed_entry(lines)


def test_an_entry_for_a_cell_that_is_gone_still_loads(capsys):
    typed_entry("cells: [script*, compile-inductor-*]")
    assert not capsys.readouterr().err
    typed_entry("cells: compile-eager-static-previous")
    assert "warning: k:3" in capsys.readouterr().err


@given(st.lists(st.text("ab*", max_size=9), max_size=12), st.text("ab*", max_size=12))
def test_the_index_finds_just_the_patterns_that_match(patterns, text):
    expected = {pattern for pattern in patterns if wildcard.matches(pattern, text)}
    assert sorted(wildcard.PatternIndex(patterns).matching(text)) == sorted(expected)


def test_a_failure_is_held_only_against_the_entries_that_may_name_it(monkeypatch):
    tests = [f"t.py::test_{n}_x" for n in range(300)]
    entries = [
        {"tests": f"*::{t[6:]}", "cause": "ValueError: boom (in ops.py)", "reason": "r"}
        for t in tests
    ]
    tried, matches = [], wildcard.matches
    monkeypatch.setattr(wildcard, "matches", lambda *both: tried.append(both) or matches(*both))
    report = ours(*map(failed, tests), policy={"known_failures": entries})
    assert set(verdicts(judge(run(report))).values()) == {"known"}
    assert len(tried) < 40 * len(tests)
