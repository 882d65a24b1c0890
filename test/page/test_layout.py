"""Where things are on the results page: in a wide grid, in a full plot and on a phone."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from fakes import calling, failed, noted, ours, passed
from made_up import EAGER, reports

DESKTOP, PHONE = {"width": 1000, "height": 700}, {"width": 375, "height": 700}
CELLS = [
    f"compile-aot_eager-dynamic-fullgraph-autocast-bfloat16-cuda-stable-{n}" for n in range(16)
]
SUBJECTS = [f"a_library.transforms.functional.adjust_sharpness_image_{n}" for n in range(30)]

#: Whether nothing covers or cuts the focused element.
IS_FOCUS_IN_VIEW = """() => {
  const { left, right, top, bottom } = document.activeElement.getBoundingClientRect();
  const corners = [[left + 4, top + 4], [right - 4, bottom - 4]];
  return corners.every((at) => document.elementFromPoint(...at) === document.activeElement);
}"""
#: The values of which a table's edge hides a part.
CUT_VALUES = """boxes => boxes.flatMap((box) => {
  const frame = box.getBoundingClientRect();
  const isCut = ({ left, right }) =>
    [frame.left, frame.right].some((edge) => left + 3 < edge && edge < right - 3);
  const values = [...box.querySelectorAll("td")];
  return values.filter((td) => isCut(td.getBoundingClientRect())).map((td) => td.textContent);
})"""
#: The words that lie on two lines.
BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const [range, found] = [new Range(), []];
  for (let node; (node = walker.nextNode()); ) {
    for (const word of node.data.matchAll(/[A-Za-z][a-z]+/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) found.push(word[0]);
    }
  }
  return found;
}"""


def many_cells():
    def entries():
        test = "tests/transforms/test_functional.py::TestAdjustSharpness::test_against_reference"
        error = f"ValueError: see {'some/folder/' * 8}file.py"
        yield calling(noted(failed(test, error), subject=SUBJECTS[0]), SUBJECTS[0], failed=1)
        yield from (calling(passed(f"t.py::{name}"), name) for name in SUBJECTS[1:-1])

    return {cell: ours(*entries(), cell=cell, watched=SUBJECTS) for cell in CELLS}


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_focused_square_stays_in_view_in_a_grid_of_16_cells(show, size):
    page = show(many_cells(), viewport=size)
    page.locator("[data-square]").first.focus()
    for key, times in {"Right": 15, "Down": 29, "Left": 15, "Up": 29}.items():
        for _ in range(times):
            page.keyboard.press(f"Arrow{key}")
            assert page.evaluate(IS_FOCUS_IN_VIEW), key
    expect(page.locator("[data-square]").first).to_be_focused()


def test_on_a_phone_no_column_is_cut_and_no_word_is_broken(show):
    page = show(many_cells(), viewport=PHONE)
    assert page.evaluate(BROKEN_WORDS) == []
    expect(page.get_by_text("Scroll sideways for all 16 cells")).to_be_visible()
    for distance in (0, 130, 9999):
        page.locator("#grid .scroll").evaluate("(box, left) => box.scrollTo({ left })", distance)
        assert page.locator(".scroll").evaluate_all(CUT_VALUES) == []
    overflows = "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
    plain = page.locator("html, #functions .scroll, #cells .scroll")
    assert plain.evaluate_all(overflows) == [0, 0, 0]


def test_the_labels_of_a_plot_of_20_builds_stay_apart_and_inside_it(show):
    def night(number):
        entries = [failed(f"t.py::a[{n}]") for n in range(100 + number % 3)]
        return {EAGER: ours(*entries, cell=EAGER, torch=f"2.{number}.0rc1", event="schedule")}

    page = show(night(20), earlier=map(night, range(20)))
    labels, frame = page.locator("svg text"), page.locator("svg").bounding_box()
    assert {"this run", "2.20.0rc1", "2.0.0rc1", "102"} <= set(labels.all_text_contents())
    boxes = labels.evaluate_all("nodes => nodes.map(node => node.getBoundingClientRect().toJSON())")
    assert all(frame["x"] <= b["left"] < b["right"] <= frame["x"] + frame["width"] for b in boxes)
    for one, other in combinations(boxes, 2):
        first, second = sorted([one, other], key=lambda box: box["left"])
        upper, lower = sorted([one, other], key=lambda box: box["top"])
        assert first["right"] <= second["left"] or upper["bottom"] <= lower["top"]


def test_back_returns_from_a_section_to_its_button(show):
    page = show(reports(), fragment="#show=failing", viewport=PHONE)
    button = page.get_by_role("button", name="Cells")
    button.click()
    expect(button).not_to_be_in_viewport()
    page.go_back()
    assert page.url.endswith("page.html#show=failing")
    expect(button).to_be_in_viewport()
    page.go_forward()
    expect(page.locator("#cells")).to_be_in_viewport()
