"""The eager pass and the compiled pass, on real torch. test/support/planted has the faults."""

import shutil
from pathlib import Path

import pytest

from real import STABLE
from sandbox import short

pytestmark = pytest.mark.torch

PLANTED = Path(__file__).parents[1] / "support" / "planted"
MATRIX = """
configs: [{backend: aot_eager, shapes: dynamic, fullgraph: [false, true]}, %s]
retry: {times: 0}
suite: {path: tests, compile: %s, requirements: %s, timeout: 100}
"""
CELL = "compile-aot_eager-dynamic"
#: By test, the end of its cause. Every other planted fault is in the values of a result.
CAUSES = {
    "test_wrong_alias": "view: lost alias",
    "test_wrong_argument": "collect: input values off grossly",
    "test_wrong_backward_inside": "train_step: input values off grossly",
    "test_wrong_backward_of_a_function": "Cube: gradient values off grossly",
    "test_wrong_beside_a_duration": "measured: value",
    "test_wrong_file_name": "named: value",
    "test_wrong_for_a_callback": "reported: input values off grossly",
    "test_wrong_for_a_mock": "reported: input values off grossly",
    "test_wrong_order": "reordered: structure",
    "test_wrong_tensor_of_its_class": "Shared.add: input values off grossly",
    "test_wrong_to_require_a_gradient": "target: requires_grad",
    "test_wrong_gradient_behind_a_hook": "steep: gradient values off grossly",
    "test_wrong_gradient_without_a_backward": "steep: gradient values off grossly",
    "test_wrong_hook_of_its_own": "reversed_gradient: gradient values off grossly",
    "test_wrong_write_to_such_a_cache": "remember: input values off",
    "test_wrong_not_to_raise": "validated: missing error",
    "test_wrong_plain_attribute": "Counter: input value",
    "test_wrong_fake_kernel": "halved: fake kernel",
    "test_wrong_variable_beside_logging": "deepened: global value",
    "test_wrong_schema": "bumped: declaration",
    "test_wrong_setting_after_an_error": "refusing: global setting",
    "test_wrong_though_seeded": "seeded: global setting, values off grossly",
    "test_wrong_variable": "logged: global value",
    "test_wrong_variable_before_an_error": "refusing: global value",
    "test_wrong_state_of_an_optimizer": "Sign.step: input values off grossly",
    "test_wrong_though_the_library_swallows_it": "ZeroDivisionError: division by zero",
    "test_wrong_though_the_test_swallows_it": "RuntimeError: planted (in results.py:brittle)",
}


def run(sandbox, *arguments, cell=CELL):
    return sandbox.cli("run", cell, *arguments)


def reasons(sandbox):
    [cell] = sandbox.fold()["cells"]
    return {name.rpartition(".")[2]: counts["reason"] for name, counts in cell["functions"].items()}


def library(sandbox, source, tests, kind="export"):
    build = STABLE if kind == "export" else sandbox.oldest()
    sandbox.write("matrix.yaml", build + MATRIX % (kind, "lib.*", []))
    sandbox.write("lib.py", "import os, torch\n" + source)
    sandbox.write("tests/test_it.py", "import os, pytest, torch, lib\n" + tests)


