"""What the results page says of each subject, and of each kind of failure."""

import pytest
from playwright.sync_api import expect

from fakes import calling, died, failed, noted, ours, passed, with_signature, wrong
from made_up import EAGER, INDUCTOR, case, checking
from reading import grid, table

WATCHED = ["lib.a", "lib.b"]


def with_counts(entry, **counts):
    entry["metadata"]["compileci"] |= counts
    return entry


def repeating(test, subject, recompiles):
    call = {"subject": subject, "call": "c", "repeats": 2, "recompiles": recompiles}
    call |= {"guard": "self.calls == 1", "where": "", "way": "same arguments"}
    return with_counts(calling(passed(test), subject), repeated=[call])


def headings(page, section):
    return page.locator(f"{section} .entry > summary").all_text_contents()


@pytest.mark.parametrize(
    ("options", "sign", "reason"),
    [
        ({"planned": [["t.py::a"], ["t.py::b"]]}, "✓?", "there is no report of shard 2/2"),
        ({"pytest_args": ["-k", "a"]}, "✓", "only the tests of -k a were run"),
    ],
    ids=["a missing shard", "a narrowed run"],
)
def test_a_subject_whose_tests_may_not_have_run_is_unknown(show, options, sign, reason):
    first = calling(passed("t.py::a"), "lib.a")
    others = calling(passed("t.py::a"), "lib.a"), checking("lambda", passed("t.py::c"))
    page = show(
        {
            EAGER: ours(first, cell=EAGER, watched=WATCHED, **options),
            INDUCTOR: ours(*others, cell=INDUCTOR, watched=WATCHED),
        }
    )
    assert grid(page)[-3:] == [["lambda", "?", "✓"], ["lib.a", sign, "✓"], ["lib.b", "?", "○"]]
    assert table(page, "#functions")[0][-1] == (
        f"unknown, because {reason} (in {EAGER}); never called (in {INDUCTOR})"
    )
    page.get_by_role("button", name=f"lib.b in {EAGER}").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"unknown, because {reason}")


def test_a_missing_result_is_never_shown_as_a_pass(show):
    planned = [[case("crop-a"), case("crop-b")]]
    done = checking("crop", passed(case("crop-a")))
    page = show({EAGER: ours(done, cell=EAGER, planned=planned)})
    expect(page.locator("h1")).to_contain_text("Incomplete")
    expect(page.locator(".matrix thead th").last).to_contain_text("incomplete")
    assert grid(page) == [["crop", "!"]]


def test_a_failure_that_a_narrower_run_has_not_settled_keeps_its_square(show):
    def cell(*entries, **options):
        return ours(*entries, cell=EAGER, watched=WATCHED, **options)

    broken = calling(wrong("t.py::b[1]", function="lib.b"), "lib.b")
    earlier = cell(broken, calling(passed("t.py::b[2]"), "lib.b"))
    later = cell(calling(passed("t.py::b[2]"), "lib.b"), pytest_args=["-k", "2"])
    page = show({f"{EAGER}/.earlier/1": earlier, EAGER: later}, fragment="#show=blocking")
    assert grid(page) == [["lib.b", "≠ 1/2"]]
    expect(page.locator("#causes")).to_contain_text("this is from an earlier run")


def test_a_case_that_reuses_a_graph_has_its_break_unless_it_has_shown_a_whole_one(show):
    entries = [
        calling(passed("t.py::a[first]"), "lib.a", ("nonzero", 3)),
        calling(passed("t.py::a[reuses]"), "lib.a"),
        with_signature(calling(passed("t.py::a[whole]"), "lib.a"), "lib.a", "another call"),
        calling(passed("t.py::another_group"), "lib.a"),
    ]
    page = show({EAGER: ours(*entries, cell=EAGER, watched=["lib.a"])})
    page.locator("[data-square]").click()
    assert page.locator("dialog li").all_text_contents() == [
        "◐ t.py::a[first] passes with graph breaks",
        "◐ t.py::a[reuses] passes with graph breaks",
        "✓ t.py::a[whole] passes",
        "✓ t.py::another_group passes",
    ]


