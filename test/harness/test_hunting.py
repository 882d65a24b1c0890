"""A hunt reaches a fault of each family, and drops what is only rounding or undefined."""

import ast
import dataclasses
import math
import runpy
import sys

import pytest
import torch

from compileci.harness import Call, CompileConfig
from compileci.harness.calls import paired_call
from compileci.harness.calls.outcome import Part
from compileci.harness.checks import results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import make_runners
from compileci.harness.runners.base import call_module
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.runtime.modes import Modes
from compileci.harness.services.hunter import Hunter
from compileci.harness.services.trial import VariationTrial
from compileci.harness.standalone import files
from compileci.harness.standalone.script import ScriptWriter
from compileci.harness.values.replacing import given_tensors
from compileci.harness.variations import rounds

X = torch.linspace(0.1, 0.9, 48).reshape(2, 4, 6)
EAGER = CompileConfig(backend="eager", shapes="static")
compiling = torch.compiler.is_compiling


class Blend(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)

    def forward(self, a, b, amount=0.5, steps=3):
        return self.norm(a) * amount + b * steps


def request_for(function, *args, **kwargs):
    calls = [Call(*args, **kwargs)]
    return CheckRequest(
        results.VALUES, function, calls, "f", mutates=True, modes=Modes.current("cpu")
    )


def variations(request, seed, count):
    for number in range(count):
        for form in rounds.make_forms([request], seed, number):
            yield from rounds.with_other_values(form, seed, number)[:: 1 if number < 1 else 1000]


def test_every_family_of_variation_is_reached_and_the_saved_call_is_left_alone():
    request, seen = request_for(call_module, Blend(), X.clone(), X + 1), set()
    for variation in variations(request, seed=1, count=150):
        call = variation.make_call()
        a, b = (*given_tensors(call), *given_tensors(call))[:2]
        facts = {
            "nan": a.isnan().any(),
            "negative": not a.is_complex() and (a < 0).any(),
            "empty": not a.numel(),
            "large": a.numel() > 100_000,
            "uint8": a.dtype == torch.uint8,
            "half weights": call.args[0].norm.weight.dtype == torch.bfloat16,
            "mixed dtypes": a.dtype != b.dtype,
            "expanded": a.numel() > 1 and 0 in a.stride(),
            "offset": a.storage_offset(),
            "same": call.args[1] is call.args[2],
            "overlap": a is not b
            and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr(),
            "default": call.kwargs.get("amount") == 1.0,
            "gradients": a.requires_grad,
            "no gradients": not variation.modes.grad,
            "again": variation.times > 1,
            "eval": not call.args[0].training,
        }
        seen |= {name for name, holds in facts.items() if holds}
    assert seen == set(facts)
    module, a, _ = request.calls[0].args
    assert (module.training, torch.equal(a, X), a.requires_grad) == (True, True, False)


def test_a_seed_repeats_its_variations():
    def described(seed):
        found = variations(request_for(torch.add, X, X + 1), seed, count=8)
        return [(each.name, str(each.make_call().args)) for each in found]

    assert described(5) == described(5) != described(6)


def failure_of(function, *args, times=1):
    torch._dynamo.reset()
    activity = CompilerActivity()
    [runner] = make_runners(function, "f", EAGER, activity)
    trial = VariationTrial(paired_call.PairedCall(runner, Call(*args), times=times))
    with runner.settings(), activity.watching():
        assert trial.is_valid()
        return trial.find_failure(), trial.has_dropped


def wrong_if_compiled(right, wrong):
    return lambda *args: wrong(*args) if compiling() else right(*args)


