"""The cause of a wrong result: which checks failed, and how badly."""

from __future__ import annotations

import re

_NUMBER = r"(inf|nan|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_CHECK = re.compile(
    rf"^\s*\[([a-z ]+)\] (?:off by up to {_NUMBER} (levels )?in a range of {_NUMBER})?",
    re.MULTILINE,
)
#: What torch.testing and numpy.testing say.
_NOT_CLOSE = re.compile(
    r"(?:Tensor-likes|Scalars|Arrays) are not (?:close|equal|almost equal)|Not equal to tolerance"
)
_GREATEST = re.compile(
    rf"(?:Greatest absolute|Max absolute|Absolute) difference(?: among violations)?: {_NUMBER}"
)
#: From least to most, each with the share of the value range up to which it reaches.
_SIZES = {"by one level": 0, "in the last digits": 1e-3, "slightly": 0.05, "grossly": float("inf")}


def ours(text: str) -> str:
    """For a `Mismatch` of the harness."""
    function = text.partition(" differs from eager")[0].partition("\n")[0]
    sizes: dict[str, list[str]] = {}
    for check, gap, levels, span in _CHECK.findall(text):
        found = sizes.setdefault(check, [])
        if gap:
            found.append(_size(float(gap), float(span), integers=bool(levels)))
    checks = (
        f"{check} off {max(found, key=list(_SIZES).index)}" if found else check
        for check, found in sorted(sizes.items())
    )
    return f"mismatch in {function}: {', '.join(checks)}"


def of_assert_close(text: str) -> str | None:
    """For assert_close and assert_allclose. They name no range: take 255 for integers, else 1."""
    if not _NOT_CLOSE.search(text):
        return None
    found = _GREATEST.search(text)
    if not found:
        return "mismatch: values"
    integers = found[1].isdecimal()
    return (
        f"mismatch: values off {_size(float(found[1]), 255 if integers else 1, integers=integers)}"
    )


def is_comparison(text: str) -> bool:
    """Whether another assertion compares tensors, so that a retry must not excuse it."""
    signs = r"\b(?:allclose|array_equal|torch\.equal|method equal of)\b|values for attribute '\w+'"
    return bool(re.search(signs, text))


def _size(gap: float, span: float, *, integers: bool) -> str:
    if integers and gap <= 1:
        return "by one level"
    return next((name for name, share in _SIZES.items() if gap <= share * span), "grossly")
