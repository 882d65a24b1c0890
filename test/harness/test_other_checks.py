"""Gradients, aliasing, shapes, budgets, modules and export, each shown a planted fault."""

import dataclasses

import numpy
import pytest
import torch
from torchvision.transforms.v2 import functional

from compileci.harness import (
    Call,
    GraphBudget,
    Mismatch,
    OverBudget,
    Tolerance,
)
from compileci.harness.checks.request import ToleranceRule
from planting import checker, spoiling

CALLS = [Call(torch.rand(3, size)) for size in (5, 6)]


def cube(x):
    return x**3


class Flawed(torch.autograd.Function):
    """The identity, with one of its derivatives wrong."""

    @staticmethod
    def forward(context, x, flaw):
        context.flaw = flaw
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return {"first_order": gradient * 2, "second_order": gradient.detach()}.get(
            context.flaw, gradient
        ), None


@pytest.mark.parametrize(
    ("mode", "says"),
    [("first_order", "gradient"), ("second_order", "second gradient")],
)
def test_a_wrong_derivative_behind_a_right_result(mode, says):
    checker().gradients(cube, CALLS, mode=mode)
    flawed = checker(spoiling(lambda t: Flawed.apply(t, mode)))
    flawed(cube, CALLS)
    with pytest.raises(Mismatch, match=rf"\[{says} values\]"):
        flawed.gradients(cube, CALLS, mode=mode)


@pytest.mark.parametrize("kind", ["compile", "export"])
def test_a_wrong_tangent(kind):
    def steeper(x):
        return x + (x - x.detach()) * torch.compiler.is_compiling()

    checker("aot_eager", kind=kind).gradients(cube, CALLS, mode="forward_mode")
    with pytest.raises(Mismatch, match=r"\[tangent values\]"):
        checker(kind=kind).gradients(steeper, CALLS, mode="forward_mode")


def test_a_result_that_has_lost_its_gradient():
    with pytest.raises(Mismatch, match=r"\[gradient values\]"):
        checker(spoiling(torch.Tensor.detach)).gradients(cube, CALLS)


def test_what_proves_nothing_is_skipped_and_does_not_pass():
    with pytest.raises(pytest.skip.Exception, match="derivative is zero"):
        checker().gradients(lambda x: x.floor(), CALLS)
    with pytest.raises(pytest.skip.Exception, match="no second order"):
        checker("aot_eager").gradients(cube, CALLS, mode="second_order")


def test_an_alias_that_is_lost_and_one_that_is_gained():
    def hands_back_its_input(graph, _):
        return lambda x: [x]

    checker("aot_eager").aliasing(lambda x: x.t(), CALLS)
    with pytest.raises(Mismatch, match=r"\[lost alias\]"):
        checker(spoiling(torch.clone)).aliasing(lambda x: x.t(), CALLS)
    with pytest.raises(Mismatch, match=r"\[extra alias\]"):
        checker(hands_back_its_input).aliasing(lambda x: x.clone(), CALLS)


def test_an_in_place_call_that_leaves_its_input_alone():
    def on_a_copy(graph, _):
        return lambda x: graph(x.clone())

    with pytest.raises(Mismatch, match=r"\[input values\]"):
        checker(on_a_copy).aliasing(lambda x: x.mul_(2), CALLS)


def operator(name, real, fake=None):
    library = torch.library.Library("planted", "FRAGMENT")
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, real, "CPU")
    if fake:
        library.impl(name, fake, "Meta")
    return lambda x, _kept=library: getattr(torch.ops.planted, name)(x)


def test_a_predicted_shape_that_is_wrong_and_one_that_is_missing():
    checker().shapes(cube, CALLS, complete=True)
    with pytest.raises(Mismatch, match=r"\[predicted shape\] predicted \[\[5, 3\]\]"):
        checker().shapes(operator("turned", torch.clone, lambda x: x.t().clone()), CALLS)
    checker().shapes(torch.nonzero, CALLS)
    with pytest.raises(Mismatch, match=r"\[unpredicted shape\] predicted \[\[\?, 2\]\]"):
        checker().shapes(torch.nonzero, CALLS, complete=True)


@pytest.mark.parametrize("error", [RuntimeError, TypeError])
def test_a_fake_kernel_that_raises_is_a_failure_and_no_skip(error):
    def fake(x):
        raise error("planted")

    try:
        with pytest.raises(error, match="planted"):
            checker().shapes(operator(f"raises_{error.__name__}", torch.clone, fake), CALLS)
    except pytest.skip.Exception as skip:
        pytest.fail(f"it skipped: {skip}")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x,
        lambda x: torch.from_numpy(x.numpy()),
        operator("without_a_fake_kernel", torch.clone),
        lambda x: x.tensor_split(torch.tensor([1, 2])),
        lambda x: x * numpy.exp(x.mean().item()),
        lambda x: (x, f"{x.sum():.2f}"),
        lambda x: torch.testing.assert_close(x, x) or x,
        lambda x: functional.jpeg((x[None] * 255).byte(), 50),
    ],
    ids=["branch", "numpy", "operator", "indices", "number", "text", "wrapped", "c++"],
)
def test_a_call_that_needs_data_has_no_predicted_shape(function):
    with pytest.raises(pytest.skip.Exception, match="no shape was predicted"):
        checker().shapes(function, CALLS)


