"""Recompiles and the work of compiling, on real torch and against a real base."""

import pytest

from sandbox import short

pytestmark = pytest.mark.torch

CELL = "compile-eager-dynamic"
MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: eager, shapes: dynamic}]
suite: {path: tests, compile: lib.*}
"""
LIBRARY = """\
import functools, torch
class Block(torch.nn.Module):
    calls = 0
    def forward(self, x):
        return x * 2  # block
class Trained(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.calls = torch.nn.Linear(3, 3), 0
    def forward(self, x):
        return self.linear(x) * 2  # trained
class Checked(Block):
    def forward(self, x):
        return x * 2  # checked
class Old(Block):
    _steps = 0
    def forward(self, x):
        self._steps += 1
        return x * self._steps
class Lazy(Block):
    table = None
    def forward(self, x):
        if self.table is None: self.table = torch.ones(3)
        return x * 2  # lazy
class Once(Block):
    def forward(self, x):
        return x * 2  # once
class Tuned(Block):
    def forward(self, x): return x + self.calls
def logged(method):
    @functools.wraps(method)
    def wrapper(*args): return method(*args)
    return wrapper
class Codec(Block):
    @logged
    def decode(self, x):
        return x * 2  # decode
class Toggled(Block):
    def forward(self, x):
        return x * 2  # toggled
MODE = {"k": "a"}
def apply(x, function): return function(x) * len(MODE["k"])
class Rows(Block):
    def forward(self, x): return x * torch.arange(len(x))  # rows
class Picked(Block):
    def forward(self, x, table): return x + table[0]  # picked
def turn(x): return x + 1
def polish(x):
    for _ in range(3): x = x.sin()
    return x
"""
TESTS = """\
import pytest, torch, lib
from compileci.harness import Call
X = torch.ones(3)
def thrice(call): [call(X) for _ in range(3)]
@pytest.mark.parametrize("times", [1] * 20 + [5])
def test_block(times):
    block = lib.Block()
    for _ in range(times): block(X), block(torch.ones(2, 3))
def test_trained():
    model = lib.Trained()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3): model(X).sum().backward(), optimizer.step()
def test_checked(compile_check): compile_check(lib.Checked(), [Call(X)] * 3)
def test_old(): thrice(lib.Old())
def test_lazy(): thrice(lib.Lazy())
def test_once(): [lib.Once()(X) for _ in range(3)]
def test_tuned(): thrice(lib.Tuned())
def test_decode(): thrice(lib.Codec().decode)
def test_toggled():
    model = lib.Toggled()
    for _ in range(3): model.train()(X), model.eval()(X)
def test_apply(): thrice(lambda x: lib.apply(x, torch.sin))
def test_polish(): lib.polish(X)
def test_rows(): lib.Rows()(X)
def test_turn(): lib.turn(lib.turn(torch.ones(2, 3)))
def test_own():
    for index in range(4):
        block = lib.Picked()
        block.index = index
        torch.compile(block, backend="eager")(X, [X + n for n in range(4)])
"""
SET_BY_THE_TEST = """\
def test_tuned_by_hand():
    tuned = lib.Tuned()
    for tuned.calls in range(3): tuned(X)
def test_other_functions(): [lib.apply(X, each) for each in (torch.sin, torch.cos, torch.tanh)]
def test_other_settings():
    for lib.MODE["k"] in ("bb", "ccc", "a"): lib.apply(X, torch.sin)
"""


@pytest.mark.feature
def test_a_new_counter_blocks_with_its_guard_and_line_and_an_old_one_does_not(sandbox):
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("tests/test_it.py", TESTS)
    sandbox.commit()
    counting = LIBRARY.replace("* 2  #", "* self.calls  #").replace(
        "        return x * self.calls", "        self.calls += 1\n        return x * self.calls"
    )
    counting = counting.replace("return self.linear", "self.calls += 1; return self.linear")
    counting = counting.replace("arange(len(x))", "tensor(list(range(len(x))))")
    counting = counting.replace("table[0]", "table[self.index]")
    counting = counting.replace("return x + 1", "return (x + 1).T.contiguous().T")
    sandbox.write("lib.py", counting.replace("_steps", "_ticks").replace("range(3)", "range(30)"))
    sandbox.write("tests/more/test_more.py", TESTS[: TESTS.index("def thrice")] + SET_BY_THE_TEST)
    sandbox.commit()
    done = sandbox.cli("run", CELL, "--against=HEAD^", "--workers=1")

    judged = sandbox.fold()
    found = {short(test): test for test in judged["tests"]}
    counters = ("block[1_0]", "trained", "checked", "lazy", "once", "decode", "toggled")
    expected = {f"test_{name}" for name in (*counters, "rows", "turn", "own")}
    assert set(found) - {"test_block[5]"} == expected
    assert found["test_rows"]["places"] == ["lib.py:50 in forward"]
    assert "stride mismatch" in found["test_turn"]["cause"]
    assert found["test_own"]["cause"] == "recompile: self.index == <n>"
    block = found["test_block[1_0]"]
    assert (block["verdict"], block["cause"]) == ("new", "recompile: self.calls == <n>")
    assert (block["functions"], block["places"]) == (["lib.Block"], ["lib.py:5 in forward"])
    assert "only one of the repeats" in found["test_lazy"]["evidence"]
    assert (done.returncode, "The guard that failed: self.calls == " in done.stdout) == (1, True)

    counts = judged["cells"][0]["compiled"]
    recompiles = [counts[f"lib.{name}"]["recompiles"] for name in ("Old", "Tuned", "Once")]
    assert recompiles == [2, 0, 2]
    assert counts["lib.polish"]["nodes"] == 30
    assert "lib.polish: nodes 3 → 30" in done.stdout
    assert "not measured" not in done.stdout
    assert judged["rule_changes"] == {}
