"""The results page in headless Chromium, on made-up reports."""

import pytest
from playwright.sync_api import expect

from fakes import calling, failed, ours, passed
from made_up import EAGER, INDUCTOR, case, checking, reports
from reading import grid, table

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><!-- $data"


def test_the_grid_shows_the_worst_first_and_each_state_has_a_sign(show):
    page = show(reports())
    expect(page.locator("h1")).to_have_text("Do not merge")
    assert grid(page) == [
        ["blur", "✓", "≠"],
        ["jpeg", "(✕)", "(✕)"],
        ["pad", "◐", "◐"],
        ["crop", "✓", "✓"],
    ]
    assert page.locator(".matrix thead b").all_inner_texts() == ["1/4 fail", "2/4 fail"]


def test_a_cause_has_its_traceback_and_its_command(show):
    broken = failed(case("blur"), longrepr="ops.py:7: in blur\nE   ValueError: boom")
    page = show({INDUCTOR: ours(broken)})
    page.get_by_text("Traceback").click()
    expect(page.locator("#causes")).to_contain_text("ops.py:7: in blur")
    expect(page.locator("#causes .command")).to_have_text(
        f"compileci run {INDUCTOR} --torch 2.16.0 -- '{case('blur')}'"
    )


def test_search_and_filters_narrow_every_section_and_survive_in_the_url(show):
    page = show(reports())
    page.get_by_label("Search").fill("ENCODER")
    page.get_by_role("combobox", name="Cell").select_option(INDUCTOR)
    for _ in range(2):
        assert grid(page) == [["jpeg", "(✕)"]]
        expect(page.locator("#causes .entry")).to_have_count(1)
        expect(page.locator("#breaks")).to_contain_text("No graph break fits")
        expect(page.get_by_role("status")).to_have_text(
            "1 of 4 functions, 1 of 2 cells, 1 of 2 causes of failure, "
            "0 of 1 reason for graph breaks"
        )
        page.reload()
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("status")).to_contain_text("4 functions, 2 cells, 2 causes")
    page.get_by_role("combobox", name="Show").select_option("breaks")
    assert page.url.endswith("#show=breaks")
    assert grid(page) == [["pad", "◐", "◐"]]
    expect(page.locator("#breaks summary")).to_have_text(
        "Tensor.item() call in pad 1 test in 2 cells"
    )


def test_the_counts_and_the_tables_agree_with_the_grid_under_every_filter(show):
    def cell(name, *subjects):
        entries = [calling(passed(f"t.py::{each}"), each) for each in subjects]
        return ours(*entries, passed("t.py::idle"), cell=name, watched=["lib.a", "lib.b", "lib.c"])

    page = show({EAGER: cell(EAGER, "lib.a", "lib.b"), INDUCTOR: cell(INDUCTOR, "lib.a")})
    for fragment, counts, functions in [
        (
            "#",
            "3 functions, 2 cells",
            [
                ["lib.b", "1", "1", "0", f"never called (in {INDUCTOR})"],
                ["lib.c", "0", "0", "0", "never called"],
                ["lib.a", "2", "2", "0", ""],
            ],
        ),
        (
            f"#cell={EAGER}",
            "3 of 3 functions, 1 of 2 cells",
            [
                ["lib.c", "0", "0", "0", "never called"],
                ["lib.a", "1", "1", "0", ""],
                ["lib.b", "1", "1", "0", ""],
            ],
        ),
        (
            "#q=never inductor lib.b",
            "1 of 3 functions, 1 of 2 cells",
            [["lib.b", "0", "0", "0", "never called"]],
        ),
        ("#q=idle", "0 of 3 functions, other tests, 2 of 2 cells", []),
    ]:
        page.evaluate("fragment => (location.hash = fragment)", fragment)
        expect(page.get_by_role("status")).to_have_text(counts)
        assert table(page, "#functions") == functions
        assert {row[0] for row in grid(page)} - {"other tests"} == {row[0] for row in functions}
        assert len(table(page, "#cells")) == len(grid(page)[0]) - 1


