"""Asking for a missing package's version raises an internal error, although the code catches it."""

from importlib.metadata import PackageNotFoundError, version

import torch


def step(x):
    try:
        version("no_such_package")
    except PackageNotFoundError:
        return x - 1
    return x + 1


x = torch.rand(4)
torch.testing.assert_close(torch.compile(step, backend="eager")(x), step(x))
