import json
import re
import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from compileci.causes import editing, known
from compileci.common.errors import UsageError
from fakes import failed, noted, ours, passed

CELL = "compile-eager-static-stable"
FILE = f"""\
# Ours, with care.
version: 1
failures:
  # Mended by now.
  - tests: fixed
    cells: {CELL}
    cause: "OSError: old"
    reason: >
      It was
      upstream's.

  # Still there.
  - tests: [still]
    cause: "KeyError: 1 (in ops.py)"
    reason: upstream's  # says who
  - tests: elsewhere
    cause: "OSError: in other cells"
    reason: upstream's
# The end.
"""
RESULTS = [
    *(passed("fixed"), failed("still", "KeyError: 1"), passed("elsewhere")),
    *(failed("t[a: #1]"), failed("t[b]"), failed("flaky", "OSError: x"), passed("flaky")),
]


@pytest.fixture
def accept(cli, sandbox):
    path = sandbox.write("tests/known_failures.yaml", FILE)
    sandbox.write("reports/r.json", json.dumps(ours(*RESULTS, cell=CELL)))

    def call(*arguments):
        code, _, err = cli(
            "accept", sandbox.root / "reports", "--matrix", sandbox.root / "matrix.yaml", *arguments
        )
        assert code == 0, err
        return path.read_bytes().decode(errors="replace")

    def after(*results, **header):
        sandbox.write("reports/r.json", json.dumps(ours(*results, **{"cell": CELL} | header)))
        return call()

    call.path, call.after = path, after
    return call


def entries(text):
    return known.parse(
        "known.yaml", re.sub(r"""(reason"?: )(''|"")""", r"\1written", text).encode()
    )


def test_one_entry_a_cause_is_added_what_passes_is_dropped_and_comments_stay(accept):
    text = accept()
    assert [entry.tests for entry in entries(text)] == [
        ["still"],
        ["elsewhere"],
        ["t[a: #1]", "t[b]"],
    ]
    added = entries(text)[-1]
    assert (added.cells, added.torch, added.cause) == (
        ["compile-eager-static", CELL],
        ">=2.16.0",
        ["ValueError: boom (in ops.py)"],
    )
    assert all(
        comment in text for comment in ("# Ours", "# Still there.", "# says who", "# The end.")
    )
    assert accept() == text
    assert len(entries(accept("--force"))) == 2


def test_a_new_entry_still_needs_its_reason(accept):
    with pytest.raises(UsageError, match=r"known.yaml:\d+: failures\[2\].reason: say why"):
        known.parse("known.yaml", accept().encode())


@pytest.mark.parametrize(
    "content",
    [
        *(None, "", "# nothing yet", "version: 1\nfailures: []\n", "failures:\r\n", "---\n"),
        *("failures: [ ]  # none", "failures: null\nversion: 1", "failures:\n  [\n  ]\n...\n"),
        *("{}", '{"version": 1}', '{"failures": []}', "\ufeff", "  version: 1\n...\n"),
    ],
)
def test_it_starts_from_nothing(accept, content):
    accept.path.unlink() if content is None else accept.path.write_bytes(content.encode())
    assert len(entries(accept())) == 2


def test_a_dry_run_writes_nothing(accept):
    assert accept("--dry-run") == FILE


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{tests: a, cause: b}", "reason: this key is required"),
        ("{tests: a, cause: b, reason: TODO}", "say why"),
        ("{tests: a, reason: c}", "cause: this key is required"),
        ("{test: a, cause: b, reason: c}", "Did you mean 'tests'"),
        ("{tests: a, cause: b, reason: c, torch: newest}", "not a version range"),
    ],
)
def test_mistakes_in_the_file(entry, message):
    with pytest.raises(UsageError, match=f"known.yaml:2: .*{message}"):
        known.parse("known.yaml", f"failures:\n- {entry}".encode())


def test_one_reason_serves_new_entries_and_those_that_lack_one(accept):
    accept()
    text = accept("--reason", "Not ours: see #1")
    assert known.parse("known", text.encode())[-1].reason == "Not ours: see #1"
    accept.path.unlink()
    assert {e.reason for e in known.parse("known", accept("--reason=Why").encode())} == {"Why"}


def test_a_fault_of_the_newest_release_holds_for_the_nightly_and_an_older_ones_does_not(accept):
    [entry] = entries(accept.after(failed("t")))[-1:]
    assert entry.applies("compile-eager-static", "2.17.0.dev20261220+cpu")
    assert not entry.applies("compile-eager-dynamic", "2.17.0.dev20261220+cpu")
    [entry] = entries(accept.after(failed("u", "OSError: x"), torch="2.14.1"))[-1:]
    assert (entry.cells, entry.torch) == ([CELL], "==2.14.1")


