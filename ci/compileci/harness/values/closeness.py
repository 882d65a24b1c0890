"""Compare two tensors or two numbers, within a tolerance or else within rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch

from compileci.harness.spec import Tolerance
from compileci.harness.values import rounding
from compileci.harness.values.rounding import LIMITS, PYTHON_FLOAT, Limits, Reference, Rounding
from compileci.protocol.differences import Difference, MismatchSize

EXACT = Tolerance(reason="integers and booleans have no rounding")
#: An element that is so many times the usual size is no part of its tensor's range.
_HUGE = 100
#: Comparing takes many times a tensor's memory, so a larger one is first tried in pieces.
_PIECE = 1 << 20
#: How many of the worst elements a message shows.
_SHOWN_ELEMENTS = 3

#: Gives eager's value in another precision, or None. It is called only for values that may be
#: wrong, to tell rounding from a fault.
_Reference = Callable[[], Reference | None]


def of_tensors(
    got: torch.Tensor,
    want: torch.Tensor,
    tolerance: Tolerance | None = None,
    reference: _Reference = lambda: None,
) -> list[Difference]:
    """Return how two dense tensors differ in their dtype, shape and values."""
    found = []
    if got.dtype != want.dtype:
        found.append(Difference("dtype", str(got.dtype), str(want.dtype)))
    if got.shape != want.shape:
        return [*found, Difference("shape", str(list(got.shape)), str(list(want.shape)))]
    allowed = tolerance or LIMITS.get(want.dtype)
    if got.numel() > _PIECE and _agree_in_pieces(got, want, allowed):
        return found
    return [*found, *_value_differences(got, want, allowed, reference)]


def of_numbers(
    got: complex, want: complex, tolerance: Tolerance | None, reference: _Reference
) -> list[Difference]:
    """Return how two of Python's floats, or two of its complex numbers, differ."""
    if tolerance:
        return of_tensors(as_double(got), as_double(want), tolerance)
    return _number_differences(as_double(got), as_double(want), reference)


def as_double(value: torch.Tensor | complex) -> torch.Tensor:
    """Return a number or a dense tensor as a plain tensor on the CPU, in double precision."""
    if isinstance(value, torch.Tensor):
        return _wide(value)
    dtype = torch.float64 if isinstance(value, float) else torch.complex128
    return torch.tensor(value, dtype=dtype, device="cpu")


def _agree_in_pieces(
    got: torch.Tensor, want: torch.Tensor, allowed: Tolerance | Limits | None
) -> bool:
    """Return whether each piece agrees so plainly that it asks for no reference."""
    asked: list[bool] = []
    pieces = zip(got.flatten().split(_PIECE), want.flatten().split(_PIECE), strict=True)
    return not any(
        list(_value_differences(a, b, allowed, lambda: asked.append(True))) or asked
        for a, b in pieces
    )


def _number_differences(
    got: torch.Tensor, want: torch.Tensor, reference: _Reference
) -> list[Difference]:
    """Compare Python floats as doubles, unless they show that they were read from a narrower
    tensor.
    """
    found = list(_value_differences(got, want, PYTHON_FLOAT, reference))
    if not found:
        return []
    single = torch.complex64 if want.is_complex() else torch.float32
    fits = all(torch.equal(each.to(single).to(each.dtype), each) for each in (got, want))
    are_whole = all(each.real.frac() == 0 for each in (got, want))
    other = reference()
    is_rounded = other and not other.is_narrower and not torch.equal(other.values, want)
    if is_rounded or (fits and not (other and are_whole)):
        return list(_value_differences(got, want, LIMITS[single], reference, single))
    return found


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    plain = tensor.detach().cpu().as_subclass(torch.Tensor).resolve_conj()
    return plain.to(torch.complex128 if plain.is_complex() else torch.float64)


def _value_differences(
    got: torch.Tensor,
    want: torch.Tensor,
    allowed: Tolerance | Limits | None,
    reference: _Reference,
    computed_in: torch.dtype | None = None,
) -> Iterator[Difference]:
    got, want = (tensor.detach().cpu().as_subclass(torch.Tensor) for tensor in (got, want))
    wide_got, wide_want = _wide(got), _wide(want)
    if wide_got.dtype != wide_want.dtype:
        wide_got, wide_want = wide_got.to(torch.complex128), wide_want.to(torch.complex128)
    integers = not any(t.is_floating_point() or t.is_complex() for t in (got, want))
    dtype = computed_in or want.dtype
    pair = Rounding(wide_got, wide_want, dtype, allowed) if isinstance(allowed, Limits) else None
    atol, rtol = (allowed or EXACT).atol, (allowed or EXACT).rtol
    if pair:
        wrong = pair.wrong(lambda: _if_it_fits(reference(), wide_want))
    elif integers and not (atol or rtol):
        wrong = got.to(torch.int64) != want.to(torch.int64)  # float64 cannot hold every int64
    else:
        wrong = ~torch.isclose(wide_got, wide_want, rtol=rtol, atol=atol, equal_nan=True)
    if not wrong.any():
        return
    usual = rounding.usual_size(wide_want)
    if pair:
        atol = _to_six_digits(pair.atol(usual))
    gaps = (wide_got - wide_want).abs().nan_to_num(math.inf, math.inf)
    spans = _spans(wide_want, usual)
    shares = torch.where(wrong, gaps / spans, -1)
    worst = _to_index(shares.argmax(), shares)
    ranked = shares.flatten().topk(min(_SHOWN_ELEMENTS, int(wrong.sum()))).indices
    others = [index for each in ranked if (index := _to_index(each, shares)) != worst]
    exact = abs(int(got[worst]) - int(want[worst])) if integers else gaps[worst]
    gap = _to_six_digits(float(exact))
    places = wrong.flatten().nonzero()
    size = MismatchSize(
        gap=gap if math.isfinite(gap) else None,
        span=255.0 if want.dtype == torch.uint8 else _to_six_digits(float(spans[worst])),
        integers=integers,
        wrong=int(wrong.sum()),
        elements=wrong.numel(),
        index=worst,
        atol=atol,
        rtol=rtol,
        extent=(int(places[0]), int(places[-1])),
        finite_gap=0.0 if math.isfinite(gap) else float(gaps[wrong].nan_to_num(posinf=0.0).max()),
        more=tuple((at, _shown(got[at]), _shown(want[at])) for at in others[: _SHOWN_ELEMENTS - 1]),
    )
    yield Difference("values", _shown(got[worst]), _shown(want[worst]), size=size)


def _to_index(position: torch.Tensor, tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(int(each) for each in torch.unravel_index(position, tensor.shape))


def _shown(element: torch.Tensor) -> str:
    """Show an element with all the digits that its type has, and no more."""
    is_narrow = element.is_floating_point() and element.dtype != torch.float64
    return repr(float(f"{element.item():.9g}") if is_narrow else element.item())


def _if_it_fits(reference: Reference | None, want: torch.Tensor) -> Reference | None:
    fits = reference and (reference.values.shape, reference.values.dtype) == (
        want.shape,
        want.dtype,
    )
    return reference if fits else None


def _spans(want: torch.Tensor, usual: float) -> torch.Tensor:
    """Return what each gap is measured against: the largest ordinary element, or its own."""
    sizes = want.abs().nan_to_num(0.0, 0.0)
    largest = float(torch.where(sizes <= _HUGE * usual, sizes, 0).max())
    return sizes.clamp(min=largest or 1.0)


def _to_six_digits(number: float) -> float:
    """Round as a message does, so that a report without records gets the same cause."""
    return float(f"{number:.6g}")
