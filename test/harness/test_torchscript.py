"""The checks that need TorchScript, and so a torch before 2.16, each shown a planted fault."""

import pytest
import torch
from torchvision.transforms.v2 import functional

from compileci.harness import Call, Checker, CompileConfig, Mismatch, NotCompiled

pytestmark = pytest.mark.torchscript

CALLS = [Call(torch.rand(3, size)) for size in (5, 6)]


def checker(name):
    return Checker(CompileConfig.named(name))


def affine(x):
    return x * 2 + 1


def test_one_level_in_one_pixel_of_scripted_hue_after_warming_up(monkeypatch):
    calls = [Call(torch.randint(0, 256, (3, 17, 37), dtype=torch.uint8), 0.25)]
    checker("script")(functional.adjust_hue, calls)
    real, seen = torch.jit.ScriptFunction.__call__, []

    def drifting(*arguments):
        seen.append(result := real(*arguments))
        result[0, 0, 0] ^= len(seen) > 2
        return result

    monkeypatch.setattr(torch.jit.ScriptFunction, "__call__", drifting)
    with pytest.raises(Mismatch, match=r"off by up to 1 levels.* 1 of 1887 elements"):
        checker("script")(functional.adjust_hue, calls)


def test_a_function_that_was_not_really_scripted(monkeypatch):
    monkeypatch.setattr(torch.jit, "script", lambda function: function)
    with pytest.raises(NotCompiled, match="left affine as it was"):
        checker("script")(affine, CALLS)


def test_a_value_that_the_trace_has_baked_in():
    checker("trace")(affine, CALLS)
    with pytest.raises(Mismatch, match=r"\[values\]"):
        checker("trace")(lambda x: x * x[0, 0].item(), CALLS)


@pytest.mark.parametrize("name", ["script", "trace"])
def test_a_module_and_its_gradients(name):
    check, module = checker(name), torch.nn.Sequential(torch.nn.BatchNorm1d(5))
    check(module, CALLS[:1])
    check.gradients(module, CALLS[:1])
    assert check.stats["graphs"] == 2


@pytest.fixture
def fuser():
    """The interpreting one, which needs no LLVM."""
    torch._C._jit_set_te_must_use_llvm_cpu(False)
    with torch.jit.fuser("fuser1"):
        yield
    torch._C._jit_set_te_must_use_llvm_cpu(True)


@pytest.mark.parametrize(("name", "fused"), [("script", True), ("script-nofuser", False)])
def test_the_fuser_can_be_turned_off(name, fused, fuser):
    checker(name)(affine, CALLS[:1])
    assert ("TensorExprGroup" in str(torch.jit.last_executed_optimized_graph())) == fused


def test_a_node_that_is_not_differentiated_symbolically(fuser):
    def running_sum(x):
        return x.cumsum(0)

    checker("script").autodiff(affine, CALLS[:1], ["aten::mul", "aten::add"])
    with pytest.raises(Mismatch, match=r"\[autodiff\] \['aten::cumsum'\]"):
        checker("script").autodiff(running_sum, CALLS[:1], ["aten::cumsum"])


def test_an_alias_that_the_graph_does_not_remap():
    def absolute(x):
        return torch.absolute(x)

    def original(x):
        return torch.abs(x)

    checker("script").remaps(absolute, original, CALLS)
    with pytest.raises(Mismatch, match=r"\[operators\]"):
        checker("script").remaps(affine, original, CALLS)


def test_a_shape_that_the_symbolic_pass_gets_wrong_or_does_not_find(monkeypatch):
    check = checker("script")
    check.shapes(affine, CALLS, by="torchscript", complete=True)
    with pytest.raises(Mismatch, match=r"\[unpredicted shape\]"):
        check.shapes(lambda x: x.nonzero(), CALLS, by="torchscript", complete=True)

    def wrongly(graph):
        for output in graph.outputs():
            output.setType(output.type().with_sizes([3, 4]))

    monkeypatch.setattr(torch._C, "_jit_pass_propagate_shapes_on_graph", wrongly)
    with pytest.raises(Mismatch, match=r"\[predicted shape\] predicted \[\[3, 4\]\]"):
        check.shapes(affine, CALLS, by="torchscript")


def test_a_symbolic_pass_that_raises_is_a_failure_and_no_skip(monkeypatch):
    def raising(graph):
        raise RuntimeError("planted")

    monkeypatch.setattr(torch._C, "_jit_pass_propagate_shapes_on_graph", raising)
    with pytest.raises((RuntimeError, pytest.skip.Exception)) as raised:
        checker("script").shapes(affine, CALLS, by="torchscript")
    assert str(raised.value) == "planted"
