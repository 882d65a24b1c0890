"""Each config that people ship catches a fault that only it has, on real torch."""

import json

import pytest

from sandbox import short

pytestmark = pytest.mark.torch

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs:
  - {name: amp, backend: aot_eager, autocast: bfloat16}
  - {name: frozen, options: {freezing: true}}
  - {name: own, backend: mine, options: {swap: true}}
  - {name: misspelt, options: {freezin: true}}
  - export
retry: {times: 0}
suite: {path: tests, compile: lib.*}
"""
LIBRARY = """\
import torch, torch._inductor.config
from torch._dynamo import register_backend

@register_backend(name="mine")
def _backend(graph, inputs, options=None):
    for node in graph.graph.nodes:
        if options and node.target is torch.sin: node.target = torch.cos
    graph.recompile()
    return graph.forward

def _spoil_if_frozen(graph):
    for node in graph.nodes:
        if torch._inductor.config.freezing and node.target is torch.ops.aten.sin.default:
            node.target = torch.ops.aten.cos.default
torch._inductor.config.post_grad_custom_post_pass = _spoil_if_frozen

class Wave(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)
    def forward(self, x): return torch.sin(self.linear(x))

class Head(Wave):
    def forward(self, x):
        y = self.linear(x)
        return y + (torch.compiler.is_compiling() and y.dtype == torch.bfloat16)

class Healthy(Wave):
    def forward(self, x): return self.linear(x).softmax(-1).float()

class Dropping(torch.nn.Conv2d):
    def forward(self, x): return torch.dropout(super().forward(x), 0.5, True)
"""
TESTS = """\
import torch, lib
X = torch.linspace(-1, 1, 32).reshape(4, 8)
def test_wave(): lib.Wave()(X)
def test_dropping(): lib.Dropping(2, 4, 1)(X.reshape(1, 2, 4, 4))
def test_head(): lib.Head()(X)
def test_healthy():
    model = lib.Healthy()
    for _ in range(3): torch.testing.assert_close(model(X).sum(-1), torch.ones(4))
"""


@pytest.fixture
def ask(sandbox):
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("tests/test_it.py", TESTS)
    return sandbox.cli


@pytest.mark.nightly
def test_autocast_and_freezing_show_their_own_faults_in_existing_tests(ask, sandbox):
    ask("run", "compile-amp", "compile-frozen", "--workers=1")
    judged = sandbox.fold()
    failed = {(test["cell"], short(test)) for test in judged["tests"]}
    assert failed == {("compile-amp", "test_head"), ("compile-frozen", "test_wave")}
    assert [cell["compiled"]["lib.Healthy"]["recompiles"] for cell in judged["cells"]] == [0, 0]
    assert judged["cells"][1]["compiled"]["lib.Healthy"]["kernels"] > 0


def test_an_unknown_option_is_refused_by_name_before_any_test(ask, sandbox):
    sandbox.write("tests/test_it.py", "def test_it(): open('ran', 'w')")
    sandbox.write("matrix.yaml", MATRIX.replace(", compile: lib.*", ""))
    done = ask("run", "compile-misspelt", "--workers=1")
    assert (done.returncode, (sandbox.root / "ran").exists()) == (2, False)
    assert "has no option 'freezin' for inductor. Did you mean 'freezing'?" in done.stderr


@pytest.mark.nightly
def test_a_projects_own_backend_gets_a_script_for_a_module_with_weights(ask, sandbox):
    assert ask("repro", "test_wave", "--cell=compile-own", "--reduce=1").returncode == 0
    script = sandbox.root / "compileci-repro" / "repro.py"
    assert "compileci" not in script.read_text()
    assert script.with_suffix(".pt").exists()

    sandbox.write("lib.py", LIBRARY.replace("= torch.cos", "= torch.sin"))
    assert sandbox.run_script(script).returncode == 0  # passes without the fault


@pytest.mark.feature
def test_speed_tells_a_slower_function_from_one_that_is_unchanged(ask, sandbox):
    library = (
        "def same(x): return x @ x\n"
        "def slowed(x): return x @ x  # slowed\n"
        "def tiny(x): return x + 1\n"
        "def writes(x): open('log', 'a'); return x + 1\n"
    )
    matrix = MATRIX.replace("export", "{backend: eager}").replace(", compile: lib.*", "")
    sandbox.write("matrix.yaml", matrix)
    sandbox.write("lib.py", library)
    sandbox.write(
        "tests/test_it.py",
        "import torch, lib\nfrom compileci.harness import Call\nX = torch.rand(256, 256)\n"
        "def test_it(compile_check):\n"
        "    for f in (lib.same, lib.slowed, lib.writes): compile_check(f, [Call(X)])\n"
        "    compile_check(lib.tiny, [Call(X[0])])\n",
    )
    sandbox.commit()
    sandbox.write("lib.py", library.replace("  # slowed", " @ x" * 40))
    # As in any run of tests. Spinning threads would take the cores from the tests beside this one.
    sandbox.env |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}
    done = ask("speed", "compile-eager-auto", "--against=HEAD", "--json")
    found = json.loads(done.stdout)
    functions = {each["function"]: each for each in found["functions"]}
    assert functions["same"]["changes"] == {}
    assert functions["slowed"]["changes"]["compiled"] > 2
    assert [name for name, each in functions.items() if each["too_small"]] == ["tiny"]
    assert [each["function"] for each in found["not_timed"]] == ["writes"]
