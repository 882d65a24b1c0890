"""Tell whether two failures are alike where there are no causes yet: in the test process.

A hunt and a reproducer change a call's inputs, and must know if it still fails in the same way.
These signatures excuse nothing. The controller's levels are in `causes.identity`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from compileci.protocol.differences import Difference

_VARYING = re.compile(r"(?<!\w)/[\w./-]+|0x[0-9a-f]+|[0-9]+")
_GREATEST_GAP = re.compile(r"Greatest absolute difference: (inf|\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
#: Values that are further apart than this share of their range are off grossly.
GROSS_SHARE = 0.05


def error_signature(error: BaseException) -> str:
    """Return an error's type, a space, and its first two lines without numbers and paths.

    For `assert_close`, the signature also says whether the values are off grossly.
    """
    message = str(error)
    # A fake-tensor error goes on to quote every argument, and those are what is being varied.
    opening = " ".join(message.splitlines()[:2]).partition("(*(")[0]
    grade = " grossly" if _is_gross(message) else ""
    return f"{type(error).__name__} {_VARYING.sub('', opening)}{grade}"


def mismatch_signature(differences: Iterable[Difference]) -> str:
    """Return the checks that a wrong result has failed, however far its values are off."""
    return ", ".join(sorted({difference.check for difference in differences}))


def _is_gross(message: str) -> bool:
    """Grade the gap in a message of `assert_close`, taking a range of 255 for integers, else 1."""
    if not (found := _GREATEST_GAP.search(message)):
        return False
    return float(found[1]) > GROSS_SHARE * (255 if found[1].isdecimal() else 1)
