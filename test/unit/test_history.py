import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from compileci.common import files
from compileci.project.git import Checkout
from compileci.results.folding import read_run
from compileci.results.header import BaseAnswers, Fallback
from compileci.results.history import History
from fakes import CELL, failed, ours, passed

#: Failing tests on 2023-12-18 and 2023-12-22, from the table in pytorch/vision issue 8127.
TORCHVISION_TABLE = {
    "compile-eager-static": (0, 0, "0"),
    "compile-eager-static-fullgraph": (63, 23, "-40"),
    "compile-inductor-static": (8, 8, "0"),
    "compile-inductor-static-fullgraph": (71, 31, "-40"),
    "compile-eager-dynamic": (72, 72, "0"),
    "compile-eager-dynamic-fullgraph": (192, 95, "-97"),
    "compile-inductor-dynamic": (86, 80, "-6"),
    "compile-inductor-dynamic-fullgraph": (206, 103, "-103"),
}


@pytest.fixture
def record(cli, tmp_path):
    def call(*documents, options=()):
        folder = tmp_path / f"run-{documents[0]['compileci']['started']}"
        folder.mkdir(exist_ok=True)
        for number, document in enumerate(documents):
            (folder / f"{number}.json").write_text(json.dumps(document))
        return cli("record", folder, "--history", tmp_path / "history", *options)

    return call


def test_the_table_that_torchvision_kept_by_hand(cli, record, tmp_path):
    known = {
        "known_failures": [{"tests": "*", "cause": "ValueError: boom (in ops.py)", "reason": "r"}]
    }
    versions = ["2.3.0.dev20231218", "2.3.0.dev20231222"]
    for column, torch in enumerate(versions):
        record(
            *(
                ours(
                    passed("p"),
                    *(failed(f"t{n}") for n in range(row[column])),
                    cell=cell,
                    torch=torch,
                    policy=known,
                )
                for cell, row in TORCHVISION_TABLE.items()
            )
        )
    code, out, _ = cli("trend", "--history", tmp_path / "history")
    heading, commits, *rows = (line.split() for line in out.splitlines())
    assert (code, heading[3:5], commits) == (0, versions, ["git-2.3.0."] * 2)
    assert {cell: (int(a), int(b), diff) for cell, a, b, diff in rows} == TORCHVISION_TABLE
    assert cli("trend", *tmp_path.glob("run-*"))[1] == out
    markdown = cli("trend", "--history", tmp_path / "history", "--format=markdown")[1]
    assert "| `compile-inductor-dynamic` | 86 | 80 | -6 |" in markdown


def test_an_incomplete_run_is_no_improvement(cli, record, tmp_path):
    record(ours(failed("a"), failed("b"), torch="2.15.0"))
    record(ours(failed("a"), planned=[["a", "b"]]))
    [table] = json.loads(cli("trend", "--history", tmp_path / "history", "--format=json")[1])
    assert table["cells"] == [
        {"name": CELL, "failing": [2, 1], "complete": [True, False], "difference": None}
    ]


@pytest.mark.parametrize(
    "header",
    [
        {"event": "pull_request"},
        {"event": "workflow_dispatch"},
        {"fallback": Fallback(cell="x", reason="y")},
        {"changes": "abc"},
        {"base": BaseAnswers(commit="base")},
        {"cell": "../outside"},
    ],
)
def test_only_trunk_enters_history(record, tmp_path, header):
    code, _, err = record(ours(passed("t"), **header))
    assert (code, "not recorded" in err) == (3, True)
    assert not list(tmp_path.rglob("*.gz"))


def test_history_is_immutable_and_pruned_by_count_and_size(record, tmp_path):
    reports = [ours(passed("t"), commit=str(number)) for number in range(5)]
    for report in reports:
        record(report, options=["--keep=3"])
    assert "already recorded" in record(reports[-1])[1]
    history = History(tmp_path / "history")
    assert [run.header.commit for run in history.runs(CELL)] == ["4", "3", "2"]
    assert history.prune(max_bytes=1) == 2
    assert [run.header.commit for run in history.runs(CELL)] == ["4"]


@pytest.mark.parametrize(
    "content", [b"junk", gzip.compress(b"{}")[:-4], gzip.compress(b'{"format": 2}')], ids=range(3)
)
def test_a_record_that_cannot_be_read_is_named_and_the_rest_are_used(
    record, tmp_path, capfd, content
):
    record(ours(passed("t")))
    (tmp_path / "history" / CELL / "9.json.gz").write_bytes(content)
    assert len(list(History(tmp_path / "history").runs(CELL))) == 1
    assert "9.json.gz" in capfd.readouterr().err


def commits(tmp_path):
    return [run.header.commit for run in History(tmp_path / "history").runs(CELL)]


def test_pruning_deletes_nothing_that_compileci_did_not_write(record, tmp_path):
    own = [
        tmp_path / "history" / folder / f"{n}.json.gz" for folder in ("data", CELL) for n in "12"
    ]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(b"[1]"))
    record(ours(passed("t")), options=["--keep=1"])
    History(tmp_path / "history").prune(max_bytes=1)
    assert all(path.exists() for path in own)
    assert commits(tmp_path) == ["head"]


def test_a_refused_record_prunes_nothing(record, tmp_path):
    for number in "012":
        record(ours(passed("t"), commit=number))
    refused = ours(passed("t"), event="pull_request")
    record(refused, options=["--keep=1"])
    record(ours(passed("t"), cell="other"), refused, options=["--keep=1"])
    assert commits(tmp_path) == ["2", "1", "0"]


@pytest.mark.parametrize("length", [0, 100])
def test_a_truncated_record_is_replaced_and_is_the_first_to_be_pruned(record, tmp_path, length):
    old, cut, new = (ours(passed("t"), commit=name) for name in ("old", "cut", "new"))
    record(old)
    record(cut)
    path = max((tmp_path / "history" / CELL).iterdir())
    os.truncate(path, length)
    assert "already" not in record(cut)[1]
    assert commits(tmp_path) == ["cut", "old"]
    os.truncate(path, length)
    record(new, options=["--keep=2"])
    assert (commits(tmp_path), path.exists()) == (["new", "old"], False)


def test_records_at_once_all_succeed(tmp_path):
    def record_many(writer):
        history = History(tmp_path / "history")
        for number in range(40):
            report = ours(passed("t"), started=number)
            files.replace(tmp_path / str(writer) / "r.json", json.dumps(report).encode())
            history.record(read_run(tmp_path / str(writer)).cells[CELL], tmp_path / str(writer))
            history.prune(keep=2)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(record_many, range(6)))
    assert len(commits(tmp_path)) == 2


def test_an_older_commit_that_ran_later_is_not_the_newest(record, cli, sandbox, tmp_path):
    orders = []
    for date in ("2026-01-02T00:00:00", "2026-01-02T00:00:00", "2026-01-01T00:00:00"):
        with mock.patch.dict(os.environ, GIT_COMMITTER_DATE=date):
            sandbox.commit()
        orders.append(Checkout(sandbox.root).commit_order())
    record(ours(passed("t"), commit="of revision 1"))
    for number in (2, 0, 1):
        result = passed("t") if number == 2 else failed("t")
        record(ours(result, commit=str(number), commit_order=orders[number]))
    assert commits(tmp_path) == ["2", "1", "0", "of revision 1"]
    assert next(History(tmp_path / "history", by_commit=False).runs(CELL)).header.commit == "1"
    [table] = json.loads(cli("trend", "--history", tmp_path / "history", "--format=json")[1])
    assert table["cells"][0]["failing"] == [0]
