"""The support table: no square claims more than was compared, and its pages build."""

import json
import random
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import cmarkgfm
import pytest

from compileci.project.git import Checkout
from fakes import CELL, calling, compared, died, differing, failed, noted, ours, passed, wrong

REPOSITORY = "https://example.test/org/lib"
NAMES = ["good", "broken", "off", "half", "raises", "crashes", "unused", "Layer.forward"]
HEADER = {
    "watched": [f"lib.{name}" for name in NAMES],
    "places": {f"lib.{name}": f"/project/lib/ops.py:{at}" for at, name in enumerate(NAMES, 1)},
}


def raising(test, subject, message, dtype="float64"):
    entry = noted(failed(test, message), subject=subject, kind=differing(dtype=dtype).kind)
    return calling(entry, subject, failed=1)


def checked(entry, name, *dtypes, place="/project/lib/other.py:3", calls=()):
    """Add a use of `compile_check`, which calls these subjects. It may be of one of them."""
    empty = {"function": name, "graphs": 1, "graph_breaks": [], "homes": {}, "dtypes": {}}
    stats = entry.setdefault("metadata", {}).setdefault("compileci", empty | {"in_checks": []})
    stats["homes"][name] = ["lib", HEADER["places"].get(f"lib.{name}", place)]
    stats["dtypes"][name] = list(dtypes)
    stats["in_checks"] += [f"lib.{each}" for each in {name, *calls} if each in NAMES]
    return entry


def entries():
    crash = died("crash")
    crash["call"]["subjects"] = [["", ""], ["lib.crashes", ""]]
    return [
        compared(passed("good"), "lib.good", "float32", "uint8+float32"),
        compared(passed("broken"), "lib.broken", breaks=[("aten.nonzero", 7), ("aten.unique", 9)]),
        compared(passed("again"), "lib.broken", breaks=[("aten.nonzero", 7)]),
        compared(wrong("off", function="lib.off"), "lib.off", "float32", "uint8"),
        compared(passed("half"), "lib.half"),
        raising("half64", "lib.half", "NoKernel: ONNX Runtime has no Conv for float64"),
        raising("raises", "lib.raises", "ValueError: boom"),
        compared(passed("lucky"), "lib.crashes"),
        crash,
    ]


@pytest.fixture
def support(cli, tmp_path):
    """Writes reports into a folder of their own, and returns the command's output for that."""

    def call(*reports, form="json", code=0, more=()):
        folder = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        folder.mkdir()
        for number, report in enumerate(reports):
            (folder / f"{number}.json").write_text(json.dumps(report))
        found, out, err = cli(
            "support", folder, "--format", form, "--repository", REPOSITORY, *more
        )
        assert found == code, err
        return out or err

    return call


def squares(out, cell=CELL):
    return {row["function"]: row["cells"][cell] for row in json.loads(out)["functions"]}


def statuses(out, cell=CELL):
    return {name.removeprefix("lib."): each["status"] for name, each in squares(out, cell).items()}


def test_each_square_has_the_worst_that_any_test_has_shown_though_it_is_a_known_failure(support):
    known = {"known_failures": [{"tests": "*", "cause": "ValueError: boom", "reason": "later"}]}
    out = support(ours(*entries(), policy=known, **HEADER))
    found = {
        name.removeprefix("lib."): (each["status"], each["dtypes"], each["breaks"])
        for name, each in squares(out).items()
    }
    assert found == {
        "good": ("works", ["float32", "uint8+float32"], 0),
        "broken": ("breaks", ["float32"], 2),
        "off": ("wrong", ["float32"], 0),
        "half": ("fails", ["float32"], 0),
        "raises": ("fails", [], 0),
        "crashes": ("fails", [], 0),  # nothing says which dtype has crashed
        "unused": ("not_compared", [], 0),
        "Layer.forward": ("not_compared", [], 0),
    }
    assert squares(out)["lib.half"]["faults"] == [
        {
            "status": "fails",
            "cause": "the runtime has no kernel for this dtype",
            "message": "ONNX Runtime has no Conv for float64",
            "place": "lib/ops.py:4",
            "dtypes": ["float64"],
            "ways": [],
        }
    ]
    tally = {"works": 2, "compared": 6, "all": 8}
    assert json.loads(out)["modules"] == [{"module": "lib", "cells": {CELL: tally}}]


