"""Global state, and a custom operator."""

import contextvars
import itertools
import logging
import threading

import torch

from planted._fault import off

HISTORY = []
_operators = torch.library.Library("planted", "DEF")
_operators.define("bump(Tensor x, float step) -> Tensor")
_operators.impl("bump", lambda x, step: x.add_(step) * 2, "CPU")
_operators.impl("bump", lambda x, step: torch.empty_like(x), "Meta")


_numbers, _local = itertools.count(), threading.local()
DEPTH = contextvars.ContextVar("DEPTH", default=0)


@torch.library.custom_op("planted::halved", mutates_args=())
def halved(x: torch.Tensor, is_wide: bool) -> torch.Tensor:
    return (x / 2).double() if is_wide else x / 2


halved.register_fake(lambda x, is_wide: torch.empty_like(x))


def numbered(x):
    return x * 2, next(_numbers)


@torch.compiler.disable
def _deepen():
    DEPTH.set(DEPTH.get() + 1)
    _local.calls = getattr(_local, "calls", 0) + 1
    logging.getLogger(__name__).warning("deeper")
    return DEPTH.get(), _local.calls


def deepened(x, fault=0.0):
    HISTORY.append(off(fault))
    return x * 2, _deepen()


def logged(x, fault=0.0):
    HISTORY.append(off(fault))
    return x * 2


@torch.compiler.disable
def _refuse(is_on):
    torch.set_grad_enabled(is_on)
    raise ValueError("refused")


def refusing(x, fault=0.0, setting=0.0):
    HISTORY.append(off(fault))
    _refuse(not off(setting))


def bumped(x, step):
    return torch.ops.planted.bump(x + 0, step)
