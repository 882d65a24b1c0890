"""Print progress and warnings on stderr. Results go to stdout, and never through here."""

from __future__ import annotations

import re
import sys
import textwrap
from contextlib import suppress

from compileci.protocol import masking

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WORKFLOW_COMMAND = re.compile(r"(?m)^(\s*:)(?=:)|(#)(?=#\[)")
#: The lines of `say_once`. Each command begins by clearing it.
already_said: set[str] = set()


def printable(text: str) -> str:
    """Drop colours, and spell out characters that would steer a terminal or cannot be encoded."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def inert(text: str) -> str:
    """Return text made printable, and with no line that GitHub Actions would take for a command."""
    return _WORKFLOW_COMMAND.sub(lambda found: f"{found[0]} ", printable(text))


def say(message: str) -> None:
    """Print a line of progress on stderr, with secrets masked."""
    with suppress(OSError):  # nobody is listening, which is no reason to stop the work
        print(inert(masking.mask(message)), file=sys.stderr, flush=True)


def say_once(message: str) -> None:
    """Print a line of progress, unless this command has printed it before."""
    if message not in already_said:
        already_said.add(message)
        say(message)


def shout(message: str) -> None:
    """Print a warning between two rules, so that it cannot be missed."""
    rule = "!" * 78
    say(f"{rule}\n{textwrap.fill(message, 78, break_on_hyphens=False)}\n{rule}")


def duration(seconds: float) -> str:
    """Format seconds as `42 s` or `3 min 05 s`."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def count(number: int, noun: str, plural: str = "") -> str:
    """Format a number with its noun, as in `1 test` or `1,200 tests`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