def test_a_failure_that_may_be_of_several_subjects_leaves_none_working_and_accuses_none(support):
    def table(entry):
        healthy = [compared(passed(name), f"lib.{name}") for name in ("good", "half")]
        found = statuses(support(ours(*healthy, entry, **HEADER)))
        return found["good"], found["half"]

    def wrapping(*calls):
        return checked(wrong("t", function="<lambda>"), "<lambda>", "uint8", calls=calls)

    def dying(*subjects):
        return died("t") | {"call": died("t")["call"] | {"subjects": subjects}}

    doubtful = ("not_compared", "not_compared")
    assert table(compared(failed("t"), "lib.good")) == ("fails", "works")
    assert table(compared(compared(failed("t"), "lib.good"), "lib.half")) == doubtful
    assert table(wrapping("good")) == ("not_compared", "works")
    assert table(wrapping("good", "half")) == doubtful
    assert table(checked(checked(wrong("t", function="good"), "good"), "half")) == (
        "wrong",
        "works",
    )
    called = [("lib.good", ""), ("lib.half", ""), ("", "")]
    assert table(dying(*called)) == doubtful
    assert table(dying(*called, ("good", HEADER["places"]["lib.good"]))) == ("fails", doubtful[0])
    eager = compared(failed("t"), "lib.good")
    eager["metadata"]["compileci_eager"] = True
    assert table(eager) == ("works", "works")
    own = calling(compared(failed("t"), "lib.good"), "lib.half", own_compiler=1)
    assert table(own) == doubtful


def test_a_check_shows_that_a_function_works_only_if_it_has_compared_its_values(support):
    expected = checked(passed("xfail"), "expected", "uint8")
    expected["metadata"]["compileci_expected"] = [wrong("t", function="expected")["call"]["crash"]]
    checks = [
        checked(passed("shapes"), "shaped"),
        checked(passed("direct"), "good", "int8"),
        checked(passed("one"), "<lambda>", "int8", calls=["half"]),
        checked(passed("named"), "lib.unused", "int8"),
        checked(passed("two"), "<lambda>", "int8", calls=["off", "raises"]),
    ]
    found = statuses(support(ours(*checks, expected, **HEADER)))
    assert len(found) == len(NAMES) + 2
    assert {name: each for name, each in found.items() if each != "not_compared"} == {
        "good": "works",
        "expected": "wrong",
    }


def test_whatever_result_is_lost_no_square_gets_better(support):
    rng = random.Random(0)
    for _ in range(10):
        kept = rng.sample(entries(), rng.randrange(1, len(entries())))
        planned = [[entry["nodeid"] for entry in entries()]]
        out = support(ours(*kept, planned=planned, **HEADER), code=3)
        assert not any(each["dtypes"] for each in squares(out).values())
        assert not {"works", "breaks"} & set(statuses(out).values())
    assert "incomplete" in support(ours(*kept, planned=planned, **HEADER), form="badge", code=3)


def test_history_gives_each_present_cell_its_newest_run_that_hides_nothing(cli, tmp_path):
    def record(entry, commit, cell=CELL, **header):
        report = ours(entry, commit=commit, cell=cell, event="push", **HEADER, **header)
        (tmp_path / "r.json").write_text(json.dumps(report))
        assert cli("record", tmp_path / "r.json", "--history", tmp_path / "history")[0] == 0
        table = json.loads(cli("support", tmp_path / "history", "--format", "json")[1])
        return {name: each["commit"] for name, each in table["cells"].items()}

    good, bad = compared(passed("t"), "lib.good"), raising("t", "lib.good", "OSError: no")
    assert record(good, "a", cell="export") == {"export": "a"}
    assert record(good, "b") == {CELL: "b"}
    assert record(good, "c", pytest_args=["-k", "t"]) == {CELL: "b"}
    assert record(bad, "d", pytest_args=["-k", "t"]) == {CELL: "d"}


