"""Carrying results over, with inductor. One change has every planted fault."""

import gzip
import json

import pytest

from compileci.common import files
from real import call, fold
from sandbox import Sandbox

CELL = "compile-inductor-dynamic"
MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: {backend: inductor, shapes: dynamic}
retry: {times: 0}
suite: {path: test_lib.py, compile: [lib.*, "!lib.checked"]}
"""
LIBRARY = """
import torch
from torch.nn.functional import interpolate

PIXEL, STRIDED, SWITCH, LEFT = 1.0, False, [], []

@torch.library.custom_op("lib::twice", mutates_args=())
def _twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

@_twice.register_fake
def _(x):
    return x.new_empty(x.shape[::-1]).t() if STRIDED else torch.empty_like(x)

def operator(x): return _twice(x) + 1
def healthy(x): return x + 1
def checked(x): return x + 2
def floats(x, power): return torch.linalg.vector_norm(x, power)
def enlarge(x): return interpolate(x, scale_factor=2, mode="bilinear")
def switched(x): return enlarge(x) if SWITCH else x.repeat(1, 1, 2, 2)
def leaves(x): return x + 3
@torch.compiler.disable
def _mend(x): return x.nan_to_num(nan=float("inf"), posinf=float("inf"))
def mended(x): return _mend(enlarge(x))[0, 0, 1, 1]
def broken(x): return _mend(x.sin()).cos()
def reads(x): return x + (1 + len(LEFT) * torch.compiler.is_compiling())

class Base(torch.nn.Module):
    def forward(self, x): return x * 2

class Child(Base):
    def forward(self, x): return super().forward(x) + 0
"""
TESTS = """
import pytest, torch, lib
from compileci.harness import Call

def image(pixel): return torch.tensor([[[[pixel, 0.0], [0.0, 0.0]]]])

