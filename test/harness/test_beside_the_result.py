"""What a call does beside its result: to variables, to torch's settings, in custom operators."""

import time
import types

import numpy
import pytest
import torch

from compileci.harness import Call
from compileci.harness.checks.operators import CustomOperators
from compileci.harness.runtime import torch_settings
from compileci.harness.runtime.snapshot import Snapshot
from planting import checker, record_of

X = torch.linspace(1, 2, 6)
LOG, TOTAL, ARRAY, COUNT, CACHE = [], torch.zeros(6), numpy.zeros(2), 0, {}
NESTED = types.SimpleNamespace(inner={"seen": set()}, layer=torch.nn.BatchNorm1d(1))


class Statistics:
    calls = 0


def count(step):
    global COUNT  # noqa: PLW0603
    COUNT += step


def define(value):
    global MADE_LATER  # noqa: PLW0603
    MADE_LATER = value


def make_counter():
    calls = 0

    def counter(step):
        nonlocal calls
        calls += step

    return counter


counter = make_counter()


def remember(value, memory=[]):  # noqa: B006
    memory.append(value)


#: By the path in the message, a write of a number.
WRITES = {
    "LOG[0]": lambda n: LOG.append(n + 0),
    "TOTAL": lambda n: TOTAL.add_(n + 0),
    "ARRAY": torch.compiler.disable(lambda n: ARRAY.fill(n + 0)),
    "COUNT": count,
    "MADE_LATER": define,
    "NESTED.inner['seen']": lambda n: NESTED.inner["seen"].add(n + 0),
    "NESTED.layer.running_mean": lambda n: NESTED.layer.running_mean.add_(n + 0),
    "Statistics.calls": lambda n: setattr(Statistics, "calls", n),
    "counter.calls": counter,
    "remember.<default 0>[0]": remember,
}


@pytest.fixture(autouse=True)
def _restored():
    with Snapshot([__name__]).in_force(), torch_settings.preserved():
        yield


@pytest.mark.parametrize("path", WRITES)
def test_a_write_to_a_variable_is_compared_and_undone(path):
    write, before = WRITES[path], Snapshot([__name__])

    def function(x, error):
        write(1 + error * torch.compiler.is_compiling())
        return x * 2

    checker()(function, [Call(X, 0)])
    assert before.changed()
    before.restore()
    assert not before.changed()
    [difference] = record_of(checker(), function, [Call(X, 1)]).differences
    assert difference.check.startswith("global ")
    assert difference.path.startswith(f"{__name__}.{path.removesuffix('[0]')}")


def test_a_cache_may_be_left_alone_and_a_log_may_not():
    def cached(x):
        if not torch.compiler.is_compiling() and x.shape not in CACHE:
            CACHE[x.shape] = x.new_ones(())
        return x * 2

    def logged(x):
        if not torch.compiler.is_compiling():
            CACHE["last"] = x.shape[0]
        return x * 2

    checker()(cached, [Call(X)])
    assert record_of(checker(), logged, [Call(X)]).differences


def test_a_timestamp_in_a_variable_is_noise():
    checker()(lambda x: LOG.append(time.time()) or x * 2, [Call(X)])


@pytest.mark.parametrize(
    "change",
    [
        lambda: torch._C._set_grad_enabled(False),
        lambda: torch.set_default_dtype(torch.float64),
        lambda: torch.set_autocast_enabled("cpu", True),
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.backends.cuda.enable_math_sdp(False),
    ],
)
def test_a_setting_that_only_one_side_changes_is_a_difference(change):
    before = torch_settings.read()
    outside = torch.compiler.disable(lambda is_on: is_on and change())

    def function(x, error):
        y = x * 2
        outside(not (error and torch.compiler.is_compiling()))
        return y

    [difference] = record_of(checker(), function, [Call(X, True)]).differences
    assert (difference.check, torch_settings.read()) == ("global setting", before)


LIBRARY = torch.library.Library("beside", "DEF")
OPERATORS = {
    "sound": ("Tensor a", lambda a: a * 2, torch.empty_like, None),
    "declares_its_write": ("Tensor(a!) a", lambda a: a.add_(1) * 2, torch.empty_like, None),
    "has_no_fake": ("Tensor a", lambda a: a * 2, None, None),
    "writes": ("Tensor a", lambda a: a.add_(1) * 2, torch.empty_like, "declaration"),
    "aliases": ("Tensor a", lambda a: a[:], lambda a: a[:], "declaration"),
    "other_shape": ("Tensor a", lambda a: a[:1] * 2, torch.empty_like, "fake kernel"),
    "other_dtype": ("Tensor a", lambda a: a.double(), torch.empty_like, "fake kernel"),
    "other_strides": ("Tensor a", lambda a: a.T.contiguous().T, torch.empty_like, "fake kernel"),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_custom_operator_is_held_to_its_schema_and_its_fake_kernel(name):
    parameter, kernel, fake, check = OPERATORS[name]
    LIBRARY.define(f"{name}({parameter}) -> Tensor")
    LIBRARY.impl(name, kernel, "CPU")
    if fake:
        LIBRARY.impl(name, fake, "Meta")
    with CustomOperators() as operators:
        getattr(torch.ops.beside, name)(torch.ones(2, 3)).sin()
    found = [(fault.check, fault.path) for fault in operators.find_faults()]
    assert found == ([(check, f"beside::{name}")] if check else [])
