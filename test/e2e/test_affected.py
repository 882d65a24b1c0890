"""Carrying results over. One change has every fault that needs inductor; the rest use aot_eager."""

import gzip
import json
from unittest import mock

import pytest

from compileci.common import files
from real import RealSandbox

pytestmark = pytest.mark.torch

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: {backend: %s, shapes: dynamic}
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
@torch.compiler.disable
def _hide(x): return x.nan_to_num(nan=float("inf"), posinf=float("inf"))
def hidden(x): return _hide(enlarge(x))[0, 0, 1, 1]
def edited(x): return x + 4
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
def test_hidden(): lib.hidden(image(float("inf")))
def test_edited(): lib.edited(torch.rand(3))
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
    ("lib.py", "return x + 4", "return x + 1"),
]
FEW_TESTS = """
import pytest, torch, lib
def test_operator(): lib.operator(torch.ones(2, 3))
def test_healthy(): lib.healthy(torch.rand(3))
@pytest.mark.parametrize("power", [1.5, 2.5])
def test_floats(power): lib.floats(torch.randn(3), power)
def test_values(): lib.edited(torch.full((3,), lib.PIXEL))
def test_leaves(): lib.leaves(torch.ones(3))
"""


def run(sandbox, *options, out="reports", **variables):
    with mock.patch.dict(sandbox.env, variables):
        return sandbox.run(f"--out={out}", *options, cell="compile-*"), sandbox.fold(out=out)


def edit(sandbox, file, old, new):
    text = (sandbox.root / file).read_text()
    assert old in text
    (sandbox.root / file).write_text(text.replace(old, new, 1))


def name(test):
    return test.partition("::test_")[2]


def not_carried(found):
    return {why: {*map(name, each)} for why, each in found["cells"][0]["not_carried"].items()}


def record_trunk(sandbox, backend, tests):
    """Run the library and add that run to the history. Return its output and its verdicts."""
    sandbox.write("matrix.yaml", MATRIX % backend)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("test_lib.py", tests)
    sandbox.commit()
    done, found = run(sandbox)
    assert done.returncode == 0
    assert sandbox.cli("record", "reports", "--history=history").returncode == 0
    return done, found


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    sandbox = RealSandbox(tmp_path_factory.mktemp("carried").resolve())
    record_trunk(sandbox, "aot_eager", FEW_TESTS)
    return sandbox


@pytest.fixture
def trunk(recorded):
    yield recorded
    recorded.git("checkout", "--quiet", ".")


@pytest.mark.feature
def test_a_change_is_blocked_by_every_fault_and_the_rest_is_carried(sandbox, tmp_path):
    done, on_trunk = record_trunk(sandbox, "inductor", TESTS)
    assert "tracing 12 test functions again" in done.stderr
    for fault in FAULTS:
        edit(sandbox, *fault)
    done, found = run(sandbox, "--affected", "--history=history", out=tmp_path / "out")
    blocking = {name(test["nodeid"]) for test in found["tests"] if test["blocks"]}
    faulty = {"values", "switched", "mended", "super", "leaves", "reads"}
    assert (done.returncode, blocking) == (1, {"operator", *faulty})
    assert not_carried(found) == {
        "the project's own operator": {"operator"},
        "a failure when compiled": faulty,
        "a result at a graph break that is not eager's": {"hidden"},
        "other graphs": {"edited"},
    }
    # Those that trunk's record bars (operator, mended and hidden) have not been traced first.
    assert "running the backend for 6 test groups" in done.stderr
    [cell] = found["cells"]
    assert (found["carried"], cell["carried_groups"]) == (5, 4)
    assert set(cell["carried_from"].values()) == {sandbox.git("rev-parse", "HEAD")}
    for function in ("lib.healthy", "lib.floats", "lib.broken", "lib.edited", "lib.hidden"):
        assert cell["compiled"][function] == on_trunk["cells"][0]["compiled"][function]
        assert cell["compiled"][function]["kernels"] > 0
    for form in ("markdown", "html"):
        shown = sandbox.cli("report", tmp_path / "out", f"--format={form}").stdout
        assert "4 of 13 test groups" in shown


def test_a_laptop_carries_its_own_runs_over(trunk):
    on_trunk = trunk.fold()
    edit(trunk, "lib.py", "return x + 1", "return x + 5")
    edit(trunk, "lib.py", "LEFT = 1.0", "LEFT = 2.0")
    edit(trunk, "test_lib.py", "def test_leaves", "def test_renamed")
    done, found = run(trunk, "--affected")
    assert done.returncode == 0
    assert not_carried(found) == {
        "the project's own operator": {"operator"},
        "other graphs": {"healthy"},
        "other inputs": {"values"},
        "no record": {"renamed"},
    }
    assert found["cells"][0]["compiled"] == on_trunk["cells"][0]["compiled"]
    done, found = run(trunk, "--affected")
    assert (done.returncode, set().union(*not_carried(found).values())) == (0, {"operator"})
    assert "running the backend" not in done.stderr
    sources = {name(test): source for test, source in found["cells"][0]["carried_from"].items()}
    assert sources["healthy"] == "local run"
    assert sources["floats[1.5]"] == trunk.git("rev-parse", "HEAD")
    refusal = trunk.cli("record", "reports", "--history=history")
    assert (refusal.returncode, "has carried results over" in refusal.stderr) == (3, True)
    assert run(trunk, "--resume")[1]["carried"] == 0


def test_records_of_another_processor_or_an_earlier_release_carry_nothing(trunk, tmp_path):
    [path] = (trunk.root / "history").glob("*/*.json.gz")
    old, other = (json.loads(gzip.decompress(path.read_bytes())) for _ in range(2))
    del old["reports"][0]["compileci_backend"]
    other["reports"][0]["compileci"]["machine"]["cpu_features"] = "sve"
    for number, record in enumerate((old, other)):
        copy = tmp_path / "history" / path.parent.name / f"{number}{path.name[1:]}"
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
    sandbox.write("matrix.yaml", MATRIX.partition("suite")[0] % "aot_eager" + "suite: test_lib.py")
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
