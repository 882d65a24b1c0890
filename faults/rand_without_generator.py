"""`rand` with `generator=None` and a symbolic size cannot be traced."""

import torch


def draw(size):
    return torch.rand(size, generator=None)


assert draw(5).shape == torch.compile(draw, backend="eager", dynamic=True)(5).shape
