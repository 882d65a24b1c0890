"""Report where each package came from, so that a run on the base can prove whose code ran."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from compileci.protocol import events


class ImportReporter:
    """Journals the file of each package once, leaving out the standard library."""

    def __init__(self, send: Callable[[events.Event], None]) -> None:
        self._send = send
        self._seen: set[str] = set()
        #: The number of modules and the newest one's name, which show cheaply that nothing is new.
        self._last_state = 0, ""

    def report_new(self) -> None:
        """Journal the packages that have been imported since the last call, if there are any."""
        state = len(sys.modules), next(reversed(sys.modules))
        if state == self._last_state:
            return
        self._last_state, origins = state, {}
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            parent = name.rpartition(".")[0]
            if name.partition(".")[0] in sys.stdlib_module_names or (parent and _file_of(parent)):
                continue
            if path := _file_of(name):
                origins[name] = os.path.realpath(path)
        if origins:
            self._send(events.Imported(origins=origins))


def _file_of(module: str) -> str | None:
    """Return the absolute path of a module's file, without running a lazy module's code."""
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return path if isinstance(path, str) and path.startswith("/") else None
