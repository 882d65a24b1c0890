"""A library's own tests, unchanged, with its functions compiled by pattern. On real torch."""

import pytest

from sandbox import short

pytestmark = pytest.mark.torch

MATRIX = """
configs: [{backend: aot_eager, shapes: dynamic}]
retry: {times: 0}
suite:
  path: tests
  env: {MYLIB_DEVICE: "on {device}"}
  args: --where={device}
  max_compiles: 4
  tolerances: {mylib.ops.roughly: {atol: 0.1, reason: planted}}
  compile: [%s]
"""
OPS = """
import functools, random
from typing import cast
import numpy, torch
from mylib.util import helper

def off(by=1.0):
    return by if torch.compiler.is_compiling() else 0.0
def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def right(x, scale: float = 2.0): return x * scale
def wrong(x): return x + off()
def debug(x): return x + off()
def roughly(x): return x + off(0.05)
def unused(x): return x
def in_table(x): return x + off()
TABLE = {"entry": in_table}
def inner(x): return x * 3
def outer(x): return inner(x) + 1
def bump_(x): return x.add_(1)
def wrong_bump_(x): x.add_(1 + off())
def noisy(x): return torch.randn_like(x) + random.random() + torch.as_tensor(numpy.random.rand())
def strict(x):
    if x.ndim != 2:
        raise ValueError("two dimensions, please")
    return x + off()
def plain(n): return n + 1
def many(x): return x + off() * (x.dtype == torch.float64)
def steep(x): return x + (x - x.detach()) * off()
@logged
def decorated(x): return x + off()
@logged
def also_decorated(x): return x + 1
@torch.compiler.disable
def opted_out(x): return x + 1
def read(x): return float(x)
def broken(x): raise KeyError("nothing to do with compiling")

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))
    def forward(self, x): return x * self.weight
class Shifted(Scale):
    def forward(self, x): return super().forward(x) + off()
"""
CONFTEST = """
import pytest, torch
def pytest_addoption(parser): parser.addoption("--where")
@pytest.fixture(autouse=True)
def seeded(): torch.manual_seed(42)
@pytest.fixture
def x(): return torch.ones(2, 3)
"""
TESTS = """
import os, unittest, pytest, torch
from mylib import ops
from mylib.ops import wrong

def test_right(x): assert ops.right(x).sum() == 12
def test_imported_by_name(x): assert wrong(x).sum() == 6
def test_excluded(x): ops.debug(x)
def test_within_tolerance(x): ops.roughly(x)
def test_table(x): ops.TABLE["entry"](x)
def test_nested(x): ops.outer(x)
def test_in_place(x): assert ops.bump_(x) is x and x.sum() == 12
def test_wrong_in_place(x): ops.wrong_bump_(x)
def test_random(x): ops.noisy(x)
def test_raises(x):
    with pytest.raises(ValueError): ops.strict(x[0])
def test_no_tensor(): assert ops.plain(1) == 2
def test_many():
    for size in range(2, 200): ops.many(torch.ones(size))
    ops.many(torch.ones(3).double())
def test_gradient(x): ops.steep(x.requires_grad_() * 2)
def test_no_gradient(x):
    with torch.no_grad(): ops.steep(x.requires_grad_())
def test_decorated(x): ops.decorated(x)
def test_also_decorated(x): ops.also_decorated(x)
def test_module(x): ops.Scale()(x).sum().backward()
def test_wrong_module(x): ops.Shifted()(x)
def test_scripts_it(x): assert torch.jit.script(ops.right)(x).sum() == ops.right(x).sum()
def test_compiles_it(x):
    graphs = []
    torch.compile(ops.right, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)(x)
    assert len(graphs) == 1
def test_maps_it(x): torch.vmap(ops.right)(x)
def test_opted_out(x): ops.opted_out(x)
def test_read(x): ops.read(x[0, 0])
def test_fails_anyway(x): ops.broken(x)
@pytest.mark.xfail
def test_expected_to_fail(x): wrong(x); assert False
class TestOld(unittest.TestCase):
    def test_style(self): wrong(torch.ones(3))
def test_its_own_set_up(request):
    assert (request.config.option.where, os.environ["MYLIB_DEVICE"]) == ("cpu", "on cpu")
    assert torch.initial_seed() == 42
"""


def library(sandbox, patterns='"mylib.ops.*", "!mylib.ops.debug", "!mylib.ops.off"'):
    sandbox.write("matrix.yaml", sandbox.oldest() + MATRIX % patterns)
    sandbox.write("mylib/__init__.py", "")
    sandbox.write("mylib/util.py", "def helper(x): return x")
    sandbox.write("mylib/ops.py", OPS)
    sandbox.write("mylib/extra.py", "import not_installed")
    sandbox.write("tests/conftest.py", CONFTEST)
    sandbox.write("tests/test_it.py", TESTS)


def run(sandbox, *arguments, cell="compile-aot_eager-dynamic"):
    return sandbox.run(*arguments, cell=cell)


