"""Tell rounding from a fault, element by element. docs/reference/comparison.md has the rules.

All tensors here are in double precision. `dtype` is the type that they were computed in.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch


class Limits(NamedTuple):
    """What rounding may do in one floating type."""

    rtol: float
    #: The absolute tolerance at values of about 1 or more. It shrinks with smaller ones.
    atol: float
    #: A result may miss float64 by so many times as much as eager does.
    times_eager: float
    #: The most that it may miss by even so, as a share of its size.
    cap: float


#: float32 has the `rtol` and `atol` of PyTorch's inductor tests, the others those of assert_close.
LIMITS = {
    torch.float16: Limits(1e-3, 1e-5, 4, 5e-2),
    torch.bfloat16: Limits(1.6e-2, 1e-5, 4, 5e-2),
    **dict.fromkeys((torch.float32, torch.complex64), Limits(1.3e-5, 1.5e-5, 8, 1e-3)),
    **dict.fromkeys((torch.float64, torch.complex128), Limits(1e-7, 1e-7, 8, 1e-3)),
}
#: A Python float is often a count or a time, in which the eighth digit matters.
PYTHON_FLOAT = Limits(1e-10, 1e-10, 8, 1e-3)
_HALF = (torch.float16, torch.bfloat16)
_DOUBLE = (torch.float64, torch.complex128)
#: Within `atol`, a result may be so many times noisier than eager, which may have been lucky.
_TIMES_EAGER_WITHIN_ATOL = 1000
#: Fewer elements than these say little about eager's noise.
_FEW = 8
_SINGLE_EPS = torch.finfo(torch.float32).eps
#: How much finer float64 is than float32.
_FINER = 2.0**-29
#: From this size on, a value that fills much of a tensor is a mask.
_MASK = 1000
#: An element that is known to be no noise must not be off by this share.
_PLAINLY_WRONG = 0.04
#: A reference that eager usually misses by more has taken another branch.
_PLAINLY_OFF = 0.1
#: A tensor's usual size is taken from so many of its elements.
_SAMPLE = 1 << 16


class Reference(NamedTuple):
    """What eager gives in another precision: in float64, or in float32 for a call in float64."""

    values: torch.Tensor
    is_narrower: bool = False
    #: Both sides ran under a cell's autocast, and the reference did not.
    lacks_autocast: bool = False


@dataclass(frozen=True)
class Rounding:
    """Decides which elements of a compiled tensor differ from eager's by more than rounding."""

    got: torch.Tensor
    want: torch.Tensor
    dtype: torch.dtype
    limits: Limits

    def wrong(self, reference: Callable[[], Reference | None]) -> torch.Tensor:
        """Mark the elements that rounding does not explain. Call `reference` only if needed."""
        rtol, info = self.limits.rtol, torch.finfo(self.dtype)
        # float16 often comes down to its subnormal numbers. The others may flush theirs to zero.
        smallest = 2 * info.tiny * info.eps if self.dtype == torch.float16 else info.tiny
        unequal = ~torch.isclose(self.got, self.want, rtol, smallest, equal_nan=True)
        if not unequal.any():
            return unequal
        usual = usual_size(self.want)
        gap, size = (self.got - self.want).abs(), self.want.abs()
        wrong = unequal & ~torch.isclose(self.got, self.want, rtol, self.atol(usual))
        # Elements far smaller than the usual are either noise or badly wrong.
        least = 2 * min(info.eps, _SINGLE_EPS) * usual
        doubtful = unequal & (size > 0) & (gap > _PLAINLY_WRONG * size) & (gap > least)
        if not (wrong | doubtful).any():
            return wrong
        other = reference()
        if other is None or torch.equal(other.values, self.want):
            return wrong & ~(gap <= self._without_reference(other, usual))
        errors = (self.want - other.values).abs().nan_to_num(0.0, 0.0)
        if other.is_narrower:
            wrong &= ~self._is_noise(self.want, errors * _FINER, usual)
        elif other.lacks_autocast and self._is_as_accurate(other.values, errors, usual):
            return wrong & ~gap.isfinite()
        else:
            wrong &= ~self._is_noise(other.values, errors, usual)
        return wrong | (doubtful & self._is_no_noise(errors, usual))

    def atol(self, usual: float) -> float:
        """Return what every element is allowed beside its `rtol`."""
        return self.limits.atol * min(1.0, 3 * usual)

    def _is_as_accurate(self, truth: torch.Tensor, errors: torch.Tensor, usual: float) -> bool:
        """Return whether the tensor as a whole is as accurate as eager's.

        A sum of terms in half precision is far noisier than its own last digit.
        """
        size = self.want.abs().nan_to_num(0.0, 0.0).clamp(min=usual)
        theirs, mine = errors / size, (self.got - truth).abs().nan_to_num(0.0, 0.0) / size
        usual_error, usual_miss = (each.square().mean().sqrt() for each in (theirs, mine))
        is_alike = usual_miss <= 1.5 * usual_error and mine.max() <= 3 * theirs.max()
        return bool(is_alike and usual_error <= _PLAINLY_OFF)

    def _is_noise(self, truth: torch.Tensor, errors: torch.Tensor, usual: float) -> torch.Tensor:
        """Mark the elements that miss the truth much as eager's do, or less."""
        limits = self.limits
        size = self.want.abs().nan_to_num(0.0, 0.0).clamp(min=usual)
        noise = torch.maximum(errors, _among_peers(errors / size, size) * size)
        noise = torch.maximum(noise, torch.finfo(self.dtype).eps / 2 * size)
        miss, gap = (self.got - truth).abs(), (self.got - self.want).abs()
        is_true = torch.isclose(self.got, truth, limits.rtol, self.atol(usual))
        is_zero = _among_peers(truth.abs(), size) <= 0.01 * size
        # The cap keeps a reference that has taken another branch from excusing anything.
        cap = limits.cap
        if self.dtype in _HALF or _has_been_through_half(errors / size):
            # A compiler leaves out roundings to half precision, and may come far nearer the truth.
            cap, gap = LIMITS[torch.bfloat16].cap, torch.minimum(gap, miss)
        is_capped = (gap <= cap * size) | is_zero
        # bfloat16 has too few digits to leave room for that.
        more = 1 if self.dtype == torch.bfloat16 else max(1, _FEW / size.numel())
        found = is_capped & (is_true | (miss <= more * limits.times_eager * noise))
        if self.dtype in _HALF:
            return found | (is_zero & (gap <= limits.atol))
        return found | (gap <= (_TIMES_EAGER_WITHIN_ATOL * noise).clamp(max=limits.atol))

    def _is_no_noise(self, errors: torch.Tensor, usual: float) -> torch.Tensor:
        """Mark the elements that the reference confirms to their own size, however small."""
        size = self.want.abs().nan_to_num(0.0, 0.0)
        if self.dtype not in _HALF:
            return (errors > 0) & (errors <= 8 * _SINGLE_EPS * size)
        # With so few digits, eager is often right by luck. So it takes a group, such as scores
        # beside coordinates: far more small elements than lie near zero by chance.
        sizes = _sample(self.want).sort().values
        counts = torch.arange(1, len(sizes) + 1, device="cpu")
        crowded = sizes[(counts >= 4) & (8 * sizes * len(sizes) < usual * counts)]
        group = (size > 0) & (size <= (crowded.max() if crowded.numel() else 0))
        found = torch.zeros_like(group)
        if group.any():
            shares = _among_peers(errors[group] / size[group], size[group])
            gap = (self.got - self.want).abs()[group]
            noise = torch.maximum(shares * size[group], errors[group])
            found[group] = (shares <= 2 * self.limits.rtol) & (gap > 8 * noise)
        return found

    def _without_reference(self, reference: Reference | None, usual: float) -> float:
        """Return the gap that is allowed where there is no reference.

        That is the last digits of the usual size, or what a cancelled sum leaves, within `atol`.
        """
        limits = self.limits
        if self.dtype in _HALF:
            return min(limits.atol, limits.rtol * usual)
        sizes = _sample(torch.view_as_real(self.want) if self.want.is_complex() else self.want)
        mantissas, exponents = torch.frexp(sizes)
        bits = (mantissas * 2.0**53).long()
        last_bits = torch.ldexp((bits & -bits).double(), exponents - 53)
        # Such a sum has only a few bits, far above the last one that its size would have.
        noise = 64 * float(last_bits.min()) if sizes.numel() else 0.0
        floor = 1e-13 if self.dtype in _DOUBLE and reference is None else 0.0
        return min(limits.atol, max(limits.cap * usual, noise, floor))


