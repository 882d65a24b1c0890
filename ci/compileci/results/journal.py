"""Read the file that workers append to as each test ends, so that no death loses a result."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from compileci.common import files
from compileci.protocol.events import EVENTS, Event


def journal_path(report: Path) -> Path:
    """Return the path of a report's journal."""
    return report.with_suffix(".journal")


class Journal:
    """Reads a journal while it grows, and adds the results of tests that died."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._position = 0

    def read(self) -> Iterator[Event]:
        """Yield the events since the last read, skipping those of unknown kinds."""
        with self.path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # still being written
                self._position += len(line)
                try:
                    fields = json.loads(line)
                except ValueError:
                    continue  # blank, or its writer was killed; that test has no result
                if fields["event"] in EVENTS:
                    yield _validator(fields["event"]).validate_python(fields)

    def write(self, event: Event) -> None:
        files.append(self.path, event.to_line())


@functools.cache
def _validator(name: str) -> TypeAdapter[Event]:
    return TypeAdapter(EVENTS[name])
