"""Reduce a graph's result to a few numbers, by which two processes can tell if theirs agree."""

from __future__ import annotations

import functools
import math

import torch

from compileci.harness.keys import describing
from compileci.protocol.keys import TensorSketch

#: The share of a result's norm by which rounding may change it, by dtype and for half precision.
_ROUNDING = {torch.float64: 1e-9, torch.float32: 1e-4}
_ROUNDING_IN_HALF = 2e-2
_PERIOD = 8191


def sketch(tensor: torch.Tensor, sharing: object) -> TensorSketch:
    """Sketch a result. `sharing` says what else has its memory."""
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    form = str(tensor.dtype), list(tensor.shape), strides, sharing
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        plain = tensor.detach().resolve_conj()
        plain = torch.view_as_real(plain) if plain.is_complex() else plain
        if plain.is_meta or not plain.is_floating_point():
            return TensorSketch(describing.digest((form, describing.hash_values(plain))), [], 0.0)
        values = plain.cpu().double().flatten()
        finite = values.nan_to_num(0.0, 0.0, 0.0)
        others = describing.hash_values((values - finite).nan_to_num(1.0, 2.0, 3.0).byte())
        rows = torch.nn.functional.pad(finite, (0, -len(finite) % _PERIOD)).view(-1, _PERIOD)
        sums: list[float] = (_directions() @ rows.sum(0)).tolist()
        leeway = _ROUNDING.get(plain.dtype, _ROUNDING_IN_HALF) * float(finite.norm())
    if not math.isfinite(leeway + sum(sums)):
        return TensorSketch(describing.digest((form, describing.hash_values(plain))), [], 0.0)
    return TensorSketch(describing.digest((form, others)), sums, leeway)


@functools.cache
def _directions() -> torch.Tensor:
    """Return three fixed random vectors, onto which a result is projected."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(3, _PERIOD, generator=generator, dtype=torch.float64, device="cpu")
