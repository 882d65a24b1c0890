"""PyTorch's own operators, from its OpInfo database, under the cell's config."""

import pytest
import torch

import opinfo_choice
from opinfo_calls import as_python, as_source, call_of, samples, variants_of

DTYPES = (torch.float32, torch.complex64)
needs = pytest.mark.compileci_needs


def covers(cases, *like):
    """`cases` gives an operator's parameters. `like` are PyTorch's tests of the same thing."""
    return pytest.mark.operators.with_args(cases, like)


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    cases, _ = metafunc.definition.get_closest_marker("operators").args
    parameters = [
        pytest.param(
            op,
            variant,
            dtype,
            id=f"{op.full_name}-{variant}-{str(dtype).removeprefix('torch.')}",
            marks=() if (variant, dtype) == ("function", torch.float32) else pytest.mark.variant,
        )
        for op in opinfo_choice.chosen(tuple(option.compileci_operator))
        for variant, dtype in cases(op, option.compileci_device)
        if op.supports_dtype(dtype, option.compileci_device)
    ]
    metafunc.parametrize(("op", "variant", "dtype"), parameters)


@pytest.fixture(autouse=True)
def own_skips(request, op, dtype, compile_check):
    config = compile_check.config
    tests = [*request.node.get_closest_marker("operators").args[1]]
    if config.kind in ("script", "trace"):
        tests.append("TestJit.test_variant_consistency_jit")
    elif config.kind == "compile" and config.backend == "inductor":
        tests.append("TestInductorOpInfo.test_comprehensive")
    if test := opinfo_choice.own_skip(op, tests, compile_check.device, dtype):
        pytest.skip(f"its OpInfo rules out {test}")
    if config.kind == "script" and not op.supports_scripting:
        pytest.skip("its OpInfo says that it cannot be scripted")


@pytest.fixture
def check(op, dtype, compile_check):
    """Applies a check to the operator's samples. One that fails does not hide the later ones."""

    def apply(method, variant, *arguments, subject=op, gradients=False, **options):
        found = samples(op, variant, compile_check.device, dtype, gradients=gradients)
        finish = found[0].output_process_fn_grad if gradients else None
        jobs = [(as_python(variants_of(subject)[variant], finish), list(map(call_of, found)))]
        if compile_check.config.kind == "script":
            sources = (as_source(subject.name, variant, sample) for sample in found)
            jobs = [(function, [call]) for function, call in sources]
        errors, skips = [], []
        for function, calls in jobs:
            try:
                method(function, calls, *arguments, name=subject.name, **options)
            except pytest.skip.Exception as skip:
                skips.append(skip)
            except Exception as error:
                errors.append(error)
        compile_check.other_errors.extend(errors[1:])
        if errors or len(skips) == len(jobs):
            raise [*errors, *skips][0]

    return apply


def every_variant(op, device):
    if getattr(op, "has_nondeterministic_output", False):  # torch 2.7 does not have this field
        return []
    return [(variant, dtype) for variant in variants_of(op) for dtype in DTYPES]


def differentiable(op, device):
    return [
        (variant, dtype)
        for variant, dtype in every_variant(op, device)
        if op.supports_autograd and dtype in op.supported_backward_dtypes(device)
        if op.supports_inplace_autograd or variant != "inplace"
    ]


def once(op, device):
    return [("function", torch.float32)]


def with_inplace(op, device):
    return [(variant, torch.float32) for variant in variants_of(op) if variant != "method"]


def aliases(op, device):
    return [(alias.name, torch.float32) for alias in op.aliases if alias.op]


@covers(every_variant, "TestCommon.test_variant_consistency_eager")
def test_forward(variant, check, compile_check):
    check(compile_check, variant, mutates=variant == "inplace")


@covers(
    differentiable, "TestCommon.test_variant_consistency_eager", "TestBwdGradients.test_fn_grad"
)
def test_backward(variant, check, compile_check):
    check(compile_check.gradients, variant, gradients=True, mutates=variant == "inplace")


@pytest.mark.variant
@covers(with_inplace, "TestCommon.test_variant_consistency_eager")
def test_aliasing(variant, check, compile_check):
    check(compile_check.aliasing, variant)


@covers(with_inplace, "TestSchemaCheckModeOpInfo.test_schema_correctness")
def test_declarations(variant, check, compile_check):
    check(compile_check.declarations, variant)


@covers(aliases, "TestJit.test_jit_alias_remapping")
def test_alias(op, variant, dtype, check, compile_check):
    """`variant` is the alias's name here."""
    alias = next(alias for alias in op.aliases if alias.name == variant)
    for sample in samples(op, "function", compile_check.device, dtype):
        mine, original, call = as_python(alias.op), as_python(op.op), call_of(sample)
        if compile_check.config.kind == "script":
            (mine, call), (original, _) = (
                as_source(o.name, "function", sample) for o in (alias, op)
            )
        compile_check.remaps(mine, original, [call], name=alias.name)
    check(compile_check, "function", subject=alias)


@covers(once, "TestFakeTensor.test_fake")
def test_shapes_by_fake_tensors(op, variant, check, compile_check):
    check(compile_check.shapes, variant, complete=op.assert_jit_shape_analysis)


@needs("torchscript")
@covers(once)
def test_shapes_by_torchscript(op, variant, check, compile_check):
    check(compile_check.shapes, variant, by="torchscript", complete=op.assert_jit_shape_analysis)


@needs("fuser", "script")
@covers(lambda op, device: once(op, device) if op.assert_autodiffed else [])
def test_autodiff(op, variant, check, compile_check):
    nodes = [*op.autodiff_nonfusible_nodes, *op.autodiff_fusible_nodes]
    check(compile_check.autodiff, variant, nodes)
