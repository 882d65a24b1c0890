"""Autocast, a mode, options, decompositions and AOTInductor: each reaches its compiler."""

import dataclasses

import pytest
import torch
import torch._inductor.config

from compileci.harness import Call, Checker, CompileConfig
from compileci.harness.runners import support
from planting import checker, record_of

X = torch.linspace(-1, 1, 32).reshape(4, 8)


def spoiling_if(setting):
    """While inductor has this setting, its sines become cosines."""

    def spoil(graph):
        for node in graph.nodes:
            if setting() and node.target is torch.ops.aten.sin.default:
                node.target = torch.ops.aten.cos.default

    return torch._inductor.config.patch(post_grad_custom_post_pass=spoil)


def wave(x):
    return x.sin()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_autocast_is_around_both_calls_and_not_around_backward(dtype):
    seen = set()

    def product(x):
        y = x @ x.T
        return y + (torch.compiler.is_compiling() and y.dtype == getattr(torch, dtype))

    def spying(graph, _):
        def run(*inputs):
            outputs = graph(*inputs)
            outputs[0].register_hook(lambda _: seen.add(torch.is_autocast_enabled("cpu")))
            return outputs

        return run

    checker()(product, [Call(X)])
    assert record_of(checker(autocast=dtype), product, [Call(X)]).differences[0].check == "values"
    checker(spying, autocast=dtype).gradients(lambda x: x @ x.T, [Call(X)])
    assert seen == {False}


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        (CompileConfig(mode="max-autotune"), lambda: torch._inductor.config.max_autotune),
        (
            CompileConfig().with_backend_options({"cpp_wrapper": True}),
            lambda: torch._inductor.config.cpp_wrapper,
        ),
        (CompileConfig(kind="aoti"), lambda: torch._inductor.virtualized.V.aot_compilation is True),
    ],
    ids=["mode", "cpp_wrapper", "aoti"],
)
def test_a_fault_of_one_setting_of_inductor_is_caught(config, setting):
    with spoiling_if(setting):
        assert record_of(Checker(config), wave, [Call(X)]).differences[0].check == "values"


def test_export_also_runs_its_decomposed_program():
    library = torch.library.Library("planted", "DEF")
    library.define("double(Tensor x) -> Tensor")
    is_fake = torch._subclasses.fake_tensor.is_fake
    library.impl("double", lambda x: x * (3 if is_fake(x) else 2), "CompositeImplicitAutograd")
    check = Checker(CompileConfig(kind="export"))
    record = record_of(check, lambda x: torch.ops.planted.double(x) + 1, [Call(X)])
    assert [call.runner for call in record.calls] == ["after run_decompositions"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"backend": "aot_eagre"}, "no backend 'aot_eagre'. Did you mean 'aot_eager'?"),
        ({"mode": "fastest"}, "no mode 'fastest'. It has default"),
        ({"backend_options": '{"freezing": "very"}'}, "refuses 'very' for the option 'freezing'"),
    ],
)
def test_a_value_that_the_build_does_not_know_is_named(changes, words):
    assert not support.why_unsupported(CompileConfig(backend_options='{"cpp.simdlen": 1}'), "cpu")
    assert words in support.why_unsupported(dataclasses.replace(CompileConfig(), **changes), "cpu")


def test_under_autocast_noise_like_eagers_passes_and_a_slightly_wrong_gradient_does_not():
    torch.manual_seed(0)
    rows = torch.randn(64, 1).exp()
    a, b = torch.randn(64, 256) * rows, torch.randn(256, 64)

    def product(a, b, factor):
        if not torch.compiler.is_compiling():
            return (a @ b).float()
        return (a[:, :128] @ b[:128]).float() + (a[:, 128:] @ b[128:]).float() * factor

    check = checker(autocast="bfloat16")
    check(product, [Call(a, b, 1.0)])
    assert record_of(check, product, [Call(a, b, 1.04)])
    assert record_of(check.gradients, product, [Call(a, b, 1.1)])
