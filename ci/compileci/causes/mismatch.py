"""The cause of a wrong result: which checks failed, and how badly."""

from __future__ import annotations

import re

from compileci.protocol.differences import DifferingCall, MismatchRecord, Size

_NUMBER = r"(inf|nan|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
#: What torch.testing and numpy.testing say.
_NOT_CLOSE = re.compile(
    r"(?:Tensor-likes|Scalars|Arrays) are not (?:close|equal|almost equal)|Not equal to tolerance"
)
_GREATEST = re.compile(
    rf"(?:Greatest absolute|Max absolute|Absolute) difference(?: among violations)?: {_NUMBER}"
)
#: From least to most. Known failures quote these words.
_GRADES = ("by one level", "in the last digits", "slightly", "grossly")
#: The shares of the value range up to which the second and the third reach.
_LAST_DIGITS, _SLIGHTLY = 1e-3, 0.05


def of_record(record: MismatchRecord) -> str:
    """For a `Mismatch` of the harness: each check that failed, at its worst."""
    grades: dict[str, list[int]] = {}
    for difference in record.differences:
        found = grades.setdefault(difference.check, [])
        if difference.size:
            found.append(_grade(difference.size))
    checks = (
        f"{check} off {_GRADES[max(found)]}" if found else check
        for check, found in sorted(grades.items())
    )
    subject = record.subject.partition("\n")[0]
    return f"mismatch in {subject}: {', '.join(checks)}"


def rank(call: DifferingCall) -> int:
    """Higher for a call whose values are further off, in the steps that a cause tells apart."""
    return max((_grade(found.size) for found in call.differences if found.size), default=0)


def of_assert_close(text: str) -> str | None:
    """For assert_close and assert_allclose. They name no range: take 255 for integers, else 1."""
    if not _NOT_CLOSE.search(text):
        return None
    found = _GREATEST.search(text)
    if not found:
        return "mismatch: values"
    integers = found[1].isdecimal()
    size = Size(gap=float(found[1]), span=255 if integers else 1, integers=integers)
    return f"mismatch: values off {_GRADES[_grade(size)]}"


def is_comparison(text: str) -> bool:
    """Whether another assertion compares tensors, so that a retry must not excuse it."""
    signs = r"\b(?:allclose|array_equal|torch\.equal|method equal of)\b|values for attribute '\w+'"
    return bool(re.search(signs, text))


def _grade(size: Size) -> int:
    """An index into `_GRADES`."""
    if size.is_one_level:
        return 0
    if size.distance <= _LAST_DIGITS * size.span:
        return 1
    return 2 if size.distance <= _SLIGHTLY * size.span else 3
