"""Put a mismatch into words, for people only.

`render` uses these words in the comment, the terminal and the page. The module is in `protocol`
because a `Mismatch` needs them too under plain pytest, where there is no controller.
"""

from __future__ import annotations

from collections.abc import Iterable

from compileci.protocol.differences import Difference, MismatchRecord

_DEFAULT_WORDING = "got {got}, eager has {expected}"
_WORDING_BY_CHECK = {
    "extra alias": "{result} shares memory with input {got}, and eager's does not",
    "lost alias": "{result} is a copy, and eager's shares memory with input {expected}",
    "extra result alias": "{result} shares memory with result{got}, and eager's does not",
    "lost result alias": "{result} is a copy, and eager's shares memory with result{expected}",
    "declaration": "{got}",
    "fake kernel": "{got}",
    "operators": "got {got}, not {expected}",
    "autodiff": "{expected} not in a differentiable graph",
    "predicted shape": "predicted {got}, eager has {expected}",
    "unpredicted shape": "predicted {got}, eager has {expected}",
}


def describe_mismatch(record: MismatchRecord, *, with_elements: bool = False) -> str:
    """Describe a mismatch: a heading, then each call with a line for each of its differences.

    `with_elements` adds a line for each of the next worst elements.
    """
    lines = [f"{record.subject} differs from eager"]
    for call in record.calls:
        runner = f", {call.runner}" if call.runner else ""
        lines.append(f"call {call.number}{runner}: {describe_call(record.subject, call.arguments)}")
        for difference in call.differences:
            lines.append(f"  {describe_difference(difference)}")
            more = difference.size.more if difference.size and with_elements else ()
            lines += [f"    at {list(at)} got {got}, eager has {want}" for at, got, want in more]
    return "\n".join(lines)


def describe_call(subject: str, arguments: Iterable[str]) -> str:
    """Describe a call, as in `blend(uint8[3, 17, 37], 0.7)`."""
    return f"{subject}({', '.join(arguments)})"


def describe_difference(difference: Difference) -> str:
    """Describe a difference in one line, which starts with its check in brackets."""
    wording = _WORDING_BY_CHECK.get(difference.check, _DEFAULT_WORDING)
    result = f"result {difference.path.strip('[]')}" if difference.path else "the result"
    detail = wording.format(got=difference.got, expected=difference.expected, result=result)
    if size := difference.size:
        unit = " levels" if size.integers else ""
        detail = (
            f"off by up to {size.distance:.6g}{unit} in a range of {size.span:.6g}: "
            f"{size.wrong} of {size.elements} elements; at {list(size.index)} {detail} "
            f"(allowed: atol {size.atol:g}, rtol {size.rtol:g})"
        )
    where = f", in {difference.path}" if difference.path and wording is _DEFAULT_WORDING else ""
    return f"[{difference.check}] {detail}{where}"