def test_every_way_of_calling(sandbox):
    library(sandbox)
    done = run(sandbox)
    assert done.returncode == 1
    assert sandbox.causes() == {
        "test_imported_by_name": "mismatch in mylib.ops.wrong: values off grossly",
        "test_table": "mismatch in mylib.ops.in_table: values off grossly",
        "test_wrong_in_place": "mismatch in mylib.ops.wrong_bump_: input values off grossly",
        "test_many": "mismatch in mylib.ops.many: values off grossly",
        "test_gradient": "mismatch in mylib.ops.steep: gradient values off grossly",
        "test_decorated": "mismatch in mylib.ops.decorated: values off grossly",
        "test_wrong_module": "mismatch in mylib.ops.Shifted: values off grossly",
        "test_expected_to_fail": "mismatch in mylib.ops.wrong: values off grossly",
        "TestOld::test_style": "mismatch in mylib.ops.wrong: values off grossly",
        "test_fails_anyway": "KeyError: 'nothing to do with compiling' (in ops.py:broken)",
    }
    folded = sandbox.fold()
    assert [short(t) for t in folded["tests"] if t["fails_without_compiling"]] == [
        "test_fails_anyway"
    ]
    assert "Failing test: it fails without compiling" in done.stdout

    [cell] = folded["cells"]
    counts = {
        name.removeprefix("mylib.ops."): (found["calls"], found["compared"])
        for name, found in cell["functions"].items()
    }
    assert {"cast", "helper", "debug"}.isdisjoint(counts)
    assert cell["never_reached"] == ["mylib.ops.logged", "mylib.ops.unused"]
    expected = {
        "many": (199, 6),
        "outer": (1, 1),
        "inner": (1, 0),
        "plain": (1, 0),
        "strict": (1, 0),
    }
    assert counts.items() >= (expected | {"noisy": (1, 1), "also_decorated": (1, 1)}).items()
    assert cell["functions"]["mylib.ops.outer"]["graphs"] == 1


def test_a_pattern_that_matches_nothing_is_an_error(sandbox):
    library(sandbox, "mylib.ops.right, mylib.ops.cas*")
    done = run(sandbox)
    assert (done.returncode, "'mylib.ops.cas*' matches no public" in done.stderr) == (2, True)
    assert sandbox.fold()["conclusion"] == "incomplete"


def test_a_cell_that_compares_nothing_is_incomplete(sandbox):
    library(sandbox, "mylib.ops.plain, mylib.*.right")
    sandbox.write(
        "tests/test_it.py",
        "import mylib.ops, torch\ndef test_it(): mylib.ops.right(torch.ones(3, device='meta'))",
    )
    done = run(sandbox)
    assert (done.returncode, "saw no tensor on its device" in done.stdout) == (3, True)
    assert "modules that were not imported: mylib.extra" in done.stdout
    assert sandbox.fold()["cells"][0]["unimported"] == ["mylib.extra"]


#: A backend that keeps the numbers of a graph's first call, as inductor does on torch 2.14.1.
FORGETFUL = """
import torch

@torch._dynamo.register_backend(name="forgetful")
def _backend(graph, _):
    first = {}
    def run(*inputs):
        is_number = lambda x: torch.is_tensor(x) and not x.ndim
        return graph(*(first.setdefault(i, x) if is_number(x) else x for i, x in enumerate(inputs)))
    return run

def adjust_saturation_image(image, factor): return image * factor
"""


@pytest.mark.parametrize(
    ("backend", "module"),
    [
        ("forgetful", "lib"),
        pytest.param("inductor", "torchvision.transforms.v2.functional", marks=pytest.mark.nightly),
    ],
)
def test_a_fault_that_needs_a_second_call_shows_in_parametrised_cases_and_in_their_retry(
    sandbox, backend, module
):
    sandbox.write(
        "matrix.yaml",
        sandbox.oldest() + f"configs: {{backend: {backend}, shapes: dynamic}}\n"
        f"retry: {{times: 1}}\nsuite: {{path: tests, compile: {module}.adjust_*}}",
    )
    sandbox.write("lib.py", FORGETFUL)
    base = sandbox.commit()  # without a base, a wrong result is not retried
    sandbox.write(
        "tests/test_it.py",
        f"""
        import pytest, torch
        from {module} import adjust_saturation_image

        @pytest.mark.parametrize("factor", [0.3, 0.7, 1.4])
        def test_saturation(factor):
            assert adjust_saturation_image(torch.rand(3, 17, 11), factor).shape == (3, 17, 11)
        """,
    )
    cell = f"compile-{backend}-dynamic"
    done = run(sandbox, "--shard=1/3", "--workers=2", f"--against={base}", cell=cell)
    assert done.returncode == 1
    assert done.stdout.split("rerun: ")[1].partition("\n")[0].endswith("::test_saturation")
    header = sandbox.report("shard-1-of-3", cell)["compileci"]
    assert [len(shard) for shard in header["planned"]] == [3, 0, 0]
    for test, attempts in header["attempts"].items():
        outcome = "passed" if test.endswith("[0.3]") else "failed"
        assert [attempt["outcome"] for attempt in attempts] == [outcome] * 2
    assert len(header["attempts"]) == 3
