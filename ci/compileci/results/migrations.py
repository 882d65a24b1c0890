"""Bring what earlier releases have stored up to today's form, as it is read.

Nothing else in compileci asks which release has written a file.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import resources

#: How a cause ends if its error arose in the harness, or while dynamo was reading the harness.
IN_THE_HARNESS, TRACING_THE_HARNESS = " (in the harness)", " (tracing the harness)"

_CAUSE_AND_PLACE = re.compile(r"(.*)( \((?:in|tracing) [^()]*\))", re.DOTALL)


def migrate_causes(texts: Iterable[str]) -> list[str]:
    """Return stored causes, followed by today's wording of each that names an old harness.

    The stored text stays, because a library may have a file and a function of the same names.
    """
    stored = list(texts)
    reworded = dict.fromkeys(map(_reword_cause, stored))
    return [*stored, *(text for text in reworded if text not in stored)]


def _reword_cause(text: str) -> str:
    found = _CAUSE_AND_PLACE.fullmatch(text)
    return found[1] + old_harness_places().get(found[2], found[2]) if found else text


@functools.cache
def old_harness_places() -> dict[str, str]:
    """Return today's ending of a cause for each ending that named a part of an old harness."""
    listing = resources.files("compileci.results").joinpath("released_harness.txt")
    lines = [line for line in listing.read_text("utf-8").splitlines() if not line.startswith("#")]
    functions = {file: names for file, *names in map(str.split, lines)}
    # Of the harness, dynamo reads only the runners' wrappers. A plain report names no function.
    places = {f" (tracing {name})": TRACING_THE_HARNESS for name in functions["runners.py"]}
    for file, names in functions.items():
        places[f" (in {file})"] = IN_THE_HARNESS
        places |= {f" (in {file}:{name})": IN_THE_HARNESS for name in names}
    return places
