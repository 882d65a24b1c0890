"""One table of odd values goes through each user of the call engine, and all judge it alike."""

import array
import collections
import dataclasses
import datetime
import io
import os
import time
import types
import uuid

import numpy
import pytest
import torch

from compileci.harness import Call, CompileConfig, Mismatch
from compileci.harness.calls import class_state, nudging
from compileci.harness.calls.comparison import Rules
from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.capture.compiled import judging
from compileci.harness.capture.compiled.saved_calls import SavedCall
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.notes import CallBehaviour, CallNote
from compileci.harness.capture.subjects.index import SubjectIndex
from compileci.harness.runners import make_runners
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.services.trial import VariationTrial
from compileci.harness.values.contents import Scope
from compileci.harness.values.copying import Inputs
from planting import checker, record_of

EAGER = CompileConfig(backend="eager", shapes="static")
X = torch.linspace(1, 2, 6)
Pair = collections.namedtuple("Pair", "first second")


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


@dataclasses.dataclass
class State:
    steps: int = 0
    last: object = None


class Counting(torch.nn.Module):
    calls = 0
    total = torch.zeros(6)

    def count(self, step):
        type(self).calls += step + 1

    def add(self, step):
        self.total.add_(step + 1)


def fill_a_new_cache(x, state, off):
    state.last = torch.empty(64, 6)
    state.last[0] = x + off
    return x * 2


@torch.compiler.disable
def write_to_an_object(state, off):
    state.last[1]["y"].add_(off)


@torch.compiler.disable
def write_to_each(tensors, off):
    for tensor in tensors:
        tensor.add_(off)


def freeze(x, weight, off):
    result = x * 2
    weight.requires_grad_(bool(off))
    return result


def nested(value, depth=12):
    for _ in range(depth):
        value = types.SimpleNamespace(inner=value)
    return value


def counter():
    total = torch.zeros(6)
    return lambda step: total.add_(other=step)


def closure_of(x):
    return lambda: x


def cycle(x):
    box = Slotted([x])
    box.held.append(box)
    return box


#: By name, a function of a tensor, another argument and an error; and a maker of that argument.
ODD = {
    "named tuple": (lambda x, _, off: Pair(x * 2, x + off), None),
    "slot": (lambda x, _, off: Slotted(x + off), None),
    "deep inside": (lambda x, _, off: nested(x + off), None),
    "cycle": (lambda x, _, off: cycle(x + off), None),
    "integer key": (lambda x, _, off: collections.OrderedDict({off: x * 2}), None),
    "tensor as a key": (lambda x, _, off: {(x + off, "a"): 1}, None),
    "tensors in a set": (lambda x, _, off: {x * n + off * (n == 2) for n in range(6)}, None),
    "written tensor in a frozenset": (
        lambda x, s, off: (x * 2, write_to_each(s, off))[0],
        lambda: frozenset([X + 0, X + 100]),
    ),
    "array": (lambda x, _, off: (x + off).numpy(), None),
    "returned closure": (lambda x, _, off: closure_of(x + off), None),
    "tensor in a deque": (
        lambda x, q, off: x + 0 * q[0].add_(off),
        lambda: collections.deque([X + 0]),
    ),
    "tensor in a closure": (lambda x, add, off: x + 0 * add(off), counter),
    "number in an object": (lambda x, s, off: setattr(s, "steps", off) or x * 2, State),
    "new attribute": (lambda x, s, off: setattr(s, "last", x + off) or x * 2, State),
    "item of a list": (lambda x, items, off: items.append(x + off) or x * 2, list),
    "a count that is one off": (
        lambda x, s, off: setattr(s, "steps", 1 + bool(off)) or x * 2,
        State,
    ),
    "string": (lambda x, _, off: (x * 2, "on" if off else "off"), None),
    "number of a class": (lambda x, module, off: module.count(off) or x * 2, Counting),
    "tensor of a class": (lambda x, module, off: module.add(off) or x * 2, Counting),
    "array of objects": (lambda x, _, off: numpy.array([None, {"y": x + off}]), None),
    "written array of objects": (
        lambda x, s, off: (x * 2, write_to_an_object(s, off))[0],
        lambda: State(last=numpy.array([None, {"y": X + 0}])),
    ),
    "array.array": (lambda x, a, off: a.append(off) or x * 2, lambda: array.array("i")),
    "stream": (lambda x, log, off: log.write(f"{'.' * 99}{off}") and x * 2, io.StringIO),
    "generator": (
        lambda x, rng, off: (rng.rand(1 + off), x * 2)[1],
        lambda: numpy.random.RandomState(0),
    ),
    "beside uninitialised memory": (fill_a_new_cache, State),
    "requires_grad": (freeze, lambda: torch.ones(2, requires_grad=True)),
    "beside a unique name": (lambda x, _, off: (x + off, uuid.uuid4().hex), None),
    "beside a timestamp": (lambda x, s, off: setattr(s, "last", time.time()) or x + off, State),
}


