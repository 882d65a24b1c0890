"""Seeding random.Random with a symbolic integer raises an internal error of dynamo."""

import random

import torch


def shift(x, seed):
    return x + random.Random(seed).randrange(8)


x = torch.rand(4)
compiled = torch.compile(shift, backend="eager", dynamic=True)
torch.testing.assert_close(compiled(x, 123), shift(x, 123))
