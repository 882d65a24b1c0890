"""A test's key changes with all that the backend can see, and with nothing else."""

import contextlib
import textwrap
from unittest import mock

import pytest
import torch
import torch._inductor.lowering

from compileci.harness import Call, Checker, CompileConfig, GraphBudget, Mismatch, Tolerance
from compileci.harness.keys.recorder import KeyRecorder
from compileci.harness.keys.sketches import sketch
from compileci.protocol import keys

X = torch.arange(6.0).reshape(2, 3)
PARTS = ("settings", "graphs", "inputs", "calls")


def key_of(function, *calls, mode="traced", backend="inductor", how="__call__", **options):
    recorder = KeyRecorder(mode, "cpu")
    check = Checker(CompileConfig(backend=backend, shapes="dynamic"), keys=recorder)
    with contextlib.suppress(Mismatch):
        getattr(check, how)(function, calls or [Call(X)], name="it", **options)
    return recorder.key()


def defined(source):
    names = {"torch": torch, "__name__": "project"}
    exec(compile(textwrap.dedent(source), f"project_{hash(source)}.py", "exec"), names)
    return names["f"]


def double(x):
    return x * 2


def differing(one, other):
    assert not one["barred"] + other["barred"]
    return {part for part in PARTS if one[part] != other[part]}


def test_lines_names_and_helpers_are_no_part_of_it():
    moved = defined("""
        def helper(value):
            product = value * 2
            return product

        def f(x):
            return helper(x)
    """)
    assert not differing(key_of(double), key_of(moved))


@pytest.mark.parametrize("how", ["__call__", "gradients"])
def test_it_is_the_same_with_and_without_the_backend(how):
    traced, real = (
        key_of(double, mode=m, backend="aot_eager", how=how) for m in ("traced", "backend")
    )
    assert not differing(traced, real)


def test_tracing_leaves_the_backend_out():
    with mock.patch.object(torch._TorchCompileInductorWrapper, "__call__", None):
        assert key_of(double)["barred"] != keys.FAILED
        with pytest.raises(Exception, match="not callable"):
            key_of(double, mode="backend")


def test_each_change_shows_in_its_own_part():
    usual = key_of(double)
    changes = {
        "operator": (key_of(lambda x: x + x), "graphs"),
        "constant": (key_of(lambda x: x * 2.0), "graphs"),
        "guard": (key_of(lambda x: x * 2 if x.shape[0] < 9 else x), "graphs"),
        "second call": (key_of(double, Call(X), Call(X)), "graphs"),
        "values": (key_of(double, Call(X + 1)), "inputs"),
        "strides": (key_of(double, Call(X.t().contiguous().t())), "inputs"),
        "tolerance": (key_of(double, tolerance=Tolerance(atol=1, reason="any")), "calls"),
    }
    with torch._inductor.config.patch(pattern_matcher=False):
        changes["setting"] = key_of(double), "settings"
    with mock.patch.dict("os.environ", ATEN_CPU_CAPABILITY="default"):
        changes["variable"] = key_of(double), "settings"
    for variable in ("PATH", "CPATH"):
        with mock.patch.dict("os.environ", {variable: "/nowhere"}):
            changes[variable] = key_of(double), "settings"
    lowering, aten = torch._inductor.lowering, torch.ops.aten
    with mock.patch.dict(lowering.lowerings):
        lowering.register_lowering(aten.sin)(lowering.lowerings[aten.cos.default])
        changes["another of torch's lowerings"] = key_of(double), "settings"
    with mock.patch.dict(lowering.lowerings):
        lowering.lowerings[aten.sin.default] = lowering.fallback_handler(aten.sin.default, False)
        changes["fallback"] = key_of(double), "settings"
    with torch.no_grad():
        changes["grad mode"] = key_of(double), "settings"
    assert [
        name for name, (key, part) in changes.items() if part not in differing(usual, key)
    ] == []
    budgets = (key_of(double, how="graphs", budget=GraphBudget(graphs=n)) for n in (1, 2))
    assert differing(*budgets) == {"calls"}