@pytest.mark.feature
def test_every_planted_fault_is_caught_and_nothing_else(sandbox):
    shutil.copytree(PLANTED, sandbox.root, dirs_exist_ok=True)
    sandbox.write(
        "matrix.yaml", STABLE + MATRIX % ("export", "planted.*", ["hypothesis", "parameterized"])
    )
    assert run(sandbox, "--workers=2").returncode == 1

    causes = sandbox.causes()
    assert causes.keys() == {
        test for test in sandbox.outcomes("shard-1-of-1", CELL) if "test_wrong" in test
    }
    assert not {
        test: cause
        for test, cause in causes.items()
        if CAUSES.get(test, ": values off grossly") not in cause
    }
    assert (sandbox.root / "calls.log").read_text() == "called\n" * 2
    assert (sandbox.root / "tests" / "test_outside.py").exists()

    found = reasons(sandbox)
    assert (
        found.items()
        >= {
            **dict.fromkeys(
                ["Net", "batch", "stamped", "of_process", "of_own_torch", "precompiled"]
            ),
            "check_rank": "no tensor operator, or no tensor to compare",
            "through": "the test's own callback or mock breaks the graph",
            "opted_out": "left to eager",
            "of_the_system": "eager does not repeat its result",
            "twice": "draws other random numbers when compiled",
            "announced": "needs a saved call, and has none that fits",
            "brittle": "failed to compile",
        }.items()
    )
    tests = sandbox.report("shard-1-of-1", CELL)["tests"]
    counts = {short(test): test.get("metadata", {}).get("compileci_calls", {}) for test in tests}
    lost = {test for test, each in counts.items() if any("lost" in c for c in each.values())}
    assert lost == {"test_other_arguments", "test_wrong_with_other_arguments"}


def test_a_cell_that_loses_its_calls_is_incomplete(sandbox):
    library(
        sandbox,
        "def double(x): return x * 2",
        "def test_seeded(): lib.double(torch.rand(3))\n"
        "def test_unseeded(): lib.double(torch.ones(3) * os.getpid())",
    )
    done = run(sandbox, "--workers=1")
    assert (done.returncode, "1 of its 2 chosen calls had other" in done.stdout) == (3, True)


def test_a_test_must_pass_in_both_passes(sandbox):
    library(
        sandbox,
        "def double(x): return x * 2\ndef branchy(x): return x + 1 if x.sum() > 0 else x",
        """
def is_first(name):
    return not os.path.exists(name) and not os.mkdir(name)
def test_dies_eagerly():
    if is_first("died"): os._exit(7)
def test_fails_eagerly(): assert lib.double(torch.ones(3)).any() and not is_first("failed")
def test_fails_compiled():
    assert "Mul" in lib.double(torch.ones(3, requires_grad=True)).grad_fn.name()
def test_fails_in_both(): raise KeyError(lib.double(torch.ones(3)))
def test_break():
    try: lib.branchy(torch.ones(3))
    except Exception: pass
def test_afterwards(): lib.double(torch.ones(3))
""",
    )
    run(sandbox, "--workers=1", cell=f"{CELL}-fullgraph")
    found = {
        short(test): (test["cause"].partition(":")[0], test["fails_without_compiling"])
        for test in sandbox.fold()["tests"]
    }
    assert found == {
        "test_dies_eagerly": ("EagerPassError", False),
        "test_fails_eagerly": ("FailedEagerlyError", True),
        "test_fails_compiled": ("AssertionError", False),
        "test_fails_in_both": ("KeyError", True),
        "test_break": ("Unsupported", False),
    }


@pytest.mark.parametrize("cell", ["export", "trace", "script"])
@pytest.mark.feature
def test_other_configs_are_checked_on_saved_calls(sandbox, cell):
    library(
        sandbox,
        """
def double(x): return x * 2
def wrong(x):
    if torch.jit.is_scripting() or torch.jit.is_tracing(): return x + 1
    return x + torch.compiler.is_compiling()
def log(x):
    with open("calls.log", "a") as file: file.write("called ")
    return x + 1
class Norm(torch.nn.BatchNorm1d): pass
""",
        """
def test_right(): lib.double(torch.rand(3))
def test_wrong(): lib.wrong(torch.rand(3))
def test_effect(): lib.log(torch.rand(3))
def test_module():
    norm = lib.Norm(3)
    norm(torch.rand(4, 3))
    assert norm.num_batches_tracked == 1
""",
        cell,
    )
    run(sandbox, "--workers=1", cell=cell)
    assert sandbox.causes() == {"test_wrong": "mismatch in lib.wrong: values off grossly"}
    assert reasons(sandbox) == {
        **dict.fromkeys(["double", "wrong", "Norm"]),
        "log": "needs a saved call, and has none that fits",
    }
    assert (sandbox.root / "calls.log").read_text() == "called " * 2