THIRDS = torch.arange(1.0, 40) / 3
WITH_ZEROS = torch.tensor([0.0, 0.0, 1.0], requires_grad=True)
NOT_FAULTS = {
    "threshold": (lambda x: (x * 3).floor(), lambda x: (x * 3 * (1 - 6e-8)).floor(), THIRDS),
    "threshold of integers": (
        lambda x: (x / 3 * 3).long() * 50,
        lambda x: (x / 3 * (3 - 2e-7)).long() * 50,
        torch.arange(1, 40),
    ),
    "tie": (lambda x: x.argmax() * 9, lambda x: (2 - x.flip(0).argmax()) * 9, torch.ones(3)),
    "cancellation": (lambda x: (x + 1e7) - 1e7, lambda x: x + 0, THIRDS),
    "cast of NaN": (lambda x: x.int(), lambda x: x.nan_to_num(7).int(), THIRDS * math.nan),
    "cast to int64": (lambda x: x.long(), lambda x: x.nan_to_num(7).long(), THIRDS * math.nan),
    "overflow": (lambda x: (x + 1) // 2, lambda x: x // 2 + 1, torch.tensor([2**31 - 1]).int()),
    "float overflow": (lambda x: x * x / x, lambda x: x + 0, THIRDS * 1e30),
    "overflow in an operator": (
        lambda x: torch.layer_norm(x, [39]),
        lambda x: x * 0 + 7,
        THIRDS.double() * 1e200,
    ),
    "kink": (lambda x: x.abs(), lambda x: torch.where(x < 0, -x, x), WITH_ZEROS),
    "uninitialised": (torch.empty_like, lambda x: x * 0 + 7e7, THIRDS),
}
FAULTS = {
    "lost NaN": (lambda x: x.relu(), lambda x: x.nan_to_num(0).relu(), THIRDS * math.nan),
    "infinity": (lambda x: 5 % x, lambda x: 5 - x * (5 / x).floor(), THIRDS * math.inf),
    "sign": (lambda x: x // 4 * 4, lambda x: x.div(4, rounding_mode="trunc") * 4, -torch.arange(9)),
    "one element": (lambda x: x.exp(), lambda x: x.exp() * (x < 13), THIRDS),
    "half precision": (lambda x: x * 3, lambda x: x * 4, THIRDS.bfloat16()),
    "alias": (lambda x: x * 1, lambda x: x.view_as(x), THIRDS),
    "gradient": (lambda x: x * x, lambda x: x * x.detach(), THIRDS.clone().requires_grad_()),
    "write": (lambda x: x + 1, lambda x: x.add_(1).clone(), THIRDS),
}


@pytest.mark.parametrize("name", NOT_FAULTS)
def test_rounding_and_what_is_undefined_are_dropped(name):
    right, other, x = NOT_FAULTS[name]
    assert failure_of(wrong_if_compiled(right, other), x) == (None, True)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_kept_and_its_script_fails_only_while_it_lasts(name, tmp_path):
    right, wrong, x = FAULTS[name]

    def function(x):
        return wrong(x) if torch.compiler.is_compiling() else right(x)

    failure, _ = failure_of(function, x)
    for subject in (function, right):
        request = dataclasses.replace(request_for(subject, x), differences=failure.differences)
        ScriptWriter(request, EAGER, "cpu", failure.part).render().save(
            path := tmp_path / "script.py"
        )
        assert fails(path) == (subject is function)


def fails(script):
    torch._dynamo.reset()
    imports = [n for n in ast.walk(ast.parse(script.read_text())) if isinstance(n, ast.ImportFrom)]
    assert not any(node.module.startswith(("compileci", "test_")) for node in imports)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except AssertionError:
        return True
    return False


class Drifting(Blend):
    def forward(self, batch):
        result = {"y": super().forward(batch["a"], batch["b"])}
        result["y"] = result["y"] + torch.compiler.is_compiling()
        return result


@pytest.mark.parametrize(
    "config",
    [dataclasses.replace(EAGER, autocast="bfloat16"), CompileConfig(kind="export")],
    ids=["autocast", "export"],
)
def test_a_tests_own_module_is_copied_into_its_script_with_its_weights(config, tmp_path):
    request = request_for(call_module, Drifting().eval(), {"a": X, "b": X})
    written = ScriptWriter(request, config, "cpu", Part.RESULT, "dynamic shapes").render()
    written.save(path := tmp_path / "script.py")
    assert written.data
    assert fails(path)
    path.write_text(written.text.replace("torch.compiler.is_compiling()", "0"))
    assert not fails(path)


class Counting(torch.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x + (torch.compiler.is_compiling() and self.calls > 1)


@pytest.mark.parametrize("times", [1, 3])
def test_a_fault_of_a_later_call_shows_only_on_the_same_object(times, tmp_path):
    failure, _ = failure_of(call_module, Counting(), X, times=times)
    ScriptWriter(request_for(call_module, Counting(), X), EAGER, "cpu", times=times).render().save(
        path := tmp_path / "s.py"
    )
    assert bool(failure) == fails(path) == (times > 1)


def test_a_failure_of_the_hunter_itself_is_not_taken_for_a_refusal(tmp_path, monkeypatch):
    files.render(request_for(torch.neg, X), EAGER).save(path := tmp_path / "call.py")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(VariationTrial, "find_failure", lambda *_: 1 / 0)
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)
    wanted = {"subject": "f", "files": [str(path)], "seed": 0, "number": 0}
    result = Hunter(EAGER, "cpu", lambda _: None).hunt(wanted, 60)
    assert "ZeroDivisionError" in result.unjudged


def test_a_finding_in_a_large_tensor_is_reduced_to_a_small_one(tmp_path, monkeypatch):
    def wrong(x):
        return x + torch.compiler.is_compiling()

    files.render(request_for(wrong, torch.rand(40, 50)), EAGER).save(path := tmp_path / "call.py")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)
    wanted = {"subject": "f", "files": [str(path)], "seed": 0, "number": 0}
    hunter = Hunter(EAGER, "cpu", lambda _: None)
    hunter.reduce(wanted, [(0, 0)], str(script := tmp_path / "script.py"))
    assert fails(script)
    assert not script.with_suffix(".pt").exists()
