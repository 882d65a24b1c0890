"""Note on an error where it has come from, for its record in the report."""

from __future__ import annotations

from typing import TypedDict

from compileci.protocol.differences import CallKind

_KEY = "_compileci_origin"


class Origin(TypedDict, total=False):
    """Where an error has come from, as more keys for the `crash` of a test's stage."""

    #: The subject whose compiled call raised it.
    subject: str
    #: The kind of that call, and its arguments in brief.
    kind: CallKind
    arguments: list[str]
    #: The label of the runner that made that call, if its config has several.
    runner: str
    #: A digest of all that a compiler may tell apart in it.
    signature: str
    #: The test fails at the same line, with the same type of error, when nothing is compiled.
    eager: bool
    #: Where in the test it arose, unless it is a subject's.
    statement: str
    #: The source of the `assert` that raised it, if the message is pytest's printout of values.
    assertion: str
    #: Each item that differs in a test's own comparison, and how.
    comparisons: list[tuple[str, str]]
    #: The functions of the file in which it arose.
    functions: list[str]
    #: The lines outside torch and pytest that it has passed through, the outermost first.
    frames: list[str]
    #: The lines of the test and its helpers that have made the subject's call, in that order too.
    callers: list[str]


def note(error: BaseException, origin: Origin) -> None:
    """Attach an origin to an error, even to a frozen one."""
    vars(error)[_KEY] = origin


def origin_of(error: BaseException | None) -> Origin:
    """Return an error's origin, which is empty if none was noted."""
    found: Origin = vars(error).get(_KEY, {}) if error is not None else {}
    return found


def inherit(hidden: BaseException, error: BaseException) -> None:
    """Give an error that lies behind another the same origin, unless it has its own."""
    note(hidden, origin_of(hidden) or origin_of(error))
