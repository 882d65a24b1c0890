import json
import shlex
from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given
from hypothesis import strategies as st

from compileci.render import data, terminal
from compileci.render.comment import Links, comment
from compileci.render.issue import issue
from compileci.results.header import Fallback, Problem
from compileci.triage.classify_run import judge
from compileci.triage.trend import Overnight
from fakes import CELL, failed, ours, passed, run, trunk, wrong

OUR_TAGS = {
    *(
        "h2",
        "h4",
        "p",
        "ul",
        "li",
        "code",
        "pre",
        "details",
        "summary",
        "b",
        "strong",
        "blockquote",
    ),
    *("table", "thead", "tbody", "tr", "th", "td"),
}


class Page(HTMLParser):
    """A comment as GitHub renders it: its tags, and the text that GitHub would go on to link."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.open, self.prose, self.links = [], [], "", []
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open.append(tag)
        self.links += [value for name, value in attributes if name == "href"]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, text):
        self.prose += "" if "code" in self.open else text


def test_a_green_run_is_a_few_lines():
    text = comment(judge(run(ours(passed("t")))))
    assert text.splitlines()[0] == "## ✅ OK to merge: 1 passed"
    assert len([line for line in text.splitlines() if line]) <= 7


def test_one_fault_in_8_cells_and_40_tests_is_one_entry_with_a_command():
    def cells(make):
        return run(
            *(ours(*(make(f"t.py::t[a {n}]") for n in range(40)), cell=f"c{c}") for c in range(8))
        )

    text = comment(judge(cells(wrong), cells(passed)))
    assert text.startswith("## ❌ Do not merge: 320 new failures, 0 passed\n")
    assert Page(text).tags.count("h4") == 1
    for expected in (
        "<details open><summary><b>NEW FAILURES",
        "40 tests, the cheapest first:",
        "8 cells:",
        "off by up to 200",
        "| +40 |",
    ):
        assert expected in text
    rerun, check = (shlex.split(c)[2:] for c in text.splitlines() if c.startswith("compileci run"))
    assert rerun == ["c0", "--torch", "2.16.0", "--", "t.py::t[a 0]"]
    assert check == ["c0", "--torch", "2.16.0", "--against", "head", "--", "t.py"]


def test_the_three_formats_say_the_same():
    head = ours(
        failed("new"), failed("old", "KeyError: 1"), passed("fixed"), passed("g", breaks=["x"] * 2)
    )
    base = ours(
        passed("new"), failed("old", "KeyError: 1"), failed("fixed"), passed("g", breaks=["x"] * 3)
    )
    judgement = judge(run(head), run(base))
    parsed = json.loads(data.as_json(judgement))
    assert parsed["title"] == "❌ Do not merge: 1 new failure, 1 unrelated failure, 2 passed"
    for text in (comment(judgement), terminal.summary(judgement)):
        assert parsed["title"] in text
        assert all(test["cause"] in text for test in parsed["tests"])
        assert all(
            word in text for word in ("NEW FAILURES", "BROKEN TRUNK", "FIXED", "graph breaks 3 → 2")
        )
    assert "<details><summary><b>BROKEN TRUNK" in comment(judgement)


def test_links_go_to_the_run_and_leave_no_backlink():
    entry = {"tests": "t", "cause": "ValueError: boom (in ops.py)", "reason": "r"}
    policy = {"known_failures": [entry | {"link": "https://github.com/pytorch/pytorch/issues/1"}]}
    page = Page(
        comment(
            judge(
                run(
                    ours(
                        failed("t"), failed("u"), policy=policy, run_url="https://ci.example/runs/7"
                    )
                )
            )
        )
    )
    assert page.links == [
        "https://ci.example/runs/7",
        "https://redirect.github.com/pytorch/pytorch/issues/1",
    ]


PIECES = [
    *("@everyone", "#12", "GH-12", "o/r#3", ":tada:", "https://x.example/a", "www.x.example"),
    *("</details>", "<img src=x>", "<!--", "[a](b)", "![a](b)", "**", "&lt;", "## ", "- "),
    *(
        "`",
        "``",
        "```",
        "~~~",
        "|",
        "\\",
        "\\|",
        "\n",
        "\n\n",
        "\r",
        " ",
        "\x00",
        "\x1b[31m",
        "\udc80",
    ),
    *("\n::error::x", "##[error]"),
]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_whatever_a_report_holds_stays_text(text):
    text = f"{text}MARK{text}"

    def judged(text):
        known = [{"tests": "known", "cause": "ValueError: boom (in ops.py)", "reason": text}]
        head = ours(
            failed(f"t[{text}]", f"OSError: {text}"),
            failed("known"),
            cell=text,
            commit=text,
            run_url=f"https://ci.test/{text}",
            problems=[Problem(message=text, log=text)],
            fallback=Fallback(cell=text, reason=text),
            policy={"known_failures": known},
        )
        return judge(run(head))

    page = Page(comment(judged(text)))
    assert set(page.tags) <= {*OUR_TAGS, "a"}
    assert all(link.startswith("https://ci.test/") for link in page.links)
    assert page.open == []
    assert not any(sign in page.prose for sign in ("MARK", "@", "#", "example", "tada"))
    assert page.tags.count("td") == page.tags.count("th") == 8
    printed = terminal.summary(judged(text))
    assert not any(sign in printed for sign in ("\x1b", "\r", "##["))
    assert not any(line.lstrip().startswith("::") for line in printed.splitlines())


@pytest.mark.parametrize(("causes", "whole"), [(5, True), (200, True), (700, False), (6000, False)])
def test_it_always_fits_and_detail_goes_before_new_causes(causes, whole):
    noise = [failed(f"old{n}", f"KeyError: {n} {'é' * 200}\n" * 9) for n in range(500)]
    new = [
        failed(f"t{n}[{'界' * 99}]", f"OSError: fault {n:04} {'x' * 150}") for n in range(causes)
    ]
    judgement = judge(run(ours(*new, *noise)), run(ours(*noise)))
    text = comment(judgement)
    assert len(text.encode()) <= 65_536
    assert f"{causes:,} new failures, 500 unrelated failures" in text.splitlines()[0]
    assert Page(text).open == []
    if causes <= 700:
        assert all(f"fault {n:04}" in text for n in range(causes))
    else:
        assert "more causes" in text
    assert all(f.cause in text for f in judgement.findings if f.verdict == "new") is whole


def test_a_cancelled_cell_is_named():
    stopped = ours(
        passed("a"),
        planned=[["a", "b"]],
        state="cancelled",
        problems=[Problem(message="cancelled by SIGTERM", kind="cancelled")],
    )
    text = comment(judge(run(stopped)))
    assert text.startswith("## ⚠️ Incomplete, do not merge yet: 1 cancelled cell, 1 missing result")
    assert f"`cancelled by SIGTERM` in `{CELL}`" in text


@pytest.mark.parametrize("revision", [1, 2])
def test_a_collection_error_is_no_cancellation_whatever_its_folder_is_called(revision):
    report = ours(passed("a"), revision=revision)
    report["collectors"] = [{"nodeid": "cancelled_orders/test_it.py", "outcome": "failed"}]
    assert [obstacle.kind for obstacle in judge(run(report)).obstacles] == ["error"]


def test_an_upstream_cause_comes_with_its_bisect_command():
    test = "t.py::test_it[0.7]"
    before = ours(passed(test), torch="2.17.0.dev20261220+cpu")
    tonight = ours(
        failed(test), torch="2.17.0.dev20261224+cpu", event="schedule", families=["t.py::test_it"]
    )
    judgement = judge(run(tonight), trunk_runs=trunk(before))
    ends = "--good 2.17.0.dev20261220 --bad 2.17.0.dev20261224"
    command = f"compileci bisect t.py::test_it --cell {CELL} {ends}"
    assert command in comment(judgement)
    assert command in issue(judgement, Links("https://example.invalid/1", []), [], Overnight())


def test_a_test_that_fails_without_compiling_is_counted_and_listed_once():
    entry = failed("t.py::test_it") | {"metadata": {"compileci_eager": True}}
    text = comment(judge(run(*(ours(entry, cell=cell) for cell in "abc"))))
    assert "Do not merge: 1 unclassified failure," in text
    assert text.count("#### Failing test: it fails without compiling") == 1


def test_a_wider_tolerance_and_a_narrower_pattern_are_counted_in_the_title():
    policies = [
        {"compiles": ["lib.*"]},
        {"compiles": ["lib.*", "!lib.f"], "tolerances": ["f: atol 1"]},
    ]
    base, head = (run(ours(passed("t"), policy=policy)) for policy in policies)
    assert "(also: 1 pattern narrowed, 1 tolerance added or changed)" in comment(judge(head, base))