def by_the_fixture(function, call):
    try:
        checker()(function, [call], mutates=True)
    except Mismatch:
        return True
    return False


def by_a_hunt(function, call):
    [runner] = make_runners(function, "f", EAGER, CompilerActivity())
    trial = VariationTrial(PairedCall(runner, call))
    with runner.settings(), runner.activity.watching():
        assert trial.is_valid()
        failure = trial.find_failure()
    assert trial.is_compared
    assert not failure or failure.differences
    return bool(failure)


def by_the_two_passes(function, call):
    scope = Scope(opens_the_class_of_self=True)

    def observed():
        own = Inputs(call).call
        observation = Observation(function, own, scope)
        observation.begin()
        return own, observation

    own, observation = observed()
    with class_state.restored_afterwards(observation):
        outcome = observation.end(function(*own.args))
        class_state.snapshot_changes(outcome)
    note = CallNote(observation.before, outcome, CallBehaviour.NONE, [__name__], None, [])
    own, observation = observed()
    context = PassContext(SubjectIndex([], ()), "cpu", 8, None, scope)
    saved = SavedCall(function, own, observation, note, context)
    actual = observation.end(torch.compile(function, backend="eager")(*own.args))
    class_state.snapshot_changes(actual)
    return bool(judging.judge(actual, note, saved, Rules()).comparison.found)


@pytest.mark.parametrize("finds_a_fault", [by_the_fixture, by_a_hunt, by_the_two_passes])
@pytest.mark.parametrize("name", ODD)
def test_it_passes_when_right_and_fails_when_wrong(name, finds_a_fault):
    body, make = ODD[name]
    # A hunt drops all that has uninitialised memory, as undefined.
    is_compared = (body, finds_a_fault) != (fill_a_new_cache, by_a_hunt)

    def function(x, module, error):
        return body(x, module, error * torch.compiler.is_compiling())

    for error in (0, 7):
        torch._dynamo.reset()
        assert finds_a_fault(function, Call(X, make and make(), error)) == bool(error * is_compared)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
        (numpy.array(["a"]), numpy.array(["b"])),
        (numpy.dtype("float32"), numpy.dtype("float64")),
        (torch.empty(2, device="meta"), torch.empty(3, device="meta")),
        ({1, 2}, {1, 3}),
        (torch.sin, torch.cos),
    ],
    ids=["date", "strings", "dtype", "meta", "set", "built-in"],
)
def test_a_value_without_numbers_is_compared_too(right, wrong):
    [runner] = make_runners(lambda: right, "f", EAGER, CompilerActivity())
    pair = PairedCall(runner, Call())
    for result, differs in [(right, False), (wrong, True)]:
        run = pair.run(lambda result=result: result, pair.copy())
        assert bool(pair.compare(run, pair.eager(), pair.promised_parts).found) == differs


def test_a_write_that_only_eager_makes_is_caught_without_mutates():
    def writes(x):
        return x * 2 if torch.compiler.is_compiling() else x.mul_(2).clone()

    [difference] = record_of(checker(), writes, [Call(X)]).differences
    assert (difference.check, difference.path) == ("input values", "x")


def test_a_check_has_no_ledger_and_so_excuses_no_write_that_varies():
    def writes(x, out):
        out.copy_(x + int.from_bytes(os.urandom(2), "big"))
        return x * 2

    assert by_the_fixture(writes, Call(X, X + 0))


