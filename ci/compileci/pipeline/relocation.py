"""Make a result of trunk's name this checkout and today's lines, as a fresh one would."""

from __future__ import annotations

import json
import re
from pathlib import Path

from compileci.affected.change import Change
from compileci.protocol.events import Entry
from compileci.results.history import Record


class Relocation:
    """Otherwise one graph break would count twice: at its old line, and at its new one."""

    def __init__(self, record: Record, change: Change, top: Path) -> None:
        self._commit = record.commit
        self._tops = {json.dumps(f"{h.checkout}/")[1:-1] for h in record.headers if h.checkout}
        self._top = json.dumps(f"{top}/")[1:-1]
        modules = {file for shard in record.dependencies for file in shard.files}
        edited = (file for file in change.files & modules if file.endswith(".py"))
        self._lines = {file: change.moved_lines(file) for file in edited if file[0] != "/"}

    def __call__(self, entry: Entry) -> Entry:
        """A copy, marked as carried over."""
        text = json.dumps(entry)
        for top in self._tops:
            text = text.replace(top, self._top)
        if self._lines:
            text = re.sub(r"([\w/.-]+\.py):(\d+)", self._moved, text)
        found: Entry = json.loads(text)
        metadata = found.setdefault("metadata", {})
        metadata.pop("compileci_after", None)
        metadata["compileci_carried"] = self._commit
        return found

    def _moved(self, place: re.Match[str]) -> str:
        """A path may begin at pytest's root, or lead through a link to the checkout."""
        path, line = f"/{place[1]}", int(place[2])
        in_a_package = "/" + path.rpartition("/borrowed/")[2]
        for file, lines in self._lines.items():
            if path.endswith(f"/{file}") or f"/{file}".endswith((path, in_a_package)):
                return f"{place[1]}:{lines.get(line, line)}"
        return place[0]
