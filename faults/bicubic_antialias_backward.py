"""With a symbolic size, the backward of antialiased bicubic interpolate trips an assert."""

import torch
from torch.nn.functional import interpolate


def gradient(function):
    table = torch.arange(50.0).reshape(1, 2, 5, 5).requires_grad_()
    return torch.autograd.grad(function(table, torch.empty(7, 9)).sum(), table)


def fit(table, target):
    return interpolate(table, target.shape, mode="bicubic", antialias=True)


expected = gradient(fit)
compiled = torch.compile(fit, backend="aot_eager", dynamic=True)
torch.testing.assert_close(gradient(compiled), expected)
