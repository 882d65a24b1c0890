"""A record of history says the same by its first lines as by its reports."""

import gzip
import json
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compileci.results import record_file
from compileci.results.history import History
from compileci.triage.classify_run import judge
from fakes import CELL, failed, ours, passed, run, skipped

#: With the marks that end a record's lines.
NASTY = [",\n", '], "reports": [', "]}", "\\", "é", "a", "b"]
texts = st.lists(st.sampled_from(NASTY), min_size=1, max_size=3).map("".join)


def write_reports(folder, documents):
    (folder / "plain").mkdir(exist_ok=True)
    for number, document in enumerate(documents):
        (folder / "plain" / f"{number}.json").write_text(json.dumps(document))


def recorded(folder, *documents):
    write_reports(folder, documents)
    history = History(folder / "history")
    history.record(run(*documents).cells[CELL], folder)
    return history


def only_record(history):
    [path] = history.folder.glob("*/*.json.gz")
    return path


def outcomes(facts, tests):
    return {
        test: (result.status, result.failures, result.passed_on_retry, [h.shard for h in headers])
        for test, result, headers in facts.outcomes(tests)
    }


def with_an_index(reports):
    """Return a record as release d4b371a wrote it."""
    index = [
        {"header": each["compileci"], "tests": {"a": each["tests"][0], "c": None}}
        for each in reports
    ]
    return f'{{"format": 1, "index": {json.dumps(index)},\n"reports": {json.dumps(reports)}}}'


@settings(max_examples=40)
@given(st.lists(texts, min_size=2, max_size=6, unique=True), texts, st.randoms())
def test_it_has_the_same_headers_and_outcomes(tests, message, rng):
    def attempts(test):
        first = rng.choice([passed(test), failed(test, message), skipped(test), None])
        return [first, *[passed(test)] * rng.randrange(2)] if first else []

    planned = [tests[::2], tests[1::2]]
    shards = [
        ours(*(entry for test in own for entry in attempts(test)), planned=planned, shard=shard)
        for shard, own in enumerate(planned, 1)
    ]
    with tempfile.TemporaryDirectory() as folder:
        history = recorded(Path(folder), *shards)
        [facts], whole = history.runs(CELL), run(*shards).cells[CELL]
        assert outcomes(facts, [*tests, "another"]) == outcomes(whole, tests)
        assert (facts.totals, facts.started) == (whole.totals, whole.started)
        assert facts.load().results == whole.results
        assert len(json.loads(gzip.decompress(only_record(history).read_bytes()))["reports"]) == 2


@pytest.mark.parametrize(
    "write",
    [
        lambda reports: json.dumps({"format": 1, "reports": reports}),
        lambda reports: json.dumps({"format": 1, "index": None, "reports": reports}, indent=1),
        with_an_index,
    ],
)
def test_a_record_of_an_earlier_release_says_the_same(tmp_path, write):
    report = ours(failed("a"), passed("b"), planned=[["a", "b", "c"]])
    history, whole = recorded(tmp_path, report), run(report).cells[CELL]
    only_record(history).write_bytes(gzip.compress(write([report]).encode()))
    [facts] = history.runs(CELL)
    assert outcomes(facts, "abcd") == outcomes(whole, "abc")
    assert (facts.totals, facts.load().results) == (whole.totals, whole.results)


@pytest.mark.parametrize(
    "report",
    [
        ours(passed("a"), passed("b"), planned=[["a"]]),
        ours(passed("a"), planned=[["a"], ["b"]]),
        ours(passed("a"), passed("b") | {"call": None}),
    ],
    ids=["not its own", "of a missing shard", "cut off"],
)
def test_a_doubtful_test_is_not_taken_for_passed(tmp_path, report):
    [facts] = recorded(tmp_path, report).runs(CELL)
    assert [each.test for each in facts.outcomes("ab") if each.result.status == "passed"] == ["a"]


def test_a_record_that_is_cut_short_after_its_outcomes_is_no_evidence(tmp_path, capsys):
    history = recorded(tmp_path, ours(failed("a")))
    path = only_record(history)
    path.write_bytes(path.read_bytes()[:-12])
    assert list(history.runs(CELL)) == []
    assert "damaged" in capsys.readouterr().err


def test_what_is_called_recorded_can_be_read(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(record_file, "MAX_LINE", 20_000)
    planned = [["a"], ["b"], ["c"]]
    for size, code, runs in [(30_000, 3, 0), (5_000, 0, 1)]:  # the second is too long for one line
        each = [failed(test, "ValueError: " + "x" * size) for [test] in planned]
        write_reports(tmp_path, [ours(e, planned=planned, shard=n) for n, e in enumerate(each, 1)])
        assert cli("record", tmp_path / "plain", "--history", tmp_path / "history")[0] == code
        loaded = [facts.load() for facts in History(tmp_path / "history").runs(CELL)]
        assert [len(whole.results) for whole in loaded] == [3] * runs


def test_a_record_of_nothing_but_objects_is_not_parsed(tmp_path, capsys):
    history = recorded(tmp_path, ours(passed("a")))
    content = b'{"format": 1, "reports": [' + b"{}," * 3_000_000 + b"{}]}"
    only_record(history).write_bytes(gzip.compress(content))
    assert list(history.runs(CELL)) == []
    assert "far more objects" in capsys.readouterr().err


@pytest.mark.parametrize("commit", ["base", "another"])
def test_judging_takes_no_more_memory_with_more_runs(tmp_path, commit):
    def report(**header):
        return ours(failed("f"), *(passed(f"t.py::test_{n}") for n in range(1500)), **header)

    def peak_after(runs):
        for _ in range(runs):
            history = recorded(tmp_path, report(commit=commit))
        head = run(report(base={"commit": "base"}))
        tracemalloc.start()
        try:
            [finding] = judge(head, trunk_runs=history.runs).findings
            assert "first seen" in finding.evidence
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak_after(2)
    assert peak_after(10) < 1.2 * few
