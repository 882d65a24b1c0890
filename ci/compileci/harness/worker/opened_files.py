"""In a run on the base, notice each file of the change that the tests open."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from compileci.protocol import events


def watch(tree: str, report: Callable[[events.Event], None]) -> None:
    """Report each file in `tree` that this process opens from now on, once.

    That holds for imports and data alike, through whatever link or path.
    """
    reported: set[str] = set()
    realpath, decode = os.path.realpath, os.fsdecode  # a test may replace them

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        try:
            path = realpath(decode(arguments[0]))
        except (OSError, ValueError, TypeError):  # the test's own `open` is about to say why
            return
        if path.startswith(f"{tree}/") and path not in reported:
            reported.add(path)
            report(events.Opened(path=path))

    sys.addaudithook(on_event)