def test_operator(): lib.operator(torch.ones(2, 3))
def test_healthy(): lib.healthy(torch.rand(3))
def test_checked(compile_check): compile_check(lib.checked, [Call(torch.rand(3))])
@pytest.mark.parametrize("power", [1.5, 2.5])
def test_floats(power): lib.floats(torch.randn(3), power)
def test_values(): lib.enlarge(image(lib.PIXEL))
def test_switch(): pass
def test_switched(): lib.switched(image(float("inf")))
def test_mended(): lib.mended(image(float("inf")))
def test_broken(): lib.broken(torch.rand(50))
def test_super(): lib.Child()(torch.ones(3))
def test_leaves(): lib.leaves(torch.ones(3))
def test_reads(): lib.reads(torch.ones(3))
"""
#: Inductor's bilinear interpolation turns inf into NaN, so only the backend shows the first four.
FAULTS = [
    ("lib.py", "1.0, False", 'float("inf"), True'),
    ("test_lib.py", "def test_switch(): pass", "def test_switch(): lib.SWITCH.append(1)"),
    ("lib.py", 'x.nan_to_num(nan=float("inf"), posinf=float("inf"))', "x.clone()"),
    ("lib.py", "forward(x) + 0", "forward(x) + torch.compiler.is_compiling()"),
    (
        "lib.py",
        "return x + 3",
        "return (torch.compiler.is_compiling() and LEFT.append(1), x + 3)[1]",
    ),
    ("lib.py", "import torch\n", "# Every line moves.\nimport torch\n"),
]


def run(sandbox, *options, out="reports", **variables):
    command = ["-m", "compileci", "run", CELL, "--workers=1", f"--out={out}", *options]
    return call(*command, cwd=sandbox.root, **variables), fold(sandbox.root / out)


def edit(sandbox, file, old, new):
    text = (sandbox.root / file).read_text()
    assert old in text
    (sandbox.root / file).write_text(text.replace(old, new, 1))


def name(test):
    return test.partition("::test_")[2]


def not_carried(found):
    return {why: {*map(name, each)} for why, each in found["cells"][0]["not_carried"].items()}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("carried").resolve())
    for file, text in {"matrix.yaml": MATRIX, "lib.py": LIBRARY, "test_lib.py": TESTS}.items():
        sandbox.write(file, text)
    sandbox.commit()
    done, sandbox.on_trunk = run(sandbox)
    assert (done.returncode, "tracing 10 test groups again" in done.stderr) == (
        0,
        True,
    )
    assert sandbox.cli("record", "reports", "--history=history").returncode == 0
    return sandbox


@pytest.fixture
def trunk(recorded):
    yield recorded
    recorded.git("checkout", "--quiet", ".")


def test_a_change_is_blocked_by_every_fault_and_the_rest_is_carried(trunk, tmp_path):
    for fault in FAULTS:
        edit(trunk, *fault)
    done, found = run(trunk, "--affected", "--history=history", out=tmp_path)
    blocking = {name(test["nodeid"]) for test in found["tests"] if test["blocks"]}
    faulty = {"values", "switched", "mended", "super", "reads"}
    assert (done.returncode, blocking) == (1, {"operator", *faulty})
    assert not_carried(found) == {
        "the project's own operator": {"operator"},
        "a failure when compiled": faulty,
    }
    assert (found["carried"], found["cells"][0]["carried_groups"]) == (6, 5)
    assert set(found["cells"][0]["carried_from"].values()) == {trunk.git("rev-parse", "HEAD")}
    for form in ("markdown", "html"):
        assert (
            "5 of 11 test groups" in trunk.cli("report", str(tmp_path), f"--format={form}").stdout
        )


def test_a_laptop_carries_its_own_runs_over_with_the_counts_of_the_backend(trunk):
    edit(trunk, "lib.py", "return x + 1", "return x + 5")
    edit(
        trunk, "lib.py", "PIXEL, STRIDED, SWITCH, LEFT = 1.0", "PIXEL, STRIDED, SWITCH, LEFT = 2.0"
    )
    edit(trunk, "test_lib.py", "def test_leaves", "def test_renamed")
    done, found = run(trunk, "--affected")
    assert done.returncode == 0
    assert not_carried(found) == {
        "the project's own operator": {"operator"},
        "a result at a graph break that is not eager's": {"mended"},
        "other graphs": {"healthy"},
        "other inputs": {"values"},
        "no record": {"renamed"},
    }
    assert found["cells"][0]["compiled"] == trunk.on_trunk["cells"][0]["compiled"]
    done, found = run(trunk, "--affected")
    assert (done.returncode, set().union(*not_carried(found).values())) == (
        0,
        {"operator", "mended"},
    )
    assert "running the backend" not in done.stderr
    sources = {name(test): source for test, source in found["cells"][0]["carried_from"].items()}
    assert (sources["healthy"], sources["super"]) == ("local run", trunk.git("rev-parse", "HEAD"))
    refusal = trunk.cli("record", "reports", "--history=history")
    assert (refusal.returncode, "has carried results over" in refusal.stderr) == (3, True)
    assert run(trunk, "--resume")[1]["carried"] == 0


def test_records_of_another_processor_or_an_earlier_release_carry_nothing(trunk, tmp_path):
    [path] = (trunk.root / "history").glob("*/*.json.gz")
    old, other = (json.loads(gzip.decompress(path.read_bytes())) for _ in range(2))
    del old["reports"][0]["compileci_backend"]
    other["reports"][0]["compileci"]["machine"]["cpu_features"] = "sve"
    for number, record in enumerate((old, other)):
        copy = tmp_path / "history" / CELL / f"{number}{path.name[1:]}"
        files.replace(copy, gzip.compress(json.dumps(record).encode()))
    options = ["--affected", f"--history={tmp_path / 'history'}", "--", "-k", "healthy"]
    done, found = run(trunk, *options, out=tmp_path / "reports")
    assert (done.returncode, found["carried"]) == (0, 0)
    assert "no earlier run has a record" in found["cells"][0]["why_none_carried"]


def test_a_run_with_edits_leaves_records_of_the_groups_that_have_one_graph(trunk, tmp_path):
    edit(trunk, "lib.py", "return x + 1", "return x + 7")
    selection = ["--", "-k", "healthy or floats"]
    assert "tracing" not in run(trunk, *selection, out=tmp_path)[0].stderr
    found = run(trunk, "--affected", *selection, out=tmp_path)[1]
    assert (found["carried"], not_carried(found)) == (1, {"no record": {"floats"}})


def test_the_schedule_carries_nothing(trunk, tmp_path):
    options = ["--affected", "--history=history", "--", "-k", "healthy"]
    found = run(trunk, *options, out=tmp_path, GITHUB_EVENT_NAME="schedule")[1]
    assert (found["carried"], found["cells"][0]["passed"]) == (0, 1)
    assert "the schedule" in found["cells"][0]["why_none_carried"]


def test_a_test_that_cannot_run_twice_is_never_taken_for_a_failure(sandbox):
    sandbox.write("matrix.yaml", MATRIX.partition("suite")[0] + "suite: test_lib.py")
    text = """
        import os, torch
        from compileci.harness import Call
        def test_once(compile_check):
            os.mkdir("once"); compile_check(lambda x: x.sin(), [Call(torch.ones(3))])
        def test_edited(compile_check):
            os.getcwd(); compile_check(lambda x: x.sin(), [Call(torch.ones(3))])
    """
    sandbox.write("test_lib.py", text)
    sandbox.commit()
    assert run(sandbox)[0].returncode == 0
    (sandbox.root / "once").rmdir()
    sandbox.write("test_lib.py", text.replace("sin", "cos").replace("getcwd(", "mkdir('new'"))
    done, found = run(sandbox, "--affected")
    assert (done.returncode, found["cells"][0]["failed"]) == (3, 0)
    assert "test_edited has changed, and fails when it runs a second time" in done.stdout
    assert not_carried(found) == {"a test that cannot run twice": {"once"}}
