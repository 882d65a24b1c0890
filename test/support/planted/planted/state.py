"""Global state, and a custom operator."""

import torch

from planted._fault import off

HISTORY = []
_operators = torch.library.Library("planted", "DEF")
_operators.define("bump(Tensor x, float step) -> Tensor")
_operators.impl("bump", lambda x, step: x.add_(step) * 2, "CPU")
_operators.impl("bump", lambda x, step: torch.empty_like(x), "Meta")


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
