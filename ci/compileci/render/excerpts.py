"""Show a reader the lines that a cause was made from."""

from __future__ import annotations

from compileci.causes import mismatch
from compileci.protocol import sentences
from compileci.protocol.differences import MismatchRecord


def excerpt(source: str | MismatchRecord) -> str:
    """Return an error's own text, or a mismatch in words.

    A mismatch's worst calls go first, so that they remain if the text is cut.
    """
    if isinstance(source, str) and source.startswith("generic_jump "):  # it is all that dynamo says
        return f"{source}\nA condition, as of an `if` or a `while`, depends on a tensor's value."
    if isinstance(source, str):
        return source
    calls = sorted(source.calls, key=mismatch.rank, reverse=True)
    return sentences.describe_mismatch(MismatchRecord(source.subject, tuple(calls)))
