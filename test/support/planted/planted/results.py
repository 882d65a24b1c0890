"""What is compared."""

import collections
import dataclasses
import time
import types
import uuid
import warnings
from time import perf_counter

import torch
from torch import nn

from planted._fault import off


@dataclasses.dataclass(frozen=True, slots=True)
class _Slotted:
    y: torch.Tensor


class _Batch(collections.OrderedDict):
    pass


def slotted(x):
    return _Slotted(x + off())


def batch(x, fault=0.0):
    return _Batch(y=[x * 2 + off(fault)])


def stamped(x, fault=0.0):
    return {"y": x * 2 + off(fault), "ns": time.perf_counter_ns(), "id": uuid.uuid4().hex}


def proxied(x, fault=0.0):
    return x * 2, types.MappingProxyType({"y": x + off(fault)})


def viewed(x, fault=0.0):
    return x * 2, {"y": x + off(fault)}.values()


def reordered(x):
    return collections.OrderedDict([("a", x * 2), ("b", x * 3)][:: -1 if off() else 1])


def reported(x, callback, fault=0.0):
    callback(x + off(fault))
    return x * 2


def target(x):
    return x * 2 if off() else (x * 2).detach()


def named(x, folder):
    return x * 2, f"{folder}/{'a' if off() else 'b'}.pt"


def measured(x, fault=0):
    began = perf_counter()
    return {"y": x * 2, "ms": int((perf_counter() - began) * 1000), "n": 3 + off(fault)}


def remembered(x, store, fault=0.0):
    store[uuid.uuid4().hex] = x + 1
    return x * 2 + off(fault)


def scaled(x, fault=0.0):
    return x * 2 + off(fault)


def collect(x, out):
    out.append(x + off())


def view(x):
    return x.clone() if off() else x.view(-1)


def validated(x):
    if not off() and x.ndim != 2:
        raise ValueError("two dimensions, please")
    return x + 1


def strict(x):
    if x.ndim != 2:
        raise ValueError("two dimensions, please")
    return x + 1


def brittle(x):
    if off():
        raise RuntimeError("planted")
    return x + 1


def _uncompilable(x):
    if off():
        torch._dynamo.comptime.comptime(lambda _: 1 / 0)
    return x + 1


def forgiving(x):
    """The graph break makes its helper a frame of its own, whose error it then swallows."""
    try:
        return torch.compiler.disable(lambda: _uncompilable(x), recursive=False)()
    except Exception:
        return x + 1


def deprecated(x):
    warnings.warn("use another", DeprecationWarning, stacklevel=2)
    return x + 1


def steep(x):
    return x + (x - x.detach()) * off()


def both(x, y):
    return x.sin(), y.cos()


def softened(x):
    return (x.exp() * x).softmax(-1)


def train_step(model, x):
    (model(x).sum() * (1 + off())).backward()


def total(x):
    return x.cumsum(0).sum(0)


class Counter(nn.Module):
    def __init__(self, fault=0):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))
        self.steps, self.fault, self.born = 0, fault, time.time()

    def forward(self, x):
        self.steps += 1 + off(self.fault)
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x * 2


class Shared:
    total = torch.zeros(3)

    def add(self, x):
        self.total.add_(x[0] + off())
        return x * 2


class Numbered:
    made = 0

    def __call__(self, x):
        Numbered.made += 1
        return x * Numbered.made + off()


def reversed_gradient(x, fault=0):
    y, factor = x * 3, 1 + off(fault)
    y.register_hook(lambda gradient: -factor * gradient)
    return y + 1


def remember(x, cache, fault=0):
    cache[: len(x)] = x + off(fault)
    return x * 2


def announced(x, listener):
    y = x * 2
    listener()
    return y


def quieting(x):
    warnings.simplefilter("ignore", BytesWarning)
    return x + 1
