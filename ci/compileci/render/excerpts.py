"""Show a reader the lines that a cause was made from."""

from __future__ import annotations

import re

from compileci.causes import mismatch
from compileci.protocol import sentences
from compileci.protocol.differences import MismatchRecord

#: An explanation gives this link by itself.
_DYNAMOS_LINK = re.compile(r"\nFor more details[^\n]*\Z")


def excerpt(source: str | MismatchRecord) -> str:
    """Return an error's own text, or a mismatch in words.

    A mismatch's worst calls go first, so that they remain if the text is cut.
    """
    if isinstance(source, str):
        return _DYNAMOS_LINK.sub("", source)
    calls = sorted(source.calls, key=mismatch.rank, reverse=True)
    record = MismatchRecord(source.subject, tuple(calls))
    return sentences.describe_mismatch(record, with_elements=True)
