"""A glance at a record says what the whole record says."""

import gzip
import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from compileci.results.glance import Glance
from compileci.results.history import History
from fakes import CELL, failed, ours, passed, run, skipped

#: With the very marks by which a glance finds its way.
NASTY = ['"tests": [', '], "compileci": {"format"', '{"nodeid": "a",', "\\", "é", "a", "b"]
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
        [glance], [whole] = history.glances(CELL), history.runs(CELL)
        assert isinstance(glance, Glance)
        for test in [*tests, "another"]:
            assert glance.results.get(test) == whole.results.get(test)
        assert [h.started for h in glance.headers] == [h.started for h in whole.headers]
        assert glance.in_full() == whole


def test_it_finds_each_entry_of_a_large_run(tmp_path):
    entries = [failed(f"t{n}", "x" * n * 50) if n % 7 == 0 else passed(f"t{n}") for n in range(300)]
    history = recorded(tmp_path, ours(*entries))
    [glance], [whole] = history.glances(CELL), history.runs(CELL)
    assert {test: glance.results[test] for test in whole.results} == whole.results


def test_a_record_in_another_layout_is_read_whole(tmp_path):
    history = recorded(tmp_path, ours(failed("a")))
    [path] = history.folder.glob("*/*.json.gz")
    record = json.loads(gzip.decompress(path.read_bytes()))
    path.write_bytes(gzip.compress(json.dumps(record, indent=1).encode()))
    assert list(history.glances(CELL)) == list(history.runs(CELL))
