"""Randomness."""

import random

import numpy as np
import torch

from planted._fault import off

_python = random.Random(3)
_unseeded = random.Random()
_numpy = np.random.default_rng()
_torch = torch.Generator().manual_seed(5)


def of_process(x, fault=0.0):
    return x + torch.rand_like(x) + random.random() + float(np.random.rand()) + off(fault)


def of_own_python(x):
    return x.flip(0) if _python.random() + _unseeded.random() < 1 else x + 0


def of_own_numpy(x):
    return x + float(_numpy.random())


def of_own_torch(x, fault=0.0):
    return x + torch.rand(x.shape, generator=_torch) + off(fault)


def of_the_system(x):
    return x + random.SystemRandom().random()


def jitter_in_eval(x):
    return x + torch.rand_like(x) if off() else x + 0


def twice(x):
    first = torch.rand(3)
    return x + first, x + (first if off() else torch.rand(3))


def blank(n):
    return torch.empty(n)


def seeded(x, fault=0.0):
    torch.manual_seed(7)
    return x + torch.rand(3 + int(off(fault)))[-3:]