@pytest.mark.parametrize(
    ("name", "real"), [("writes", lambda x: x.add_(1).clone()), ("shares", lambda x: x[:])]
)
def test_an_operator_that_does_more_than_it_declares(name, real):
    checker().declarations(lambda x: x.add_(1).t(), CALLS)
    with pytest.raises(Mismatch, match=r"\[declaration\]"):
        checker().declarations(operator(name, real), CALLS)


def test_an_alias_of_another_operator():
    checker().remaps(torch.absolute, torch.abs, CALLS)
    with pytest.raises(Mismatch, match=r"\[operators\]"):
        checker().remaps(torch.relu, torch.abs, CALLS)


def test_a_budget_counts_graphs_and_breaks():
    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    checker().graphs(cube, CALLS[:1], GraphBudget())
    with pytest.raises(OverBudget, match="made 2 graphs and 0"):
        checker().graphs(cube, CALLS, GraphBudget())
    with pytest.raises(OverBudget, match="and 1 graph breaks"):
        checker().graphs(broken, CALLS[:1], GraphBudget(graphs=2))


def test_a_result_that_differs_from_the_cpus():
    checker().against_cpu(cube, CALLS)
    with pytest.raises(Mismatch, match=r"\[cpu values\]"):
        checker(spoiling(torch.neg)).against_cpu(cube, CALLS)


def test_a_module_is_copied_and_its_buffers_and_parameters_are_compared():
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.rand(3, 1))
            self.register_buffer("seen", torch.zeros(()))

        def forward(self, x):
            self.seen += 2 if torch.compiler.is_compiling() else 1
            return x * self.weight

    module = Counting()
    with pytest.raises(Mismatch, match=r"(?s)Counting differs.*\[input values\]"):
        checker()(module, CALLS)
    assert module.seen == 0
    checker().gradients(module, CALLS)


def test_tensors_inside_an_object_are_compared():
    @dataclasses.dataclass
    class Box:
        held: torch.Tensor

    checker()(lambda x: Box(x * 2), CALLS)
    with pytest.raises(Mismatch, match=r"\[values\]"):
        checker(spoiling(torch.neg))(lambda x: Box(x * 2), CALLS)


def test_in_half_precision_a_better_result_passes_and_a_worse_one_fails():
    def cancelling(x):
        return (x + 30) - 30

    def in_float32(shift):
        return lambda graph, _: lambda x: [(y + shift).bfloat16() for y in graph(x.float())]

    calls = [Call(torch.rand(3, 50).bfloat16())]
    checker(in_float32(0))(cancelling, calls)
    with pytest.raises(Mismatch, match=r"\[values\]"):
        checker(in_float32(0.3))(cancelling, calls)


def test_a_tolerance_of_the_matrix_holds_only_for_its_function_and_dtype():
    check = checker(spoiling(lambda t: t + 0.01))
    loose = Tolerance(atol=0.02, reason="to be tried")
    check.tolerances = [ToleranceRule("*.cube", loose, ["float32"])]
    check(cube, CALLS)
    for function, call in [(cube, Call(torch.rand(3).double())), (lambda x: x + 1, CALLS[0])]:
        with pytest.raises(Mismatch):
            check(function, [call])


def test_export_gives_other_code_than_eager():
    checker(kind="export")(cube, CALLS)
    with pytest.raises(Mismatch, match=r"(?s)call 1, static shapes.*call 1, dynamic shapes"):
        checker(kind="export")(lambda x: x + torch.compiler.is_exporting(), CALLS)


def test_export_fixes_a_size_without_saying_so():
    def scaled(x):
        size = x.shape[1]
        return x * (size.node.hint if isinstance(size, torch.SymInt) else size)

    with pytest.raises(Mismatch, match="eager\ncall 2, dynamic shapes"):
        checker(kind="export")(scaled, CALLS)


def test_export_loses_something_in_saving(monkeypatch):
    other = torch.export.export(
        type("M", (torch.nn.Module,), {"forward": lambda _, *x: (-x[0],)})(), CALLS[0].args
    )
    monkeypatch.setattr(torch.export, "load", lambda _: other)
    with pytest.raises(Mismatch, match=r"\[values\]"):
        checker(kind="export")(cube, CALLS[:1])