@pytest.mark.parametrize(
    ("header", "stays"),
    [
        ({}, False),
        ({"options": ["--suite", "tests/test_b.py"]}, True),
        ({"pytest_args": ["-k", "b"]}, True),
        ({"deselected": ["tests/test_a.py::test_f"]}, True),
        ({"torch": "2.15.0"}, True),
    ],
)
def test_an_entry_stays_unless_all_its_tests_ran_on_its_own_build(accept, header, stays):
    accept.path.write_text(f"failures: [{{tests: tests/*, cells: {CELL}, cause: c, reason: r}}]")
    assert bool(entries(accept.after(passed("tests/test_b.py::test_g"), **header))) == stays


STYLES = [
    "- tests: {0}\n  cause: c\n  reason: {1}",
    "- {{tests: [{0}], cause: c, reason: {1}}}  # why",
    "-\n  # a note\n  reason: {1}\n  cause: |\n    two\n    - lines\n\n  tests:\n  - {0}",
]


@given(
    st.lists(st.tuples(st.sampled_from(STYLES), st.booleans()), min_size=1, max_size=4),
    st.sampled_from(["", "  "]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "\n", "\n# The end.\nversion: 1\n"]),
)
def test_an_edit_changes_no_entry_that_stays(written, indent, newline, encoding, ending):
    reasons = ["&why Caf\u00e9", *["*why"] * len(written)]
    items = [style.format(f"t{n}", reasons[n]) for n, (style, _) in enumerate(written)]
    text = f"failures:\n{textwrap.indent(chr(10).join(items), indent)}{ending}"
    content = text.replace("\n", newline).encode(encoding)
    dropped = [index for index, (_, drop) in enumerate(written) if drop]
    new = {"tests": ["a: #1"], "cause": "d", "reason": "r"}
    after = editing.edit_entries(content, dropped, [new], "")
    kept = [e for index, e in enumerate(known.parse("old", content)) if index not in dropped]
    assert known.parse("new", after) == [*kept, known.KnownFailure(**new)]
    before_the_ending = text.removesuffix(ending).replace("\n", newline).encode(encoding)
    assert dropped or after.startswith(before_the_ending)


@given(st.lists(st.booleans(), min_size=1, max_size=4), st.sampled_from([None, 2]), st.booleans())
def test_the_same_for_a_list_in_brackets(drops, indent, adds):
    old = [{"tests": f"t{n}", "cause": "c", "reason": "r"} for n in range(len(drops))]
    new = [{"tests": "new", "cause": "c", "reason": "r"}] if adds else []
    dropped = [index for index, drop in enumerate(drops) if drop]
    after = editing.edit_entries(
        json.dumps({"failures": old}, indent=indent).encode(), dropped, new, ""
    )
    kept = [entry for entry, drop in zip(old, drops, strict=True) if not drop]
    assert yaml.safe_load(after) == {"failures": kept + new}


def test_an_edit_that_would_change_an_old_entry_is_refused(accept, monkeypatch):
    real = editing.edit_entries
    monkeypatch.setattr(editing, "edit_entries", lambda *a: real(*a).replace(b"still", b"other"))
    with pytest.raises(AssertionError, match="was not written"):
        accept()
    assert accept.path.read_text() == FILE


def test_an_id_with_a_star_is_written_so_that_it_fits_only_itself(accept):
    accept.path.write_text("failures:\n- {tests: 'old[*]', cause: 'OSError: x', reason: r}\n")
    text = accept.after(failed("t[*]"), failed("t[a]"), passed("t[+]"))
    pattern, new = known.parse("file", text.replace("reason: ''", "reason: r").encode())
    assert [new.names_test(test) for test in ("t[*]", "t[a]", "t[+]")] == [True, True, False]
    assert pattern.names_test("old[+]")
    as_a_pattern = new.model_copy(update={"tests": ["t[*]"], "exact_tests": []})
    assert (as_a_pattern.covers(new), new.covers(as_a_pattern)) == (True, False)


OLD, RENAMED = (f"ValueError: boom (in ops.py:{name})" for name in ("_pick", "_choose"))


@pytest.mark.parametrize(
    "entries",
    [
        f"- tests: [a, b]\n  cause: '{OLD}'  # why\n  reason: r\n",
        f"- tests: [a, b]\n  cause:\n  - '{OLD}'  # why\n  reason: r\n",
        f"- {{tests: [a, b], cause: '{OLD}', reason: r}}  # why\n",
        f"- {{tests: [a, b], cause: &c '{OLD}', reason: r}}  # why\n"
        "- {tests: z, cause: *c, reason: r}\n",
        f"- &e {{tests: z, cause: '{OLD}', reason: r}}  # why\n- <<: *e\n  tests: [a, b]\n",
    ],
)
@pytest.mark.parametrize("other", ["_choose", "_pick"])
def test_the_cause_of_a_renamed_helper_is_updated_in_place(accept, entries, other):
    accept.path.write_text(f"failures:\n{entries}")
    text = accept.after(noted(failed("a"), function="_choose"), noted(failed("b"), function=other))
    found = {entry.tests[0]: entry.cause for entry in known.parse("file", text.encode())}
    assert found.pop("a") == ([RENAMED] if other == "_choose" else [OLD, RENAMED])
    assert (found, "# why" in text) == ({"z": [OLD]} if "z" in entries else {}, True)