def test_a_constant_tensor_and_eagers_own_result_are_in_it():
    def near(gap):
        return defined(f"def f(x): return x * 2 + (0 if torch.compiler.is_compiling() else {gap})")

    assert differing(key_of(near(0)), key_of(near(1e-7))) == {"calls"}
    tables = (defined(f"def f(x): return x[:, torch.tensor([{n}])] * 0") for n in (0, 1))
    assert "graphs" in differing(*map(key_of, tables))


def test_a_float_that_the_backend_makes_a_constant_gives_a_second_graph():
    call = Call(X, 0.1)
    function = defined("def f(x, slope): return torch.nn.functional.leaky_relu(x, slope)")
    real, traced = (
        key_of(function, call, mode=m, backend="aot_eager") for m in ("backend", "traced")
    )
    assert (len(real["seen"]), real["seen"][:1], real["barred"]) == (2, traced["seen"], "")


@torch.library.custom_op("compileci_keys::copy", mutates_args=())
def own_operator(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


own_operator.register_fake(torch.empty_like)


@torch.compiler.allow_in_graph
def allowed(x):
    return x + 1


class Subclass(torch.Tensor):
    def __deepcopy__(self, memo):
        return self.clone()


def test_a_graph_that_reaches_the_project_again_is_barred():
    assert key_of(lambda x: own_operator(x))["barred"] == keys.OWN_OPERATOR  # noqa: PLW0108
    assert key_of(lambda x: allowed(x))["barred"] == keys.OWN_OPERATOR  # noqa: PLW0108
    branches = defined("def f(x): return torch.cond(x.sum() > 0, g, torch.sin, (x,))")
    branches.__globals__["g"] = allowed
    assert key_of(branches)["barred"] == keys.OWN_OPERATOR
    assert key_of(double, Call(X.as_subclass(Subclass)))["barred"] == keys.OPAQUE_INPUT
    with torch.autograd.graph.saved_tensors_hooks(double, double):
        assert key_of(double)["barred"] == keys.OPAQUE_INPUT
    assert key_of(lambda x: x + torch.compiler.is_compiling())["barred"] == keys.FAILED


def test_the_projects_code_in_the_backend_bars_it_for_as_long_as_it_is_there():
    lowering = torch._inductor.lowering
    with mock.patch.dict(lowering.lowerings):
        lowering.register_lowering(torch.ops.aten.mul.Tensor)(double)
        assert key_of(double)["barred"] == keys.OWN_BACKEND
    for patch in (
        torch._inductor.config.patch(post_grad_custom_post_pass=double),
        mock.patch.object(lowering, "to_dtype", double),
        mock.patch.object(torch._inductor.ir.Pointwise, "make_loader", double),
        mock.patch.dict(torch._decomp.decomposition_table, {torch.ops.aten.sin.default: double}),
    ):
        with patch:
            assert key_of(double)["barred"] == keys.OWN_BACKEND
    assert not key_of(double)["barred"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.complex64])
def test_a_sketch_lets_rounding_pass_and_no_fault(dtype):
    generator = torch.Generator().manual_seed(0)
    for size in (2, 50, 3000):
        right = torch.randn(size, 4, generator=generator, dtype=torch.float64).to(dtype)
        rounded = right * (1 + torch.finfo(dtype).eps * (torch.arange(4) % 3 - 1)).to(dtype)
        one_wrong, with_nan = right.clone(), right.clone()
        one_wrong[1, 2] += right.abs().max() * (30 if dtype == torch.bfloat16 else 1)
        with_nan[0, 0] = float("nan")
        faults = (one_wrong, with_nan, right.flip(0), right.t().contiguous().t(), right[1:])
        expected = sketch(right, "own")
        assert sketch(rounded, "own").agrees_with(expected)
        assert not sketch(right, "shared").agrees_with(expected)
        assert not any(sketch(each, "own").agrees_with(expected) for each in faults)