@pytest.mark.parametrize("is_later", [True, False])
def test_a_failure_in_a_run_with_more_tests_of_the_same_code_is_shown(cli, tmp_path, is_later):
    whole = [compared(passed("t"), "lib.good"), compared(passed("u"), "lib.half")]
    runs = [(whole, []), ([raising("slow", "lib.good", "OSError: no")], ["-m", "slow"])]
    for tests, arguments in runs if is_later else runs[::-1]:
        report = ours(*tests, event="push", pytest_args=arguments, **HEADER)
        (tmp_path / "r.json").write_text(json.dumps(report))
        assert cli("record", tmp_path / "r.json", "--history", tmp_path / "history")[0] == 0
    found = statuses(cli("support", tmp_path / "history", "--format", "json")[1])
    assert (found["good"], found["half"]) == ("fails", "works")


def test_the_order_of_tests_changes_nothing_and_a_new_commit_changes_no_row(support):
    def page(order, commit, form):
        return support(ours(*order, commit=commit, started=1e9, **HEADER), form=form)

    for form in ("markdown", "rst", "json", "badge"):
        first = page(entries(), "c0ffee", form)
        assert page(entries()[::-1], "c0ffee", form) == first
        changed = set(first.splitlines()) - set(page(entries(), "decade", form).splitlines())
        assert all("c0ffee" in line and "works" not in line for line in changed)
    assert f"{REPOSITORY}/blob/c0ffee/lib/ops.py#L7" in page(entries(), "c0ffee", "markdown")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.links = "", [], set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links |= {value for name, value in attrs if name == "href"}

    def handle_data(self, data):
        self.text += data


AWKWARD = [
    "a | b \\| c",
    "`one` ``two`` \\",
    "<blink>x</blink> &amp; <https://evil.test>",
    "[x](https://evil.test) *y* __z__ |sub| ref_ [1]_",
    "{{ 7 * 7 }} {% raw %} {: .cls } :doc:`x` -- 'q'",
    "宽 ... `t <https://evil.test>`__",
]


