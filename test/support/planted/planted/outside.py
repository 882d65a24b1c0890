"""Effects, switches and helpers."""

import contextlib
import time
from pathlib import Path

import torch

from planted._fault import off

_fast = False


@contextlib.contextmanager
def fast():
    global _fast  # noqa: PLW0603
    _fast = True
    yield
    _fast = False


def attend(x):
    return x * 2 + off() if _fast else x + x


def consume(x, path, fault=0.0):
    Path(path).unlink()
    return x * 2 + off(fault)


def log(x, path, fault=0.0):
    with Path(path).open("a") as file:
        file.write("called\n")
    return x * 2 + off(fault)


def timed(x):
    began = time.time()
    return x * 2, time.time() - began


def through(layer, x):
    return layer(x) * 2


def same(a, b):
    return torch.allclose(a, b)


def check_rank(x):
    assert x.ndim == 2


@torch.compiler.disable
def opted_out(x):
    return x + 1


class _Missing:
    def __getattr__(self, name):
        raise ImportError("no such package")

    def __call__(self):
        raise ImportError("no such package")


optional = _Missing()


GAIN = {"now": 1}


@torch.compiler.assume_constant_result
def _first_gain():
    return GAIN["now"]


def amplified(x):
    return x * _first_gain()


def prepared(x, fault=0):
    return x * 2 + off(fault)
