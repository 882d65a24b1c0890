"""The check of values, shown a deliberately wrong kernel or backend."""

import types
from unittest.mock import ANY

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from compileci.harness import Call, Mismatch, NotCompiled, Tolerance
from compileci.harness.runners import dynamo_hooks
from compileci.harness.runtime import isolation
from planting import checker, spoiling

CALLS = [Call(torch.rand(3, size, 37), factor) for size, factor in [(5, 0.3), (6, 0.7), (7, 1.4)]]
LEVELS = [Call(torch.randint(0, 200, (5, 37), dtype=torch.uint8), 1)]


def scale(image, factor):
    return image * factor


def test_a_right_kernel_passes_and_its_graphs_are_counted():
    check = checker()
    check(scale, CALLS)
    [signature] = check.stats["signatures"]["scale"]
    assert check.stats == {
        "function": "scale",
        "calls": 3,
        "graphs": 3,
        "recompiles": 2,
        "graph_breaks": [],
        "subjects": {"scale": 3},
        "signatures": {"scale": {signature: True}},
        "work": {"scale": {signature: {"graphs": 3, "nodes": 3, "guards": ANY, "kernels": 0}}},
        "traced": {"scale": [__file__]},
        "dtypes": {"scale": ["float32"]},
        "homes": {"scale": [__name__, f"{__file__}:{scale.__code__.co_firstlineno}"]},
        **dict.fromkeys(["code", "compiled_calls", "repeated"], ANY),
    }
    assert [call["total"] for call in check.stats["compiled_calls"]["scale"].values()] == [1, 2, 3]


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda t: t + 1e-3, r"\[values\] off by up to 0.001"),
        (lambda t: t * float("nan"), r"\[values\] off by up to inf"),
        (lambda t: t.double(), r"\[dtype\] got torch.float64, eager has torch.float32"),
        (lambda t: t[None], r"\[shape\] got \[1, 3, 5, 37\]"),
        (lambda t: t.mT.contiguous().mT, r"\[layout\]"),
        (lambda t: t.numpy(), r"\[type\] got ndarray"),
        (lambda t: (t, t), r"\[structure\]"),
    ],
    ids=["values", "nan", "dtype", "shape", "layout", "type", "structure"],
)
def test_a_wrong_backend(spoil, says):
    call = r"(?s)scale differs from eager\ncall 1: scale\(float32\[3, 5, 37\], 0.3\).*"
    with pytest.raises(Mismatch, match=call + says):
        checker(spoiling(spoil))(scale, CALLS)


def test_one_level_fails_unless_a_tolerance_allows_exactly_that():
    one = Tolerance(atol=1, reason="to be tried")
    with pytest.raises(Mismatch, match="off by up to 1 levels"):
        checker(spoiling(lambda t: t + 1))(scale, LEVELS)
    checker(spoiling(lambda t: t + 1))(scale, LEVELS, tolerance=one)
    with pytest.raises(Mismatch, match="off by up to 2 levels"):
        checker(spoiling(lambda t: t + 2))(scale, LEVELS, tolerance=one)
    with pytest.raises(ValueError, match="needs a reason"):
        Tolerance(atol=1, reason=" ")


def test_a_result_that_is_wrong_only_from_the_second_call():
    first = {}
    stale = spoiling(lambda t: first.setdefault("result", t))
    with pytest.raises(Mismatch, match=r"eager\ncall 2"):
        checker(stale)(scale, [Call(CALLS[0].args[0], f) for f in (0.3, 0.7)])


def test_a_wrong_plain_value():
    def width(image, _):
        return image.shape[-1] + torch.compiler.is_compiling()

    with pytest.raises(Mismatch, match=r"\[value\] got 38, eager has 37"):
        checker()(width, CALLS)


def test_an_input_that_is_written_to():
    def in_place(image, factor):
        return image.mul_(factor)

    def only_in_eager(image, factor):
        return image * factor if torch.compiler.is_compiling() else image.mul_(factor)

    with pytest.raises(Mismatch, match=r"\[input values\]"):
        checker()(in_place, CALLS)
    checker()(in_place, CALLS, mutates=True)
    with pytest.raises(Mismatch, match=r"\[input values\]"):
        checker()(only_in_eager, CALLS, mutates=True)


def test_randomness_is_the_same_on_both_sides():
    checker("aot_eager")(lambda image, _: image + torch.randn_like(image), CALLS)