def test_a_link_with_filters_that_this_run_lacks_shows_everything(show):
    assert len(grid(show(reports(), fragment="#cell=gone&show=constructor"))) == 4


def test_the_grid_works_by_keyboard_alone(show):
    page = show(reports())
    page.get_by_role("button", name="Cells").focus()
    for key in ["Tab", "ArrowDown", "ArrowRight", "ArrowUp", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("mismatch in blur: values off grossly")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name=f"blur in {INDUCTOR}")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#causes summary").first).to_be_focused()


def test_failing_tests_are_plotted_over_builds(show):
    earlier = [reports("2.14.1"), reports("2.13.0"), reports("2.15.0", blur=False)]
    page = show(reports(event="schedule"), earlier=earlier)
    name = f"Failing tests in {INDUCTOR}. 2.13.0: 2, 2.14.1: 2, 2.15.0: 1, 2.16.0 (this run): 2"
    expect(page.get_by_role("img", name=name)).to_be_visible()
    expect(page.locator("#causes .command").nth(1)).to_contain_text("--good 2.15.0 --bad 2.16.0")


def test_a_run_on_an_older_torch_is_marked_and_has_no_difference_to_a_base(show):
    earlier = [reports("2.15.0", blur=False), reports("2.16.0", blur=False)]
    page = show(reports("2.14.1"), earlier=earlier)
    figure = page.locator("figure", has_text=INDUCTOR)
    expect(figure).to_contain_text("This run: 2 on 2.14.1. An earlier run: 1 on 2.16.0.")
    ring, first = (figure.locator(each).first for each in (".this-run", "circle:has(title)"))
    assert ring.get_attribute("cx") == first.get_attribute("cx")
    row = page.locator("#cells tbody tr", has_text=INDUCTOR).locator("td").all_inner_texts()
    assert row[:4] == ["2.14.1", "2", "2", ""]


def test_reports_that_name_no_subject_get_a_row_for_each_test(show):
    page = show({EAGER: ours(passed("t.py::a[1]"), failed("t.py::a[2]"), passed("t.py::b"))})
    assert grid(page) == [["a", "✕ 1/2"], ["b", "✓"]]
    expect(page.locator(".matrix thead th").first).to_have_text("2 tests")


def test_the_arrow_keys_reach_every_square_of_a_sparse_grid(show):
    def entries(cell):
        for row in range(205):  # more than are drawn at first
            make = failed if row % 3 == cell else passed
            yield checking(f"k{row:03}", make(case(row)))

    cells = {
        f"cell-{n}": ours(*(entries(n) if n < 3 else [passed("x")]), cell=f"cell-{n}")
        for n in range(20)
    }
    page = show(cells, fragment="#show=blocking")
    assert page.locator("[data-square]").count() == 200
    for key, start in [("ArrowDown", "first"), ("ArrowLeft", "last")]:
        getattr(page.locator("[data-square]"), start).focus()
        seen = set()
        for _ in range(205):
            seen.add(page.evaluate("document.activeElement.dataset.square"))
            page.keyboard.press(key)
        assert len(seen) == 205


def test_an_open_square_survives_a_reload_and_a_link_and_back_closes_it(show, visit, tmp_path):
    page = show(reports(), fragment="#show=failing")
    page.get_by_role("button", name=f"blur in {INDUCTOR}").click()
    fragment = page.url[page.url.index("#") :]
    page.reload()
    for tab in (page, visit(tmp_path / "page.html", fragment)):
        expect(tab.get_by_role("dialog")).to_contain_text("mismatch in blur")
        tab.go_back()
        expect(tab.get_by_role("dialog")).to_be_hidden()
        assert (tab.url.endswith("page.html#show=failing"), len(grid(tab))) == (True, 2)
        tab.go_forward()
        tab.get_by_role("button", name="Close").click()
        tab.wait_for_url("**#show=failing")