def build(folder, tool, text):
    """Build a site of one page, where every warning is an error, and return that page."""
    (folder / "docs").mkdir(parents=True)
    if tool == "github":
        return cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.Options.CMARK_OPT_UNSAFE)
    (folder / "docs" / f"index.{'md' if tool == 'mkdocs' else 'rst'}").write_text(text, "utf-8")
    (folder / "mkdocs.yml").write_text("site_name: lib\n")
    arguments = ["build", "--strict"] if tool == "mkdocs" else ["-CWnq", "docs", "site"]
    command = [sys.executable, "-m", tool, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return (folder / "site" / "index.html").read_text("utf-8")


@pytest.mark.parametrize("tool", ["mkdocs", "sphinx", "github"])
def test_a_page_builds_without_a_warning_and_shows_users_text_as_text(support, tmp_path, tool):
    hostile = []
    for number, text in enumerate(AWKWARD):
        entry = noted(failed(f"t{number}", f"OSError: {text}"), subject=f"f {text}", frames=[])
        hostile.append(checked(entry, f"f {text}", text, place=f"/project/{text}.py:1"))
        hostile[-1]["metadata"]["compileci"]["homes"][f"f {text}"][0] = f"m {text}"
    report = ours(*entries(), *hostile, **HEADER, pytest_args=["-k", AWKWARD[3]])
    text = support(report, form="rst" if tool == "sphinx" else "markdown")
    page = Page(build(tmp_path / "site", tool, text))
    shown = re.sub(r"\s+", " ", page.text)
    assert [each for each in AWKWARD if f"f {each}" not in shown or f"m {each}" not in shown] == []
    assert "blink" not in page.tags
    assert not any(link.startswith("https://evil") for link in page.links)
    assert f"{REPOSITORY}/blob/head/lib/ops.py#L7" in page.links
    assert sum(link.endswith(".py#L1") for link in page.links) == len(AWKWARD)


def test_the_badge_is_green_only_if_everything_works_in_every_cell_of_a_kind(support):
    def badge(*reports):
        svg = ElementTree.fromstring(support(*reports, form="badge"))
        return svg[0].text, svg[3].get("fill")

    def cell(name, entry, kind="compile", watched=("lib.good",)):
        return ours(entry, cell=name, axes={"kind": kind}, watched=list(watched))

    good, bad = compared(passed("t"), "lib.good"), raising("t", "lib.good", "OSError: no")
    title, green = badge(cell("a", good), cell("b", bad, "onnx"))
    assert title == "torch.compile: 1/1 work, ONNX: 0/1 work"
    assert badge(cell("a", good), cell("b", bad))[0] == "torch.compile: 0/1 work"
    title, colour = badge(cell("a", good, watched=["lib.good", "lib.unused"]))
    assert (title, colour != green) == ("torch.compile: 1/1 work, 1 not compared", True)
    title, colour = badge(cell("a", good), cell("b", passed("t")))
    assert (title, colour != green) == ("torch.compile: 0/0 work, 1 not compared", True)


def test_a_narrowed_run_claims_nothing_of_the_other_tests(support):
    report = ours(compared(passed("t"), "lib.good"), pytest_args=["-k", "good"], **HEADER)
    assert squares(support(report))["lib.unused"]["not_compared"] == [
        "not called by the tests that ran"
    ]
    assert "1/1 work in some tests, 7 not compared" in support(report, form="badge")


def test_a_square_says_in_plain_words_how_far_its_fault_reaches(support):
    def unsaved(test, subject, users, way):
        message = f"SerializeError: Failed serializing node ceil in graph: %ceil [users={users}]"
        return noted(raising(test, subject, message), runner=way)

    ways = ("static shapes", "dynamic shapes", "after run_decompositions")
    strides = differing(check="layout")
    strides = replace(strides, differences=(replace(strides.differences[0], size=None),))
    tests = [
        *(unsaved(f"half{n}", "lib.half", n, "dynamic shapes") for n in (1, 2)),
        *(unsaved(f"all{n}", "lib.raises", 1, way) for n, way in enumerate(ways)),
        wrong("off", function="lib.off", calls=[strides]),
        wrong("both", function="lib.broken", calls=[strides, differing()]),
    ]
    page = support(ours(*tests, axes={"kind": "export"}, **HEADER), form="markdown")
    rows = dict(re.findall(r"(?m)^\| `(\w+)` \| (.*) \|$", page))
    error = "`SerializeError: Failed serializing node ceil` at"
    assert f"it raises an error (dynamic shapes): {error}" in rows["half"]
    assert rows["half"].count(error) == 1
    assert f"it raises an error: {error}" in rows["raises"]
    assert "differs from eager only in its strides" in rows["off"]
    assert "strides" not in rows["broken"]
    assert "may refuse other sizes" in page


def test_input_without_a_table_gets_a_message(support):
    assert "there is no report in" in support(code=2)
    assert "name no function" in support(ours(passed("t")), code=2)
    assert f"there are: {CELL}" in support(ours(*entries()), more=["--cell", "onnx*"], code=2)


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("https://me:secret@example.test/org/lib.git", REPOSITORY),
        ("git@example.test:org/lib.git", REPOSITORY),
        ("ssh://git@example.test:2222/org/lib/", REPOSITORY),
        ("/home/me/lib", None),
    ],
)
def test_links_go_to_the_remote_without_its_credentials(tmp_path, remote, address):
    for arguments in (["init", "-q"], ["remote", "add", "origin", remote]):
        subprocess.run(["git", "-C", tmp_path, *arguments], check=True)
    assert Checkout(tmp_path).web_address() == address
