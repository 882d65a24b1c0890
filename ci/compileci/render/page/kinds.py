"""Tell the kinds of failure apart. signs.js has a sign and words for each."""

from __future__ import annotations

from collections.abc import Iterable

from compileci.causes.cause import GRAPH_BREAK, MORE_WORK, NO_LONGER_COMPARED, RECOMPILE, Cause

#: The gravest first.
KINDS = ("wrong", "crash", "error", "break", "recompile", "lost", "work", "eager")
_BY_PREFIX = {
    GRAPH_BREAK: "break",
    RECOMPILE: "recompile",
    NO_LONGER_COMPARED: "lost",
    MORE_WORK: "work",
}


def kind_of(causes: Iterable[Cause], *, fails_eagerly: bool) -> str:
    """Return the gravest kind among the causes, or "" if there is no cause."""
    kinds = ("eager" if fails_eagerly else _kind_of_one(cause) for cause in causes)
    return min(kinds, key=KINDS.index, default="")


def _kind_of_one(cause: Cause) -> str:
    if cause.error and cause.error.eager:
        return "eager"
    if cause.mismatch:
        return "wrong"
    if cause.death:
        return "crash"
    return next((kind for at, kind in _BY_PREFIX.items() if cause.text.startswith(at)), "error")
