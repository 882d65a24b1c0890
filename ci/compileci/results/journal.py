"""The file that workers append to as each test ends, so that no death loses a result."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def beside(report: Path) -> Path:
    """The journal of a report."""
    return report.with_suffix(".journal")


class Journal:
    """Reads a journal while it grows, and adds the results of tests that died."""

    def __init__(self, path: Path, position: int = 0) -> None:
        self.path = path
        self._position = position

    def read(self) -> Iterator[Event]:
        """The events since the last read."""
        with self.path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # still being written
                self._position += len(line)
                try:
                    yield json.loads(line)
                except ValueError:
                    continue  # blank, or its writer was killed; that test has no result

    def write(self, event: str, **fields: Any) -> None:
        """Append an event. The leading newline ends whatever a killed writer left."""
        with self.path.open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps({'event': event, **fields})}\n".encode())
