"""A hunt sees lost checks and frozen draws, and a compiler's fault is reduced to torch alone."""

import runpy
import sys

import pytest
import torch

from compileci.harness import Call, CompileConfig
from compileci.harness.checks import results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runtime.modes import Modes
from compileci.harness.services.hunter import Hunter
from compileci.harness.services.reducer import Reducer
from compileci.harness.standalone import files

EAGER = CompileConfig(backend="eager", shapes="dynamic")
X = torch.linspace(0.1, 0.9, 48).reshape(2, 4, 6)


def loses_a_check(x):
    if not torch.compiler.is_compiling() and (x < 0).any():
        raise ValueError("x must not be negative")
    return x + 1


def keeps_its_draw(x):
    return x + (0.5 if torch.compiler.is_compiling() else torch.rand(()))


def off_beside_a_draw(x):
    return torch.rand_like(x), x + torch.compiler.is_compiling()


def off_under_autocast(x):
    return x + (torch.compiler.is_compiling() and torch.is_autocast_enabled("cpu"))


def off_by_the_default_dtype(x):
    return x + (torch.compiler.is_compiling() and torch.get_default_dtype() == torch.float64)


def off_if_strided_and_resized(x):
    is_resized = x.ndim == 3 and x.numel() > 0 and x.shape != (2, 4, 6)
    return x + (torch.compiler.is_compiling() and is_resized and not x.is_contiguous())


def is_right(x):
    if x.ndim != 3:
        raise ValueError("x must have three axes")
    return x * torch.rand_like(x), torch.rand(()) < 0.1


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)


def first_finding(function, folder, rounds=12):
    """Hunt in one call, and return the first finding's record and the text of its script."""
    request = CheckRequest(results.VALUES, function, [Call(X)], "f", modes=Modes.current("cpu"))
    files.render(request, EAGER).save(path := folder / "call.py")
    hunter = Hunter(EAGER, "cpu", lambda _: None)
    for number in range(rounds):
        wanted = {"subject": "f", "files": [str(path)], "seed": 0, "number": number}
        result = hunter.hunt(wanted, 60)
        assert not result.unjudged
        for candidate in result.candidates:
            reduced = hunter.reduce(wanted, candidate.steps, str(folder / "script.py"))
            return reduced, (folder / "script.py").read_text()
    return None


def fails(text, folder):
    torch._dynamo.reset()
    (path := folder / "run.py").write_text(text)
    try:
        with Modes.current("cpu").applied():
            runpy.run_path(str(path), run_name="__main__")
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (loses_a_check, "[missing error]"),
        (keeps_its_draw, "[same draw]"),
        (off_beside_a_draw, "[values]"),
        (off_under_autocast, "under autocast"),
        (off_by_the_default_dtype, "default dtype float64"),
        (off_if_strided_and_resized, "in place of"),
    ],
)
def test_a_hunt_finds_it_and_its_script_fails_only_while_it_lasts(function, words, tmp_path):
    reduced, script = first_finding(function, tmp_path)
    assert words in reduced.crash["message"] + reduced.variation
    assert fails(script, tmp_path)
    assert not fails(script.replace("torch.compiler.is_compiling()", "False"), tmp_path)


def test_checks_and_draws_that_compiling_keeps_are_no_finding(tmp_path):
    assert first_finding(is_right, tmp_path, rounds=6) is None


@torch._dynamo.register_backend
def cosine_is_sine(graph, _):
    for node in graph.graph.find_nodes(op="call_method", target="cos"):
        node.target = "sin"
    graph.recompile()
    return graph


SCRIPT = """
import torch
def library(x, factor, layer):
    y = layer(x * factor).reshape(x.shape[0] * 2, -1)
    y[0] = 1
    return ({middle} + x.sum()).relu()
arguments = torch.rand(3, 4), 0.5, torch.nn.Linear(4, 4)
compiled = torch.compile(library, backend="cosine_is_sine", dynamic=True)
torch.testing.assert_close(compiled(*arguments), library(*arguments))
"""


def test_a_script_is_reduced_to_the_operator_at_fault_unless_the_fault_is_the_librarys(tmp_path):
    reducer = Reducer(CompileConfig(backend="cosine_is_sine", shapes="dynamic"), "cpu", print)
    script, out = tmp_path / "script.py", tmp_path / "out.py"
    script.write_text(SCRIPT.format(middle="y + torch.compiler.is_compiling()"))
    assert reducer.run_under(str(script), "eager")
    assert (reducer.reduce(str(script), str(out), "values", 60).operators, out.exists()) == (
        [],
        False,
    )

    script.write_text(SCRIPT.format(middle="y.cos()"))
    assert not reducer.run_under(str(script), "eager")
    assert reducer.reduce(str(script), str(out), "values", 60).operators == ["cos"]
    text = out.read_text()
    assert ("library" in text, "utils.same(" in text, "atol" in text) == (False, True, False)
    assert fails(text, tmp_path)
    assert not fails(text.replace("'sin'", "'cos'"), tmp_path)
