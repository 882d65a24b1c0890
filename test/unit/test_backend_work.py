"""Records of the backend's work, and what may be carried over by them."""

import pytest

from compileci.protocol import events, keys
from compileci.results import backend_work, group_runs
from compileci.results.backend_work import BackendWork, GroupKey, GroupRecord, LocalRecords
from compileci.results.group_runs import GroupRun
from compileci.results.writing import Entries

KEY = {"settings": "s", "graphs": "g", "inputs": "i", "calls": "c", "seen": ["first"]}


def run_of(*, graphs=1, guards=5, kernels=0, mode=None, outcome="passed", **key):
    work = {"f": {"call": {"graphs": graphs, "nodes": 2, "guards": guards, "kernels": kernels}}}
    key = {name.removeprefix("key_"): value for name, value in key.items()}
    metadata = {
        "compileci": {"function": "f", "graphs": graphs, "graph_breaks": [], "work": work},
        "compileci_key": KEY | {"barred": "", "results": []} | key,
    } | ({"compileci_mode": mode} if mode else {})
    call = {"outcome": outcome, "longrepr": "E  wrong"}
    return GroupRun(
        {"t": [{"nodeid": "t", "outcome": outcome, "call": call, "metadata": metadata}]}
    )


def record(name):
    return GroupRecord(key=GroupKey("s", name, "i"))


def test_a_traced_entry_is_no_result():
    entries = Entries()
    entries.add(events.TestEnded(entry=run_of(mode="traced").attempts["t"][0]))
    assert (entries.without_attempt(["t"]), [*entries.aside]) == (["t"], ["t"])


def test_a_carried_result_has_its_own_counts_and_what_the_backend_adds():
    found = run_of(graphs=3, guards=15, kernels=4).record(run_of(mode="traced"), "abc")
    traced = run_of(mode="traced", guards=7)
    [entry] = traced.as_results(traced.match([found]))
    work = entry["metadata"]["compileci"]["work"]["f"]["call"]
    assert work == {"graphs": 3, "nodes": 2, "guards": 17, "kernels": 4}
    assert entry["metadata"]["compileci_carried"] == "abc"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"settings": "other"}, group_runs.OTHER_SETTINGS),
        ({"key_graphs": "other"}, group_runs.OTHER_GRAPHS),
        ({"inputs": "other"}, group_runs.OTHER_INPUTS),
        ({"calls": "other"}, group_runs.OTHER_INPUTS),
        ({"barred": keys.OWN_OPERATOR}, keys.OWN_OPERATOR),
        ({"outcome": "failed"}, keys.FAILED),
    ],
)
def test_any_other_key_needs_the_backend(change, reason):
    assert run_of(mode="traced", **change).match([run_of().record(None, "abc")]) == reason


@pytest.mark.parametrize("change", [{"calls": "other"}, {"seen": ["other"]}, {"outcome": "failed"}])
def test_a_record_never_joins_two_runs_that_differ(change):
    assert run_of().record(run_of(mode="traced", **change), "abc").key is None


def test_a_failure_hides_the_passes_before_it():
    failed, old, new = GroupRecord(barred=keys.FAILED), record("old"), record("new")
    assert backend_work.merge_records({"t": [each]} for each in (new, failed, old)) == {"t": [new]}
    assert backend_work.merge_records({"t": [each]} for each in (failed, old)) == {"t": [failed]}


def test_local_records_are_kept_for_each_build_and_a_damaged_file_holds_none(tmp_path):
    local = LocalRecords(tmp_path, "cell")
    for build, name in [("avx2", "a"), ("avx512", "b"), *(("avx2", each) for each in "cdecf")]:
        local.add(BackendWork(build=build, groups={"t": record(name)}))
    assert local.for_build("avx2") == {"t": list(map(record, "fced"))}
    assert local.for_build("avx512") == {"t": [record("b")]}
    [path] = tmp_path.rglob("*.gz")
    for content in (path.read_bytes()[:-9], b"", b"text"):
        path.write_bytes(content)
        assert local.for_build("avx2") == {}
