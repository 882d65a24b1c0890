"""Past runs: a folder of immutable, compressed files, one for each run and cell."""

from __future__ import annotations

import gzip
import json
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from compileci.common import console, files
from compileci.common.errors import UnreadableError
from compileci.results import folding, reading
from compileci.results.folding import CellRun

FORMAT = 1
KEEP_RUNS = 60
MAX_BYTES = 200 << 20
#: The most that one file may unpack to.
MAX_UNPACKED = 256 << 20
TRUNK_EVENTS = ("push", "schedule")

_CELL_NAME = re.compile(r"\w[\w.-]*")


def why_not_trunk(cell: CellRun) -> str | None:
    """Why a cell's results must not become evidence, if there is a reason."""
    header = cell.header
    if header is None or header.build is None or not _CELL_NAME.fullmatch(cell.name):
        return "it has no report of compileci with a build"
    reasons = {
        "it is a fallback": header.fallback,
        f"it is a {header.event} run": header.event not in (None, *TRUNK_EVENTS),
        "it was judged against a base, so it is a change": header.base and not header.event,
        "it ran with uncommitted changes": header.changes,
        "it names no commit": not header.commit,
        "no test has a result": all(r.status == "not_run" for r in cell.results.values()),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class History:
    """Writers never touch the same file, so two of them cannot conflict."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def cells(self) -> list[str]:
        """The cells that have a record."""
        return sorted({path.parent.name for path in self.folder.glob("*/*.json.gz")})

    def runs(self, cell: str) -> Iterator[CellRun]:
        """A cell's records, newest first. One that cannot be read is named and is no evidence."""
        for path in self._files(cell):
            try:
                yield _read(path, cell)
            except UnreadableError as error:
                console.say(f"warning: ignoring {path}: {error}")

    def recent(self, cells: Iterable[str], runs: int = 30) -> Iterator[CellRun]:
        """The newest records of several cells."""
        return (run for cell in cells for run in islice(self.runs(cell), runs))

    def record(self, cell: CellRun, root: Path) -> bool:
        """Store a cell whose reports lie below `root`. False if it is there already."""
        started = max(header.started for header in cell.headers)
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(started)) + f"{started % 1:.3f}"[1:]
        identity = files.digest([(h.plan, h.started, h.state) for h in cell.headers])
        path = self.folder / cell.name / f"{stamp}-{identity}.json.gz"
        if path.exists():
            return False
        reports = [_slim(reading.load(root / report.name)) for report in cell.reports]
        content = json.dumps({"format": FORMAT, "reports": reports}).encode()
        files.replace(path, gzip.compress(content, mtime=0))
        return True

    def prune(self, keep: int = KEEP_RUNS, max_bytes: int = MAX_BYTES) -> int:
        """Keep each cell's newest runs, dropping the deepest first while over the size limit."""
        ranked = sorted(
            (depth, path) for cell in self.cells() for depth, path in enumerate(self._files(cell))
        )
        total = dropped = 0
        for depth, path in ranked:
            total += path.stat().st_size
            if depth >= keep or (depth > 0 and total > max_bytes):
                path.unlink(missing_ok=True)
                dropped += 1
        return dropped

    def _files(self, cell: str) -> list[Path]:
        if not _CELL_NAME.fullmatch(cell):
            return []
        return sorted((self.folder / cell).glob("*.json.gz"), reverse=True)


def _read(path: Path, cell: str) -> CellRun:
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_UNPACKED + 1)
        if len(content) > MAX_UNPACKED:
            raise UnreadableError(f"it unpacks to more than {MAX_UNPACKED >> 20} MiB")
        record = reading.decode(content)
        if record["format"] > FORMAT:
            raise UnreadableError(f"it has format {record['format']}; upgrade compileci to read it")
        return folding.fold(reading.parse(path.name, r) for r in record["reports"]).cells[cell]
    except (OSError, EOFError, zlib.error, *reading.MALFORMED) as error:
        raise UnreadableError(f"it is damaged ({type(error).__name__}: {error})") from None


def _slim(document: dict[str, Any]) -> dict[str, Any]:
    """Drop captured output. Errors stay raw, so that better rules for causes reach old runs."""
    retries = [entry for found in document["compileci"]["attempts"].values() for entry in found]
    for entry in [*document["tests"], *retries]:
        for stage in filter(None, map(entry.get, ("setup", "call", "teardown"))):
            stage["duration"] = round(stage.get("duration", 0), 3)
            stage.pop("stdout", None)
            stage.pop("stderr", None)
    return document
