"""Planned equals reported, and no file can crash the fold or pass for green."""

import json
import subprocess
import sys
import textwrap

import pytest

from compileci.common.errors import UnreadableError
from compileci.render import comment, data, terminal
from compileci.results import reading
from compileci.results.header import BaseAnswers, Problem
from compileci.results.plan import Build, Plan, PlannedCell
from compileci.triage.classify_run import judge
from fakes import CELL, calling, died, failed, ours, passed, plain, run

A, B = "t.py::a", "t.py::b"
SPLIT = [[A], [B]]


@pytest.fixture
def fold(cli, tmp_path):
    def call(files, *arguments):
        for name, content in files.items():
            path = tmp_path / "head" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        code, out, _ = cli("report", tmp_path / "head", "--format=json", *arguments)
        found = json.loads(out)
        assert code == {"success": 0, "failure": 1, "incomplete": 3}[found["conclusion"]]
        return found

    return call


def says(found, text):
    return found["conclusion"] == "incomplete" and any(
        text in p["message"] for p in found["problems"]
    )


def first(**options):
    return ours(passed(A), planned=SPLIT, **options)


def second(entry=None, **options):
    return ours(entry or passed(B), planned=SPLIT, shard=2, **options)


@pytest.mark.parametrize(
    ("reports", "message"),
    [
        ([first()], "no report: shard 2/2"),
        ([first(), second(started=5), second(started=5)], "the same shard twice"),
        ([first(commit="older"), second()], "from an earlier plan"),
        ([first(torch="2.15.0"), second()], "from an earlier plan"),
        ([ours(passed(A), passed(B)), first(), second()], "from an earlier plan"),
        ([first(), second(passed(A))], "ran 1 test not its own"),
        ([first(), second(state="running")], "was killed"),
        ([first(), second(problems=[Problem(message="it broke")])], "it broke"),
        ([ours(passed(A), cell="other", commit="older"), first(), second()], "stale"),
    ],
)
def test_shards_that_do_not_add_up(fold, reports, message):
    assert says(fold({f"{n}.json": report for n, report in enumerate(reports)}), message)


def test_the_newest_attempt_of_a_shard_wins_wherever_it_lies(fold):
    rerun, original = second(run_attempt=2), second(failed(B))
    found = fold({"a/b/x.json": first(), "y.json": rerun, "z.json": original})
    assert (found["conclusion"], found["cells"][0]["passed"]) == ("success", 2)