def test_export_is_not_held_to_what_only_python_does():
    class Caching(torch.nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            self.last = x * 2
            return self.last

    checker(kind="export")(Caching(), [Call(X)])


class Averaging(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, x, error):
        return self.body(self, x, error * torch.compiler.is_compiling())


def keep_a_loss(module, x, off):
    loss = (module.weight * x).sum()
    module.loss = loss + off * (loss - loss.detach())
    return x * module.weight


def refuse(_, x, off):
    if not off:
        raise ValueError
    return x * 2


@pytest.mark.parametrize(
    ("kind", "method", "body"),
    [
        ("compile", "gradients", keep_a_loss),
        ("export", "__call__", lambda m, x, off: setattr(m, "mean", x.mean() + off) or x * 2),
        ("export", "__call__", lambda m, x, off: (x * 2, off)),
        ("export", "__call__", refuse),
    ],
    ids=["a loss on self", "a replaced buffer", "a constant", "a missing error"],
)
def test_what_a_module_does_beside_its_tensors_is_checked(kind, method, body):
    def check(error):
        call = Call(X, error).raising(ValueError) if body is refuse else Call(X, error)
        getattr(checker(kind=kind), method)(Averaging(body), [call])

    check(0)
    with pytest.raises(Mismatch):
        check(1)


@pytest.mark.parametrize(
    ("eager", "compiled", "checks"),
    [
        (lambda y: (y, y + 0), lambda y: (y, y), ["extra result alias"]),
        (lambda y: (y, y[2:]), lambda y: (y, y[2:].clone()), ["lost result alias"]),
        (lambda y: (y[:4], y[3:]), lambda y: (y[:4], y[3:]), []),
        (lambda y: (y[::2], y[1::2]), lambda y: (y[::2], (y + 0)[1::2]), []),
    ],
    ids=["two become one", "a view becomes a copy", "alike", "parts without a common element"],
)
def test_results_that_overlap_on_one_side_must_on_the_other(eager, compiled, checks):
    def function(x):
        return (compiled if torch.compiler.is_compiling() else eager)(x * 2)

    [runner] = make_runners(function, "f", EAGER, CompilerActivity())
    torch._dynamo.reset()
    with runner.activity.watching():
        comparison = PairedCall(runner, Call(X)).run_and_compare([Part.ALIASING])
    assert [difference.check for difference in comparison.differences()] == checks


def test_a_gradient_is_compared_beside_a_result_whose_backward_raises():
    def function(x):
        wrong = x * 3 + (x - x.detach()) * torch.compiler.is_compiling()
        return wrong, x.sigmoid().mul_(2)

    [runner] = make_runners(function, "f", EAGER, CompilerActivity())
    with runner.activity.watching():
        comparison = PairedCall(runner, Call(X.clone().requires_grad_())).run_and_compare(Part)
    assert [difference.check for difference in comparison.differences()] == ["gradient values"]


def test_a_lazy_module_can_be_checked():
    checked = checker()
    checked(torch.nn.LazyLinear(3), [Call(X), Call(X)])
    assert checked.stats["graphs"]


def test_a_copy_keeps_values_strides_and_shared_memory():
    wave = torch.complex(X, -X)
    given = [X[1::2], X.expand(2, 6), wave.conj(), wave.conj().imag, X.to_sparse()]
    copies = Inputs(Call(*given)).args
    for original, copy in zip(given, copies, strict=True):
        torch.testing.assert_close(copy, original, rtol=0, atol=0)
    assert [copy.stride() for copy in copies[:2]] == [(2,), (0, 1)]
    copies[0].zero_()
    assert (copies[1][0, 1], X[1]) == (0, 1.2)


def test_a_librarys_own_function_and_what_cannot_be_copied_are_passed_on(request):
    given = [torch.nn.functional.max_pool2d, request]
    assert all(a is b for a, b in zip(given, Inputs(Call(*given)).args, strict=True))


def test_a_generator_is_refused_since_the_first_run_would_use_it_up():
    with pytest.raises(TypeError, match="generator"):
        Inputs(Call(each for each in ()))


def test_the_compilers_state_behind_a_compiled_module_is_no_data():
    module = torch.nn.Linear(6, 1)
    module.compile(backend="eager")
    observation = Observation(torch.nn.Module.__call__, Call(module, X))
    observation.begin()
    assert not observation.end(module(X)).changed


def test_a_hunt_drops_uninitialised_memory_whatever_it_holds():
    """Huge leftovers widen the tolerance beyond any number that new memory is filled with."""
    want = torch.tensor([1e30] * 4 + [0.0] * 4)
    others = []
    for turn in range(8):
        with nudging.Nudging(turn):
            others.append([torch.empty(8)])
    assert not nudging.is_real([want.clamp(min=1e29)], [want], others, {torch.float32})