def usual_size(tensor: torch.Tensor) -> float:
    """Return about the spread of a tensor's values, ignoring a mask or a few huge elements."""
    sizes = _sample(tensor)
    if not sizes.numel():
        return 1.0
    while (median := _quantile(sizes, 0.5)) >= _MASK:
        alike = int(((sizes - median).abs() <= 0.1 * median).sum())
        smaller = sizes[sizes < 0.9 * median]
        if alike <= max(1, 0.2 * len(sizes)) or not smaller.numel():
            break
        sizes = smaller
    # For normal numbers, the first two are both their standard deviation.
    return min(3 * _quantile(sizes, 0.25), 1.5 * _quantile(sizes, 0.5), _quantile(sizes, 0.9))


def _has_been_through_half(shares: torch.Tensor) -> bool:
    """Return whether eager's errors are those of half precision, as under autocast.

    Larger ones come from a reference that has taken another branch.
    """
    shares = _sample(shares)
    return bool(shares.numel()) and 5e-5 < _quantile(shares, 0.5) < 2e-2


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Return the sizes of some of a tensor's elements that are finite and not zero."""
    sizes = tensor.abs().flatten()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    if len(sizes) <= _SAMPLE:
        return sizes
    generator = torch.Generator().manual_seed(0)
    return sizes[torch.randint(len(sizes), (_SAMPLE,), generator=generator, device="cpu")]


def _among_peers(values: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """Return for each element a high value among those of about its size, never the highest."""
    classes = ((sizes.log2() - sizes.min().log2()) / 2).floor()
    found = torch.zeros_like(values)
    for each in classes.unique():
        found[classes == each] = _quantile(values[(classes - each).abs() <= 1], 0.99)
    return found


def _quantile(values: torch.Tensor, share: float) -> float:
    """Return a quantile, rounded down to an element. `torch.quantile` refuses large tensors."""
    return float(values.kthvalue(int(share * (len(values) - 1)) + 1).values)
