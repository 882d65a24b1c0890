"""Make a call again in another precision, which shows how much of its result is rounding."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from compileci.harness.values.tensors import is_inexact, widened

_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
#: Operators that turn the same seed into other numbers in each precision.
_DRAWING = {
    *("rand", "randn", "rand_like", "randn_like", "normal"),
    *("uniform_", "normal_", "exponential_", "log_normal_", "cauchy_"),
}


class OtherPrecision:
    """The precision of a call's reference: float64, or float32 for a call in float64."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        dtypes = [tensor.dtype for tensor in tensors if is_inexact(tensor)]
        self.is_narrower = bool(dtypes) and _NARROWER.keys() >= set(dtypes)
        narrow = (d for d in dtypes if d.is_floating_point and d != torch.float64)
        self._own = torch.float64 if self.is_narrower else next(narrow, torch.float32)
        self._changes_nothing = not dtypes

    def convert(self, tensor: torch.Tensor) -> torch.Tensor:
        """Convert one of the call's tensors to this precision."""
        if self.is_narrower:
            return tensor.to(_NARROWER.get(tensor.dtype, tensor.dtype))
        return widened(tensor)

    def same_constants(self) -> AbstractContextManager[object]:
        """Make `torch.finfo(x.dtype).eps` and its like what they are in the call itself."""
        finfo = torch.finfo

        def own(*dtype: torch.dtype) -> torch.finfo:
            return finfo(self._own) if dtype == (torch.float64,) else finfo(*dtype)

        if self.is_narrower or self._changes_nothing:
            return nullcontext()
        return mock.patch.object(torch, "finfo", own)

    def same_draws(self) -> TorchDispatchMode:
        """Make the converted call draw the random numbers that the call itself draws."""
        return _SameDraws(self._own, torch.float32 if self.is_narrower else torch.float64)


class _SameDraws(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    def __init__(self, own: torch.dtype, other: torch.dtype) -> None:
        super().__init__()
        self._own, self._other = own, other

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.partition(".")[0]
        given = [getattr(each, "dtype", None) for each in args] + [kwargs.get("dtype")]
        if name not in _DRAWING or self._other not in given:
            return func(*args, **kwargs)
        own_args, own_kwargs = tree_map(self._as_in_the_call, (args, kwargs))
        drawn = func(*own_args, **own_kwargs)
        if name.endswith("_"):
            return args[0].copy_(drawn)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(self._other), drawn)

    def _as_in_the_call(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(self._own) if value.dtype == self._other else value
        return self._own if value is self._other else value