def test_each_kind_of_failure_has_its_own_sign_and_a_heading_that_names_its_function(show):
    crash = died("t.py::crash")
    crash["call"]["subjects"] = [["lib.crashes", ""]]
    head = [
        calling(wrong("t.py::wrong", function="lib.differs"), "lib.differs"),
        calling(noted(failed("t.py::error"), subject="lib.raises"), "lib.raises", failed=1),
        crash,
        calling(passed("t.py::break"), "lib.breaks", ("nonzero", 3)),
        repeating("t.py::recompile", "lib.recompiles", 2),
        failed("t.py::eager", "KeyError: 1") | {"metadata": {"compileci_eager": True}},
        calling(noted(failed("t.py::old", "OSError: no"), subject="lib.old"), "lib.old", failed=1),
    ]
    base = [
        *map(passed, ["t.py::wrong", "t.py::error", "t.py::crash", "t.py::eager"]),
        calling(passed("t.py::break"), "lib.breaks"),
        repeating("t.py::recompile", "lib.recompiles", 0),
        head[-1],
    ]
    watched = [f"lib.{name}" for name in ("differs", "raises", "crashes", "breaks", "recompiles")]
    options = {"cell": EAGER, "watched": [*watched, "lib.old"]}
    page = show(
        {EAGER: ours(*head, **options)}, base={EAGER: ours(*base, commit="base", **options)}
    )
    assert dict(grid(page)) == {
        "lib.differs": "≠",
        "lib.raises": "✕",
        "lib.crashes": "↯",
        "lib.breaks": "‖",
        "lib.recompiles": "↻",
        "other tests": "E",
        "lib.old": "(✕)",
    }
    assert sorted(each.removesuffix(" 1 test in 1 cell") for each in headings(page, "#causes")) == [
        "(✕) error broken trunk unrelated OSError: no (in ops.py) in lib.old",
        "E fails without compiling too new KeyError: 1 (in ops.py)",
        "‖ graph break new graph break: Dynamic shape operator: nonzero in lib.breaks",
        "↯ crash or timeout new crash (SIGSEGV) in lib.crashes",
        "↻ recompile new recompile: self.calls == <n> in lib.recompiles",
        "≠ wrong result new mismatch in lib.differs: values off grossly",
        "✕ error new ValueError: boom (in ops.py) in lib.raises",
    ]
    assert headings(page, "#breaks") == [
        "Dynamic shape operator: nonzero in lib.breaks 1 test in 1 cell"
    ]
    expect(page.locator(".legend li")).to_have_count(7)


def test_a_fixed_failure_is_in_the_header_and_not_among_the_failures(show):
    base = ours(checking("blur", failed(case("blur"))), cell=EAGER, commit="base")
    head = ours(checking("blur", passed(case("blur"))), cell=EAGER)
    page = show({EAGER: head}, base={EAGER: base})
    expect(page.locator("header")).to_contain_text("Fixed: 1 test passes now in 1 cell")
    expect(page.locator("#causes")).to_contain_text("No test has failed")
    page.locator("[data-square]").click()
    for part in ("#news", "dialog"):
        assert headings(page, part) == ["✓ fixed was ValueError: boom (in ops.py) 1 test in 1 cell"]


def test_a_failure_counts_against_a_subject_only_if_it_can_be_of_no_other(show):
    both = noted(failed("t.py::both"), subject="lib.a")
    both["call"]["also"] = [both["call"]["crash"] | {"subject": "lib.b"}]
    for name in ("lib.a", "lib.b"):
        calling(both, name, failed=1)
    either = calling(calling(failed("t.py::either", "KeyError: 1"), "lib.d"), "lib.e")
    entries = [calling(both, "lib.c"), either, calling(passed("t.py::alone"), "lib.d")]
    page = show({EAGER: ours(*entries, cell=EAGER, watched=[f"lib.{n}" for n in "abcde"])})
    assert grid(page) == [
        ["lib.a", "✕"],
        ["lib.b", "✕"],
        ["other tests", "✕"],
        ["lib.d", "✕?"],
        ["lib.e", "✕?"],
        ["lib.c", "✓"],
    ]
    for subject, error in [("lib.b", "ValueError: boom"), ("lib.d", "KeyError: 1")]:
        page.get_by_role("button", name=f"{subject} in").click()
        expect(page.get_by_role("dialog")).to_contain_text(error)
        page.keyboard.press("Escape")
        page.wait_for_function("() => !history.state")


def test_a_checked_function_that_a_pattern_matches_has_one_row(show):
    place = "/project/lib.py:3"
    entry = checking("blur", wrong("t.py::blur", function="blur"), ["Tensor.item() call"])
    with_counts(entry, homes={"blur": ["lib", place]}, in_checks=["lib.blur"])
    entry["metadata"]["compileci_calls"] = {"lib.blur": {"calls": 1, "compared": 1}}
    page = show({EAGER: ours(entry, cell=EAGER, places={"lib.blur": place})})
    assert grid(page) == [["lib.blur", "≠"]]
    assert headings(page, "#breaks") == ["Tensor.item() call in lib.blur 1 test in 1 cell"]
