"""In a run on the base, notice each file of the change that the tests open."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from compileci.protocol import events


def watch(tree: str, tell: Callable[[events.Event], None]) -> None:
    """Through whatever link or path they come to it: by an import, or as data."""
    told: set[str] = set()
    realpath, decode = os.path.realpath, os.fsdecode  # a test may replace them

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        try:
            path = realpath(decode(arguments[0]))
        except (OSError, ValueError, TypeError):  # the test's own `open` is about to say why
            return
        if path.startswith(f"{tree}/") and path not in told:
            told.add(path)
            tell(events.Opened(path=path))

    sys.addaudithook(on_event)
