"""The index of a record says what the whole record says."""

import dataclasses
import gzip
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compileci.results.history import History
from compileci.results.index import IndexedRun
from fakes import CELL, failed, ours, passed, run, skipped

#: With the mark that ends the index's line.
NASTY = [",\n", '"reports": [', "}", "\\", "é", "a", "b"]
texts = st.lists(st.sampled_from(NASTY), min_size=1, max_size=3).map("".join)


def recorded(folder, *documents):
    for number, document in enumerate(documents):
        (folder / "plain").mkdir(exist_ok=True)
        (folder / "plain" / f"{number}.json").write_text(json.dumps(document))
    history = History(folder / "history")
    history.record(run(*documents).cells[CELL], folder)
    return history


@settings(max_examples=40)
@given(st.lists(texts, min_size=2, max_size=6, unique=True), texts, st.randoms())
def test_it_has_the_same_headers_and_results(tests, message, rng):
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
        [lazy], [whole] = history.lazy_runs(CELL), history.runs(CELL)
        assert isinstance(lazy, IndexedRun)
        for field in dataclasses.fields(whole):
            assert getattr(lazy, field.name) == getattr(whole, field.name)
        [lazy] = history.lazy_runs(CELL)
        only_record(history).unlink()  # so these answers come from the index
        for test in [*tests, "another"]:
            assert lazy.outcome_of(test) == whole.outcome_of(test)
        assert [h.started for h in lazy.headers] == [h.started for h in whole.headers]


def only_record(history):
    [path] = history.folder.glob("*/*.json.gz")
    return path


@pytest.mark.parametrize("indent", [None, 1])
def test_a_record_without_an_index_says_the_same(tmp_path, indent):
    history = recorded(tmp_path, ours(failed("a"), passed("b")))
    path = only_record(history)
    record = json.loads(gzip.decompress(path.read_bytes()))
    del record["index"]
    path.write_bytes(gzip.compress(json.dumps(record, indent=indent).encode()))
    [lazy], [whole] = history.lazy_runs(CELL), history.runs(CELL)
    assert [lazy.outcome_of(test) for test in "abc"] == [whole.outcome_of(test) for test in "abc"]
    assert lazy.results == whole.results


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
    [lazy] = recorded(tmp_path, report).lazy_runs(CELL)
    assert [lazy.outcome_of(test).status for test in "ab"] == ["passed", "not_run"]


def test_a_record_that_is_cut_short_after_its_index_is_no_evidence(tmp_path, capsys):
    history = recorded(tmp_path, ours(failed("a")))
    path = only_record(history)
    path.write_bytes(path.read_bytes()[:-12])
    assert list(history.lazy_runs(CELL)) == []
    assert "damaged" in capsys.readouterr().err
