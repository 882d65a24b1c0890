import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fakes
from compileci.matrix import load
from compileci.matrix.schema import Device
from compileci.protocol.groups import group_of
from compileci.running import machine
from compileci.running.machine import worker_count
from compileci.sharding import timings
from compileci.sharding.groups import split_by_unit
from compileci.sharding.split import count_shards, split

SECONDS = st.dictionaries(st.text(max_size=4), st.floats(0, 1000), max_size=40)
SHARDS = st.integers(1, 9)


@given(SECONDS, SHARDS, st.randoms())
def test_every_test_is_in_one_shard_whatever_the_order(seconds, shards, random):
    parts = split(seconds, shards)
    assert len(parts) == shards
    assert sorted(test for part in parts for test in part) == sorted(seconds)
    assert split(dict(random.sample(list(seconds.items()), len(seconds))), shards) == parts


@given(SECONDS, SHARDS)
def test_the_slowest_shard_is_within_one_test_of_the_fastest_and_starts_with_its_longest(
    seconds, shards
):
    times = [[seconds[test] for test in part] for part in split(seconds, shards)]
    slowest = max(times, key=sum)
    assert sum(slowest) - min(map(sum, times)) <= max(slowest, default=0) + 1e-3
    assert all(a >= b - 1e-5 for part in times for a, b in itertools.pairwise(part))


def test_swapping_beats_longest_first_alone():
    seconds = dict(zip("abcde", [3, 3, 2, 2, 2], strict=True))
    assert [sum(map(seconds.get, part)) for part in split(seconds, 2)] == [6, 6]


def test_tests_that_take_no_time_are_still_spread():
    assert list(map(len, split(dict.fromkeys("abcdef", 0), 3))) == [2, 2, 2]


@pytest.mark.parametrize(
    ("seconds", "setup", "expected"),
    [([10] * 240, 0, 2), ([10] * 240, 300, 4), ([3000, 10, 10], 0, 1), ([], 0, 1)],
)
def test_the_count_of_shards_includes_set_up(seconds, setup, expected):
    assert count_shards(seconds, workers=2, target=600, setup=setup, most=256) == expected


def measured(*documents):
    return timings.median_times(fakes.trunk(*documents)(fakes.CELL))


def test_timings_are_smoothed_and_not_poisoned():
    steady = [fakes.ours(fakes.passed("t", seconds)) for seconds in (10, 90, 12)]
    assert measured(*steady) == {"t": 12}
    crashes = [fakes.ours(fakes.died("t")) for _ in range(3)]
    skips = [fakes.ours(fakes.skipped("t")) for _ in range(3)]
    warm = [fakes.ours(fakes.passed("t", 2), warm=["t"]) for _ in range(4)]
    for poison in (crashes, skips, warm):
        assert measured(*steady, *poison) == {"t": 12}
    assert measured(*warm) == {"t": 2}


def test_a_pattern_is_used_until_a_time_is_measured():
    found = timings.estimate_all(["t[a]", "t[b]", "u", "v"], {"t[a]": 2, "u": 4}, {"t[*]": 50})
    assert found == {"t[a]": 2, "t[b]": 50, "u": 4, "v": 3}


def test_the_most_similar_cell_lends_its_timings():
    matrix = load.load(Path(__file__).parents[2] / "matrix.yaml")
    cell, *others = matrix.select(
        [
            "compile-inductor-dynamic",
            "compile-eager-dynamic",
            "compile-inductor-static",
            "compile-inductor-dynamic-stable",
        ]
    )
    assert timings.sort_by_likeness(cell, others) == others[::-1]


def test_a_cell_without_the_fuser_prefers_its_own_timings():
    matrix = load.load(Path(__file__).parents[2] / "matrix.yaml")
    fused, unfused = matrix.select(["script", "script-nofuser"])
    assert timings.sort_by_likeness(unfused, [fused, unfused]) == [unfused, fused]


def test_the_command_matches_ids_from_another_root_and_says_how_many_have_a_timing(cli, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"old/x.py::slow": 9, "x.py::a": 1, "gone": 50}))
    (tmp_path / "ids").write_bytes("x.py::slow\r\nx.py::a\r\n\r\nx.py::b c\r\n".encode("utf-8-sig"))
    code, out, err = cli(
        "split", "--timings", tmp_path / "t.json", "--shards=2", "--tests", tmp_path / "ids"
    )
    assert (code, json.loads(out)) == (0, [["x.py::slow"], ["x.py::b c", "x.py::a"]])
    assert "2 of 3 tests (67%)" in err


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"a": -1}', '{"a": NaN}', '{"a": "1"}'])
def test_bad_timings_are_refused(cli, tmp_path, content):
    (tmp_path / "t.json").write_text(content)
    code, out, err = cli("split", "--timings", tmp_path / "t.json", "--shards=2")
    assert (code, out, "t.json" in err) == (2, "", True)


@pytest.mark.parametrize(
    ("limits", "workers"),
    [
        ({"job/cpu.max": "max 100000", "memory.max": "max"}, 16),
        ({"job/cpu.max": "250000 100000"}, 3),
        ({"memory.max": "6500000000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"job/memory.max": "1000"}, 1),
    ],
)
def test_workers_respect_a_containers_limits(tmp_path, monkeypatch, limits, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1e12}))
    for name, text in (limits | {"own": "0::/job"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert worker_count(tmp_path, tmp_path / "own") == workers


@given(
    st.dictionaries(st.tuples(st.integers(0, 6), st.integers(0, 9)), st.floats(0, 100), min_size=1),
    st.integers(1, 5),
)
def test_the_cases_of_a_watched_test_are_never_parted(times, shards):
    seconds = {f"a[1].py::test_{name}[{case}]": time for (name, case), time in times.items()}
    parts = split_by_unit(seconds, shards, {test: group_of(test) for test in seconds})
    assert sorted(test for part in parts for test in part) == sorted(seconds)
    homes = {(group_of(test), index) for index, part in enumerate(parts) for test in part}
    assert len(homes) == len({name for name, _ in times})


@pytest.mark.parametrize(
    ("free", "workers"), [("40960", 5), ("900000", 16), ("2000", 1), ("N/A", 1)]
)
def test_a_gpu_gets_only_the_workers_that_its_memory_holds(tmp_path, monkeypatch, free, workers):
    monkeypatch.setattr(machine, "worker_count", lambda: 16)
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n[ $1 = --id=3 ] && echo {free}\n")
    program.chmod(0o755)
    env = {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "3,0"}
    assert machine.worker_count_on(Device(type="cuda", env=env), processes=2) == workers
