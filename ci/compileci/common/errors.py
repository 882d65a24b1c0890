"""Define the expected failures and their exit codes. Only the command line exits on them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from enum import IntEnum

from compileci.protocol import masking


class Exit(IntEnum):
    """The exit codes of every command."""

    OK = 0
    BLOCKED = 1
    USAGE = 2
    INCOMPLETE = 3


class CompileCIError(Exception):
    """A failure that the user can act on. The message says how."""

    exit_code = Exit.INCOMPLETE


class UsageError(CompileCIError):
    """The arguments or the configuration are wrong."""

    exit_code = Exit.USAGE


class SetupError(CompileCIError):
    """Something that the tests need could not be had. `log` is the output that shows why."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(masking.mask(message))
        self.log = masking.mask(log)


class IndexUnreachableError(SetupError):
    """PyTorch's wheel index did not answer, as opposed to lacking a build."""


class UnreadableError(CompileCIError):
    """A report or history file is damaged, foreign, too large or too new."""


def suggest_spelling(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest valid spelling, or the choices if none is close."""
    valid = list(choices)
    if close := difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0.5):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(valid[:12])}{', ...' if len(valid) > 12 else ''}."
