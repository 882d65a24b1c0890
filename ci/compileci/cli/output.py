"""Write a command's results to stdout."""

from __future__ import annotations

import errno
import sys
from collections.abc import Iterable

from compileci.common import console, files


def emit(text: str) -> None:
    """Write a result to stdout, in UTF-8 whatever the locale."""
    with files.naming_errors("stdout"):
        if sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        sys.stdout.flush()
        # Not through its buffer: Python would try the failed write again on exit, and say so.
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            stdout.write(text.encode())


def emit_lines(lines: Iterable[str]) -> None:
    """Write lines that may hold a test's own text, made safe for a terminal and for Actions."""
    emit(console.inert("".join(f"{line}\n" for line in lines)))