def test_a_report_of_another_plan_does_not_count():
    build = Build(packages={"torch": "2.16.0"}, python="3.11", source="default")
    plan = Plan(event="pull_request", cells=[PlannedCell(name=CELL, build=build, shards=1)])
    assert (
        judge(run(ours(passed(A), run_plan=plan.id), plan=plan), plan=plan).conclusion == "success"
    )
    assert (
        judge(run(ours(passed(A), run_plan="other"), plan=plan), plan=plan).conclusion
        == "incomplete"
    )


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (json.dumps(plain(passed(A))).encode()[:-9], "cut short"),
        (b"", "cut short"),
        (b"[" * 100_000, "not JSON"),
        ({"name": "package.json"}, "not a pytest-json-report"),
        ([1], "not a pytest-json-report"),
        ({"exitcode": 0, "summary": {"passed": 3}}, "--json-report-summary"),
        (plain(passed(A)) | {"tests": [{"nodeid": 3}]}, "malformed"),
        (ours(passed(A), format=2), "upgrade compileci"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(fold, content, reason):
    found = fold({"c/good.json": plain(passed(A)), "c/bad.json": content})
    assert says(found, "c/bad.json cannot be read")
    assert says(found, reason)


def test_an_oversized_file_is_refused_unread(fold, tmp_path):
    (tmp_path / "head").mkdir()
    with (tmp_path / "head" / "big.json").open("wb") as file:
        file.truncate(reading.MAX_BYTES + 1)
    assert says(fold({}), "over the limit of 64 MiB")


def test_no_reports_is_not_green(fold):
    assert says(fold({}), "does not exist")
    assert says(fold({"notes.txt": b""}), "there is no report")


def test_a_base_that_is_absent_does_not_block_but_a_damaged_one_does(fold, tmp_path):
    base = tmp_path / "base"
    assert fold({"r.json": plain(passed(A))}, "--base", base)["conclusion"] == "success"
    base.mkdir()
    (base / "r.json").write_text("{")
    assert says(fold({}, "--base", base), "base: r.json cannot be read")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_on_windows(fold, encoding):
    content = json.dumps(plain(passed(A)), indent=1).replace("\n", "\r\n").encode(encoding)
    assert fold({"r.json": content})["conclusion"] == "success"


def test_a_log_without_a_report_explains_the_gap(fold, tmp_path):
    logs = {
        "a.log": b"CONFLICT (content): Merge conflict in x.py",
        "b.log": b"first\nlicence expired",
    }
    conflict, unknown = fold({"1.json": first()} | logs)["problems"][1:]
    assert (conflict["rule"], unknown["rule"], unknown["log"]) == (
        "merge conflict",
        None,
        "first\nlicence expired",
    )
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text(
        "{torch: {a: 2.16}, configs: {backend: eager}, suite: t,"
        " log_rules: [{name: licence, match: LICENCE*expired, remedy: Renew it.}]}"
    )
    assert fold({}, "--matrix", matrix)["problems"][-1]["remedy"] == "Renew it."


def places(value, path=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [path, *(found for key, child in children for found in places(child, (*path, key)))]


RICH = ours(
    failed(A),
    failed(A),
    died(B, frame="f"),
    passed("c", breaks=["why"]),
    policy={"known_failures": [{"tests": A, "cause": "x", "reason": "y", "torch": ">1"}]},
    base=BaseAnswers(commit="base", collected=[A], tests=[failed(A)]),
    predicted_seconds=3,
)
JUNK = [None, -1, 1e999, float("nan"), "", "x", "\udc80", [], [[]], {}, {"x": 1}, True, 10**400]


@pytest.mark.parametrize("junk", JUNK, ids=range(len(JUNK)))
def test_no_damage_to_a_report_crashes_the_fold(junk):
    for *parents, key in places(RICH)[1:]:
        holder = document = json.loads(json.dumps(RICH))
        for step in parents:
            holder = holder[step]
        holder[key] = junk
        try:
            head = run(document)
        except UnreadableError:
            continue
        judgement = judge(head)
        assert judgement.conclusion != "success"
        for render in (comment.comment, terminal.summary, data.as_json):
            render(judgement).encode()


@pytest.fixture
def real(fold, tmp_path):
    """Folds what pytest-json-report itself writes for some tests."""

    def call(tests, *arguments):
        (tmp_path / "test_it.py").write_text(
            "import os, pytest, unittest\n" + textwrap.dedent(tests)
        )
        report = ["--json-report", "--json-report-file=head/cell/report.json"]
        subprocess.run(
            [sys.executable, "-m", "pytest", *report, *arguments],
            cwd=tmp_path,
            check=False,
            capture_output=True,
        )
        found = fold({})
        return found, {
            test["nodeid"].partition("::")[2]: test["verdict"] for test in found["tests"]
        }

    return call


def test_every_outcome_of_a_plain_report(real):
    found, verdicts = real("""
        def test_pass(json_metadata): json_metadata["x"] = float("nan")
        def test_fail(): assert 1 == 2
        def test_setup(missing): pass
        @pytest.fixture
        def untidy():
            yield
            raise OSError
        def test_teardown(untidy): pass
        @pytest.mark.skip
        def test_skip(): pass
        @pytest.mark.xfail
        def test_xfail(): assert 0
        @pytest.mark.xfail
        def test_xpass(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        @pytest.mark.flaky(reruns=1)
        def test_rerun(seen=[]):
            seen.append(1)
            assert len(seen) == 2
        @pytest.mark.flaky(reruns=1)
        def test_rerun_in_vain(): assert 0
        class TestOld(unittest.TestCase):
            def test_sub(self):
                with self.subTest(): assert 0
    """)
    failing = ["fail", "setup", "teardown", "strict", "rerun_in_vain"]
    expected = dict.fromkeys(
        [*(f"test_{name}" for name in failing), "TestOld::test_sub"], "unclassified"
    )
    assert verdicts == expected | {"test_rerun": "flaky"}
    [cell] = found["cells"]
    assert (cell["name"], cell["passed"], cell["skipped"], found["problems"]) == ("cell", 2, 2, [])


def test_a_plain_run_that_was_interrupted(real):
    found, verdicts = real("""
        def test_a(): pass
        def test_b(): raise KeyboardInterrupt
        def test_c(): pass
    """)
    assert says(found, "was interrupted")
    assert verdicts == {"test_b": "not_run", "test_c": "not_run"}


def test_a_dead_xdist_worker_in_a_plain_report(real):
    found, verdicts = real("def test_a(): os._exit(1)\ndef test_b(): pass", "-n1")
    assert (verdicts, found["cells"][0]["passed"]) == ({"test_a": "unclassified"}, 1)


def test_a_collection_error_behind_a_summary_of_passes(real, tmp_path):
    (tmp_path / "test_broken.py").write_text("import not_installed")
    found, _ = real("def test_a(): pass", "-n2")
    assert [problem["message"] for problem in found["problems"]] == [
        "test_broken.py could not be collected"
    ]


@pytest.mark.parametrize(
    "arguments", [["-k", "nothing"], ["test_it.py::nothing"], ["--collect-only"]]
)
def test_a_plain_run_of_no_tests(real, arguments):
    assert real("def test_a(): pass", *arguments)[0]["conclusion"] == "incomplete"


def test_a_failed_subtest_that_only_the_exit_code_shows(real):
    found, _ = real(
        """
        class TestOld(unittest.TestCase):
            def test_sub(self):
                for i in range(2):
                    with self.subTest(i): assert i
        """,
        "-q",
    )
    assert says(found, "a subtest may have failed")


def test_a_file_that_skips_itself_is_newly_skipped():
    head = plain(passed("u.py::a"), collectors=[{"nodeid": "t.py", "outcome": "skipped"}])
    [finding] = judge(run(head), run(plain(passed(A), passed("u.py::a")))).findings
    assert (finding.nodeid, finding.verdict) == (A, "newly_skipped")


def test_a_test_that_was_cut_off_lends_its_graphs_to_no_other_missing_result():
    cut_off = calling(passed(A), "lib.f")
    del cut_off["call"]
    results = run(ours(cut_off, planned=[[A, B]])).cells[CELL].results
    assert (results[A].status, results[B].graphs) == ("not_run", None)
