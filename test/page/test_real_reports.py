"""The results page of a small library with `compile` patterns, run on real torch."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from reading import clipboard, grid
from real import RealSandbox

pytestmark = pytest.mark.torch

CELL = "compile-eager-static"
FILES = {
    "matrix.yaml": """\
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: eager, shapes: static}]
retry: {times: 0}
suite: {path: tests, compile: "a_library_with_a_long_name.*"}
""",
    "a_library_with_a_long_name/__init__.py": """\
import torch

def branches(x):
    y = x + 1
    if y.sum() > 0:
        return y * 2
    return y

def is_wrong_when_it_has_been_compiled(x):
    return x + (5 if torch.compiler.is_compiling() else 1)

def first(x):
    return _inner(x) + 1

def second(x):
    return x * 3

def _inner(x):
    return x.sin()

def unused(x):
    return x

def refuses(x):
    raise ValueError(f"it refuses the input at 0x7f000000{int(x[0])}" + ", and goes on" * 20)
""",
    "tests/test_it.py": """\
import pytest, torch
import a_library_with_a_long_name as lib

@pytest.mark.parametrize("value", [1.0, 2.0])
def test_branches(value):
    lib.branches(torch.full((3,), value))

@pytest.mark.parametrize("word", ["it's $HOME; (and `more`)"])
def test_wrong(word):
    lib.is_wrong_when_it_has_been_compiled(torch.ones(3))

def test_two():
    lib.second(lib.first(torch.ones(3)))

def test_no_call():
    assert lib.first

@pytest.mark.parametrize("number", range(100, 122))
def test_refused(number):
    lib.refuses(torch.full((2,), number * 7))
""",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    sandbox = RealSandbox(tmp_path_factory.mktemp("library").resolve())
    for name, text in FILES.items():
        sandbox.write(name, text)
    sandbox.run(cell=CELL)
    made = sandbox.cli("report", "reports", "--format=html")
    (sandbox.root / "page.html").write_text(made.stdout, "utf-8")
    return sandbox


def test_each_subject_has_a_row_and_no_test_has_one(library, visit):
    page = visit(library.root / "page.html", viewport={"width": 360, "height": 700})
    expect(page.get_by_text("4 of 5 functions compared")).to_be_in_viewport()
    assert [[name.rpartition(".")[2], sign] for name, sign in grid(page)] == [
        ["is_wrong_when_it_has_been_compiled", "≠"],
        ["other tests", "E 22/22"],
        ["branches", "◐"],
        ["first", "✓"],
        ["second", "✓"],
        ["refuses", "○"],
        ["unused", "○"],
    ]
    page.get_by_role("combobox", name="Show").select_option("uncompared")
    page.get_by_role("button", name="unused in").click()
    expect(page.get_by_role("dialog")).to_contain_text("Not compared: never called")


def test_a_graph_break_has_its_place_and_the_case_that_reuses_its_graph(library, visit):
    page = visit(library.root / "page.html")
    page.locator("#breaks summary").click()
    expect(page.locator("#breaks")).to_contain_text(
        "branches at a_library_with_a_long_name/__init__.py:5 in branches"
    )
    expect(page.locator("#breaks h3").first).to_contain_text("Python branches on a tensor's values")
    expect(page.locator("#breaks pre").first).to_contain_text("    if ")
    expect(page.locator("#breaks")).to_contain_text("Usual remedy: Compute both sides")
    expect(page.get_by_role("link", name="Dynamo's page for gb0170")).to_be_visible()
    page.locator("#breaks .member > summary", has_text="test_branches[2.0]").click()
    expect(page.locator("#breaks")).to_contain_text("it reuses what another case")
    assert str(library.root) not in (library.root / "page.html").read_text("utf-8")


def paste(library, text):
    """Run a line in a shell in the project's folder, as its reader would."""
    path = os.pathsep.join([str(Path(sys.executable).parent), library.env["PATH"]])
    return library.call("sh", "-c", text, PATH=path)


def test_a_copied_command_runs_in_a_shell_and_shows_the_same_fault(library, visit):
    page = visit(library.root / "page.html")
    page.get_by_role("button", name="has_been_compiled in").click()
    page.get_by_role("dialog").get_by_role("button", name="Copy").first.click()
    assert paste(library, clipboard(page)).returncode == 1
    assert library.outcomes() == {"test_wrong[it's $HOME; (and `more`)]": "failed"}

    page.keyboard.press("Escape")
    page.locator("#breaks summary").click()
    page.locator("#breaks").get_by_role("button", name="Copy").click()
    assert "a_library_with_a_long_name/__init__.py:5" in paste(library, clipboard(page)).stdout


def test_the_last_of_many_failures_has_its_own_traceback_and_a_command_for_it_alone(library, visit):
    page = visit(library.root / "page.html")
    failure = page.locator("#causes .member").nth(21)
    failure.locator("summary").click()
    test = failure.locator("summary code").inner_text()
    failure.get_by_text("Traceback").click()
    expect(failure.locator("details pre")).to_contain_text(f"at 0x7f000000{int(test[-4:-1]) * 7}")

    failure.get_by_role("button", name="Copy").last.click()
    assert clipboard(page).endswith("-- tests/test_it.py::test_refused")
    for _ in range(3):
        page.keyboard.press("Shift+Tab")
    page.keyboard.press("Control+C")
    assert shlex.split(clipboard(page))[-2:] == ["--", test]


def test_search_finds_the_words_of_one_traceback(library, visit):
    page = visit(library.root / "page.html")
    page.get_by_label("Search").fill("ValueError 0x7f000000847")
    expect(page.get_by_role("status")).to_contain_text("1 of 2 causes of failure")
    expect(page.locator("#causes .member > summary")).to_contain_text("test_refused[121]")


def test_on_a_phone_errors_wrap_and_close_stays_in_view(library, visit):
    page = visit(library.root / "page.html", viewport={"width": 360, "height": 500})
    page.get_by_role("button", name="other tests in").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("Traceback").click()
    expect(dialog).to_contain_text("in test_refused")
    overflows = "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
    assert set(page.locator("html, dialog, dialog pre").evaluate_all(overflows)) == {0}
    dialog.locator("li").last.scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
