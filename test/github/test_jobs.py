from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from compileci.github.actions import error_commands
from compileci.github.jobs import fit_to_job_limit
from compileci.matrix import load
from compileci.results.plan import Build, Plan, PlannedCell
from compileci.triage.classify_run import judge
from fakes import failed, ours, run

MATRIX = load.load(Path(__file__).parents[2] / "matrix.yaml")
CPU_CELLS = [cell for cell in MATRIX.cells if cell.device == "cpu"]


def jobs_of(cells, sizes, matrix=MATRIX):
    planned = [
        PlannedCell(
            name=cell.name,
            build=Build(packages={"torch": cell.torch}, python="3.11", source="default"),
            shards=shards,
            seconds=seconds or None,
        )
        for cell, (shards, seconds) in zip(cells, sizes, strict=False)
    ]
    return fit_to_job_limit(Plan(event="schedule", cells=planned), matrix)


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 1, 3, 256]), st.integers(0, 900)), min_size=1, max_size=72
    )
)
def test_every_shard_is_in_exactly_one_of_at_most_256_jobs(sizes):
    plan, jobs = jobs_of(CPU_CELLS, sizes)
    ran = sorted((cell, job["shard"]) for job in jobs for cell in job["sessions"].split(","))
    assert ran == sorted(
        (c.name, f"{i + 1}/{c.shards}") for c in plan.cells for i in range(c.shards)
    )
    assert len({job["name"] for job in jobs}) == len(jobs) <= 256
    assert all(job["timeout"] <= 360 for job in jobs)


def test_small_cells_of_one_build_share_a_job():
    cells = MATRIX.select(
        [
            "compile-eager-static",
            "compile-eager-auto",
            "compile-eager-dynamic",
            "compile-eager-auto-stable",
        ]
    )
    _, jobs = jobs_of(cells, [(1, 60), (1, 60), (1, 0), (1, 60)])
    assert [(job["name"], job["runner"]) for job in jobs] == [
        ("compile-eager-dynamic", ["ubuntu-latest"]),
        ("compile-eager-static and 1 more", ["ubuntu-latest"]),
        ("compile-eager-auto-stable", ["ubuntu-latest"]),
    ]


def test_cells_of_other_containers_share_no_job():
    text = "{torch: {a: 2.16.0}, configs: export, suite: t, devices: {cpu: , own: {container: i}}}"
    matrix = load.parse(Path("matrix.yaml"), text.encode())
    _, jobs = jobs_of(matrix.cells, [(1, 1), (1, 1)], matrix)
    assert [job.get("container") for job in jobs] == [None, {"image": "i"}]


def test_a_shard_that_is_long_or_unknown_gets_more_than_an_hour():
    _, jobs = jobs_of(CPU_CELLS, [(1, 3000), (1, 0), (2, 600)])
    assert [job["deadline"] / 60 for job in jobs] == [200, 60, 60, 340]


def test_a_deadline_leaves_room_for_the_time_limit():
    text = MATRIX.path.read_bytes() + b"\nminutes: {schedule: 120}\n"
    _, [job] = jobs_of(CPU_CELLS, [(1, 60)], load.parse(MATRIX.path, text))
    assert job["deadline"] == 180 * 60


def test_annotations_are_escaped_and_few():
    tests = [failed(f"a,b:c.py::t{n}\n::warning::x", f"OSError: {n:02} at 100%") for n in range(30)]
    lines = error_commands(judge(run(ours(*tests)))).splitlines()
    assert len(lines) == 10
    assert lines[0].startswith(
        "::error file=a%2Cb%3Ac.py,title=UNCLASSIFIED::OSError: 00 at 100%25"
    )