@pytest.mark.parametrize(
    ("words", "rows"),
    [
        ("known", [["jpeg", "(✕)", "(✕)"]]),
        ("upstream's", [["jpeg", "(✕)", "(✕)"]]),
        ("Unclassified", [["blur", "≠"]]),
        ("9 of 99 differ", [["blur", "≠"]]),
        (f"{EAGER} blur", [["blur", "✓"]]),
        ("item()", [["pad", "◐", "◐"]]),
        ("nowhere", []),
    ],
)
def test_search_finds_verdicts_evidence_errors_and_cells(show, words, rows):
    page = show(reports())
    page.get_by_label("Search").fill(words)
    assert grid(page) == rows


def test_the_words_of_a_problem_find_the_results_that_it_has_cost(show):
    planned = [[case("crop-a"), case("crop-b")]]
    problems = [{"message": "the shard stopped", "log": "No space left on device"}]
    done = checking("crop", passed(case("crop-a")))
    page = show({EAGER: ours(done, cell=EAGER, planned=planned, problems=problems)})
    expect(page.locator("#advice")).to_contain_text("Fix each problem")
    page.get_by_label("Search").fill("space left")
    expect(page.get_by_role("status")).to_contain_text("1 of 1 function")
    assert grid(page) == [["crop", "!"]]


def test_every_fraction_counts_failures_and_no_filter_hides_one(show):
    entries = [
        checking("blur", failed(case("blur-a"))),
        checking("blur", passed(case("blur-b"))),
        checking("pad", failed(case("pad"))),
    ]
    page = show({EAGER: ours(*entries, cell=EAGER)}, fragment="#show=passing")
    assert grid(page) == [["blur", "✕ 1/2"]]
    assert page.locator(".matrix thead th").last.inner_text().endswith("2/2 fail\nblocks")


def test_output_stays_text(show):
    entry = checking(
        HOSTILE, failed(case(HOSTILE), f"ValueError: {HOSTILE}\ud800", longrepr=HOSTILE), [HOSTILE]
    )
    page = show({EAGER: ours(entry, cell=EAGER, problems=[{"message": HOSTILE, "log": HOSTILE}])})
    page.locator("[data-square]").click()
    page.reload()
    for part in ("#notices", "#grid", "#causes", "#breaks", "dialog"):
        expect(page.locator(part)).to_contain_text("<img src=x onerror=")
    assert (page.locator("img").count(), page.title()) == (0, "compileci: Do not merge")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_and_has_contrast_in_both_schemes(show, scheme):
    page = show(reports(), viewport={"width": 360, "height": 700}, color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    colours = page.locator("body, .legend .tag").evaluate_all(
        "nodes => nodes.map(n => getComputedStyle(n)).map(s => [s.color, s.backgroundColor])"
    )
    assert (luminance(colours[0][1]) < 0.1) == (scheme == "dark")
    for pair in colours:
        dark, light = sorted(map(luminance, pair))
        assert (light + 0.05) / (dark + 0.05) >= 4.5


def luminance(colour):
    channels = (int(part) / 255 for part in colour[4:-1].split(","))
    linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def test_50_000_results_make_few_elements_and_all_can_be_found(show):
    def entries():
        for number in range(2500):
            test = case(f"k{number}")
            entry = passed(test) if number % 10 else failed(test, f"ValueError: kind{number}x")
            yield checking(f"k{number}", entry)

    page = show({f"cell-{n}": ours(*entries(), cell=f"cell-{n}") for n in range(20)})
    expect(page.get_by_role("status")).to_have_text(
        "2,500 functions, 20 cells, 250 causes of failure"
    )
    assert page.locator("*").count() < 10_000
    page.get_by_label("Search").fill("k2499")
    assert grid(page) == [["k2499", *["✓"] * 20]]
