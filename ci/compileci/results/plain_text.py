"""Recover from an error's text what the harness would have stored as a record.

A plain pytest-json-report file has only the text. No other module parses compileci's own words.
"""

from __future__ import annotations

import math
import re

from compileci.protocol.differences import Difference, DifferingCall, MismatchRecord, MismatchSize

_MISMATCH = re.compile(r"\s*(?:[A-Za-z_][\w<>]*\.)*Mismatch(?::\s*|\s*$)")
_NUMBER = r"(inf|nan|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_DIFFERENCE = re.compile(
    rf"^[ \t]*\[([a-z ]+)\] (?:off by up to {_NUMBER} (levels )?in a range of {_NUMBER})?",
    re.MULTILINE,
)


def mismatch_in(message: str) -> MismatchRecord | None:
    """Return the checks and sizes in the message of a `Mismatch`, or None for another error."""
    if not (found := _MISMATCH.match(message)):
        return None
    text = message[found.end() :].strip()
    differences = tuple(
        Difference(check, size=_size(gap, span, integers=bool(levels)) if gap else None)
        for check, gap, levels, span in dict.fromkeys(_DIFFERENCE.findall(text))
    )
    subject = text.partition(" differs from eager")[0].partition("\n")[0]
    return MismatchRecord(subject, (DifferingCall(differences=differences),))


def _size(gap: str, span: str, *, integers: bool) -> MismatchSize:
    finite = math.isfinite(float(gap))
    return MismatchSize(gap=float(gap) if finite else None, span=float(span), integers=integers)


def statement_in(longrepr: str) -> str:
    """Return the test's failing line, which pytest's long traceback marks with `>`."""
    earlier, found, rest = longrepr.partition("\n>")
    line = rest.partition("\n")[0].strip()
    twins = sum(each.strip() == line for each in earlier.splitlines())
    return f"{line} (number {twins + 1})" if found and twins else line