def test_nothing_to_compile_is_fine_but_not_compiled_is_not(monkeypatch):
    def size(image, _):
        return list(image.shape)

    checker()(size, CALLS)
    hidden = torch.compiler.disable(scale)
    with pytest.raises(NotCompiled, match="no compiled graph ran"):
        checker()(lambda image, factor: hidden(image, factor), CALLS)  # noqa: PLW0108 - or it is unwrapped
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    for function in (scale, size):
        with pytest.raises(NotCompiled, match="never traced"):
            checker()(function, CALLS)


def test_a_later_call_that_falls_back_to_eager():
    hidden = torch.compiler.disable(scale)

    def sometimes(image, factor):
        return hidden(image, factor) if factor > 1 else image * factor

    with pytest.raises(NotCompiled, match="no compiled graph ran"):
        checker()(sometimes, CALLS)


def test_the_recompile_limit_is_an_error():
    calls = [Call(torch.rand(size), 0.5) for size in range(2, 13)]
    with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
        checker()(scale, calls)


def test_errors_cannot_be_suppressed_and_do_not_hide_a_mismatch():
    def breaks_later(graph, inputs):
        if inputs[0].shape[1] > 5:
            raise OSError("no")
        return spoiling(torch.neg)(graph, inputs)

    check = checker(breaks_later)
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(Mismatch):
        check(scale, CALLS)
    assert [type(error).__name__ for error in check.other_errors] == ["BackendCompilerFailed"] * 2


def test_a_graph_break_is_recorded_once_and_fails_under_fullgraph():
    def broken(image, factor):
        image = image + 1
        torch._dynamo.graph_break()
        return image * factor

    check = checker()
    check(broken, CALLS)
    [found] = check.stats["graph_breaks"]
    assert "graph_break" in found["reason"]
    assert found["where"].endswith("in broken")
    with pytest.raises(torch._dynamo.exc.Unsupported):
        checker(fullgraph=True)(broken, CALLS)


def test_no_calls_check_nothing():
    with pytest.raises(ValueError, match="no calls"):
        checker()(scale, [])


def test_a_tests_settings_are_undone():
    with isolation.isolated():
        torch.set_default_dtype(torch.float64)
        torch._dynamo.config.specialize_float = True
    assert torch.get_default_dtype() == torch.float32
    assert not torch._dynamo.config.specialize_float


def test_dynamo_cannot_look_through_the_count_of_graph_runs():
    """torch 2.7 unwraps whatever carries this mark, which AOTAutograd's results do."""
    activity = dynamo_hooks.CompilerActivity()
    run = activity._counting(lambda *_: torch.compiler.disable(scale))(
        types.SimpleNamespace(shape_env=ShapeEnv()), torch.fx.symbolic_trace(scale)
    )
    assert (run(2, 3), activity.graph_runs) == (6, 1)
    assert not hasattr(run, "_torchdynamo_orig_callable")


def checked(image, factor):
    if factor < 0:
        raise ValueError("negative")
    return image * factor


def unchecked(image, factor):
    return image * factor if torch.compiler.is_compiling() else checked(image, factor)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_call_that_raises_in_eager_must_raise_when_compiled(fullgraph):
    bad = Call(torch.rand(3), -1)
    check = checker(fullgraph=fullgraph)
    check(checked, [bad.raising(ValueError), *CALLS])
    assert check.stats["graph_breaks"] == []
    with pytest.raises(ValueError, match="negative"):
        check(checked, [bad])
    for call in (bad, bad.raising(ValueError)):
        with pytest.raises(Mismatch, match=r"\[missing error\] got no error, eager has ValueE"):
            check(unchecked, [*CALLS, call])
        with pytest.raises(Mismatch, match="missing error"):
            check.gradients(unchecked, [call])


def test_a_call_that_is_expected_to_raise_must_raise_that_in_eager():
    with pytest.raises(AssertionError, match="call 1 of checked did not raise ValueError"):
        checker()(checked, [CALLS[0].raising(ValueError)])
    with pytest.raises(ValueError, match="negative"):
        checker()(checked, [Call(torch.rand(3), -1).raising(KeyError)])


def test_the_work_of_compiling_is_the_same_each_time():
    def work():
        check = checker("aot_eager")
        check(scale, CALLS)
        return check.stats["work"]

    [counts] = work()["scale"].values()
    assert counts["guards"] > 0
    assert work() == work()
