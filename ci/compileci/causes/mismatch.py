"""Word the cause of a wrong result: which checks failed, and how badly."""

from __future__ import annotations

import math
import re

from compileci.protocol.differences import DifferingCall, MismatchRecord, MismatchSize
from compileci.protocol.identity import GROSS_SHARE

_NUMBER = r"(inf|nan|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
#: What torch.testing and numpy.testing say.
_NOT_CLOSE = re.compile(
    r"(?:Tensor-likes|Scalars|Arrays) are not (?:close|equal|almost equal)|Not equal to tolerance"
)
_GREATEST = re.compile(
    rf"(?:Greatest absolute|Max absolute|Absolute) difference(?: among violations)?: {_NUMBER}"
)
_MISMATCHED = re.compile(r"Mismatched elements: (\d+) / (\d+)")
_OPERAND = r"(?:tensor\(|np\.float\d+\()?(-?\d+\.?\d*(?:e[-+]?\d+)?)(?:[,)][^<>\n]*(?:<\w+>\))?)?"
_BOUND = re.compile(rf"^assert {_OPERAND} ([<>]=?) {_OPERAND}$", re.MULTILINE)
#: How far values are off, from least to most. Known failures quote these words.
_GRADES = ("by one level", "in the last digits", "slightly", "grossly")
#: The shares of the value range up to which the second and the third grade reach.
_LAST_DIGITS, _SLIGHTLY = 1e-3, GROSS_SHARE


def describe_record(record: MismatchRecord) -> str:
    """Return the cause of a `Mismatch` of the harness: each failed check, at its worst."""
    grades: dict[str, list[int]] = {}
    for difference in record.differences:
        found = grades.setdefault(difference.check, [])
        if difference.size:
            found.append(grade(difference.size))
    checks = (
        f"{check} off {_GRADES[max(found)]}" if found else check
        for check, found in sorted(grades.items())
    )
    subject = record.subject.partition("\n")[0]
    return f"mismatch in {subject}: {', '.join(checks)}"


def without_grades(cause: str) -> str:
    """Return a cause without the words for how far values are off."""
    return re.sub(f" off (?:{'|'.join(_GRADES)})", "", cause)


def rank(call: DifferingCall) -> int:
    """Return the grade of a call's worst difference."""
    return max((grade(found.size) for found in call.differences if found.size), default=0)


def describe_assert_close(text: str) -> str | None:
    """Return the cause of a failed `assert_close` or `assert_allclose`, or else None."""
    if not _NOT_CLOSE.search(text):
        return None
    size = size_in(text)
    return f"mismatch: values off {_GRADES[grade(size)]}" if size else "mismatch: values"


def size_in(text: str) -> MismatchSize | None:
    """Return the difference in a message of `assert_close` or `assert_allclose`, or None.

    Such a message names no range, so this takes 255 for integers, and otherwise 1.
    """
    if not (_NOT_CLOSE.search(text) and (found := _GREATEST.search(text))):
        return None
    gap, integers, counts = float(found[1]), found[1].isdecimal(), _MISMATCHED.search(text)
    return MismatchSize(
        gap=gap if math.isfinite(gap) else None,
        span=255 if integers else 1,
        integers=integers,
        wrong=int(counts[1]) if counts else 1,
        elements=int(counts[2]) if counts else 1,
    )


def item_in(text: str) -> str:
    """Return the part of a container that `assert_close` has found wrong."""
    return "".join(re.findall(r"The failure occurred for item (.*)", text)[:1])


def bound_in(text: str) -> tuple[str, float] | None:
    """Return the condition of an `assert error < 1e-5` and by how much it is missed, or None."""
    if not (found := _BOUND.search(text)):
        return None
    return f"{found[2]} {found[3]}", abs(float(found[1]) - float(found[3]))


def is_comparison(text: str) -> bool:
    """Return whether an assertion compares tensors, so that a retry must not excuse it."""
    signs = r"\b(?:allclose|array_equal|torch\.equal|method equal of)\b|values for attribute '\w+'"
    return bool(re.search(signs, text))


def is_rounding(size: MismatchSize) -> bool:
    """Return whether a difference is so small that any reordering of operations changes it."""
    return grade(size) <= _GRADES.index("in the last digits")


def grade(size: MismatchSize) -> int:
    """Return how far values are off, as an index into `_GRADES`."""
    if size.is_one_level:
        return 0
    if size.distance <= _LAST_DIGITS * size.span:
        return 1
    return 2 if size.distance <= _SLIGHTLY * size.span else 3
