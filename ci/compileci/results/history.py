"""Store past runs as a folder of immutable, compressed files, one for each run and cell."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from compileci.common import files
from compileci.common.errors import UnreadableError
from compileci.results import reading, record_file
from compileci.results.backend_work import KEY, BackendWork
from compileci.results.cell_run import CellRun, RunFacts
from compileci.results.header import Header, Standing
from compileci.results.record_file import RecordedRun

KEEP_RUNS = 60
MAX_BYTES = 200 << 20
TRUNK_EVENTS = ("push", "schedule")

_POINTER = ".history"
_CELL_NAME = re.compile(r"\w[\w.-]*")
#: A record's file name: the run's start, a hash, and the header's `commit_order` if any.
_RECORD_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}-[0-9a-f]{16}(?:-(\d+)-(\d+))?\.json\.gz")

T = TypeVar("T")


def sort_by_commit(
    latest_first: list[T], commit_order: Callable[[T], tuple[int, int] | None]
) -> list[T]:
    """Return runs with the newest commit first. A run without an order keeps its place."""
    orders = list(map(commit_order, latest_first))
    known = [(order, run) for order, run in zip(orders, latest_first, strict=True) if order]
    by_commit = (run for _, run in sorted(known, key=lambda pair: pair[0], reverse=True))
    return [next(by_commit) if o else run for o, run in zip(orders, latest_first, strict=True)]


def newest_runs_first(runs: Iterable[RunFacts]) -> list[RunFacts]:
    """Return runs with the newest commit first, and for one commit the latest run first."""
    latest_first = sorted(runs, key=lambda r: r.header.started if r.header else 0, reverse=True)
    return sort_by_commit(latest_first, lambda run: run.header.commit_order if run.header else None)


def why_header_is_not_trunk(header: Header, *, has_base: bool) -> str | None:
    """Return why a run cannot count as trunk's, as far as its header shows, or None."""
    reasons = {
        "it is a fallback": header.fallback,
        f"it is a {header.event} run": header.event not in (None, *TRUNK_EVENTS),
        "it was judged against a base, so it is a change": has_base and not header.event,
        "it ran with uncommitted changes": header.changes,
        "it names no commit": not header.commit,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def why_not_trunk(cell: CellRun) -> str | None:
    """Return why a cell's results must not become evidence, or None if they may."""
    header = cell.header
    if header is None or header.build is None or not _CELL_NAME.fullmatch(cell.name):
        return "it has no report of compileci with a build"
    if cell.carried:
        return "it has carried results over; run it without --affected"
    if reason := why_header_is_not_trunk(header, has_base=header.base is not None):
        return reason
    has_none = all(result.status == "not_run" for result in cell.results.values())
    return "no test has a result" if has_none else None


class History:
    """A folder of recorded runs. Writers never touch the same file, so they cannot conflict."""

    def __init__(self, folder: Path, *, by_commit: bool = True) -> None:
        """Open a folder. Without `by_commit`, the newest run is the last to have begun."""
        self.folder = folder
        self._by_commit = by_commit

    def cells(self) -> list[str]:
        """Return the names of the cells that have a record."""
        paths = self.folder.glob("*/*.json.gz")
        return sorted({path.parent.name for path in paths if _RECORD_NAME.fullmatch(path.name)})

    def runs(self, cell: str) -> Iterator[RecordedRun]:
        """Yield a cell's records, newest first. Warn of an unreadable one, and skip it."""
        for path in self._record_paths(cell):
            try:
                yield RecordedRun(path, cell)
            except UnreadableError as error:
                record_file.warn(path, error)

    def backend_work(self, header: Header, build: str) -> Iterator[list[BackendWork]]:
        """Yield, newest first, the records that each run's shards have made on a build."""
        for run in self.runs(header.cell):
            same_torch = run.build and header.build and run.build.torch == header.build.torch
            if same_torch and any(map(header.has_same_processor, run.headers)):
                with suppress(UnreadableError, *reading.MALFORMED):
                    stored = (report.get(KEY, {}) for report in record_file.read_reports(run.path))
                    if own := [
                        BackendWork(**each) for each in stored if each.get("build") == build
                    ]:
                        yield own

    def last(self, cell: str, arguments: list[str]) -> CellRun | None:
        """Return the newest run with these pytest arguments, unless a damaged one is newer."""
        with suppress(UnreadableError):
            runs = (RecordedRun(path, cell) for path in self._record_paths(cell))
            return next((run.load() for run in runs if run.ran_with_arguments(arguments)), None)
        return None

    def recent(self, cells: Iterable[str], runs: int = 30) -> Iterator[RecordedRun]:
        """Yield the newest records of several cells."""
        return (run for cell in cells for run in islice(self.runs(cell), runs))

    def record(self, cell: CellRun, root: Path, standing: Standing | None = None) -> bool:
        """Store a cell whose reports lie below `root`. Return False if it is there, intact.

        Raise UnreadableError if it is too large to be read again.
        """
        started = max(header.started for header in cell.headers)
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(started)) + f"{started % 1:.3f}"[1:]
        identity = files.digest([(h.plan, h.started, h.state) for h in cell.headers])
        order = (cell.header and cell.header.commit_order) or ()
        path = self.folder / cell.name / f"{'-'.join([stamp, identity, *map(str, order)])}.json.gz"
        if record_file.is_intact(path):
            return False
        reports = (_strip_for_history(reading.load(root / report.name)) for report in cell.reports)
        first = next(reports)
        if standing:
            first["compileci"]["standing"] = standing.model_dump(exclude_defaults=True)
        files.replace(path, record_file.encode(cell, chain([first], reports)))
        return True

    def prune(
        self, keep: int = KEEP_RUNS, max_bytes: int = MAX_BYTES, cells: Iterable[str] | None = None
    ) -> int:
        """Keep the newest runs of `cells`, or of all. Over the size limit, the deepest go first.

        Only a file with the name of a record is ever deleted, and a damaged one before any other.
        """
        records = {
            cell: [path for path in self._record_paths(cell) if _RECORD_NAME.fullmatch(path.name)]
            for cell in self.cells()
        }
        limits = dict.fromkeys(records if cells is None else cells, keep)
        for cell in {path.parent.name for path in _paths_to_drop(records, limits, max_bytes)}:
            records[cell].sort(key=lambda path: not record_file.is_intact(path))
        dropped = _paths_to_drop(records, limits, max_bytes)
        for path in dropped:
            path.unlink(missing_ok=True)
        return len(dropped)

    def _record_paths(self, cell: str) -> list[Path]:
        """Return the files of a cell, newest first."""
        if not _CELL_NAME.fullmatch(cell):
            return []
        latest_first = sorted((self.folder / cell).glob("*.json.gz"), reverse=True)
        return sort_by_commit(latest_first, _commit_order) if self._by_commit else latest_first


def remember(history: History, reports: Path) -> None:
    """Note in a folder of reports which history it was used with, for `accept`."""
    with suppress(OSError):  # `accept --history` is still there
        files.replace(reports / _POINTER, os.fsencode(history.folder.resolve()))


def remembered(reports: Path) -> History | None:
    """Return the history that a folder of reports was last run with or recorded in."""
    with suppress(OSError):
        return History(Path(os.fsdecode((reports / _POINTER).read_bytes())))
    return None


def _commit_order(path: Path) -> tuple[int, int] | None:
    found = _RECORD_NAME.fullmatch(path.name)
    return (int(found[1]), int(found[2])) if found and found[1] else None


def _paths_to_drop(
    records: dict[str, list[Path]], limits: dict[str, int], max_bytes: int
) -> list[Path]:
    """Return the records beyond each cell's limit, and the oldest beyond the size limit."""
    surplus, total = [], 0
    for depth, path in sorted(pair for paths in records.values() for pair in enumerate(paths)):
        with suppress(FileNotFoundError):  # another `record` may be pruning too
            total += path.stat().st_size
        if depth >= limits.get(path.parent.name, math.inf) or (depth > 0 and total > max_bytes):
            surplus.append(path)
    return surplus


def _strip_for_history(document: dict[str, Any]) -> dict[str, Any]:
    """Drop captured output. Errors stay raw, so that better rules for causes reach old runs."""
    document["compileci"].pop("deselected", None)
    retries = [entry for found in document["compileci"]["attempts"].values() for entry in found]
    for entry in [*document["tests"], *retries]:
        if entry["outcome"] == "passed":
            entry.get("metadata", {}).pop("compileci_after", None)
        entry.get("metadata", {}).pop("compileci_key", None)
        entry.get("metadata", {}).get("compileci", {}).pop("traced", None)
        for stage in filter(None, map(entry.get, ("setup", "call", "teardown"))):
            stage["duration"] = round(stage.get("duration", 0), 3)
            stage.pop("stdout", None)
            stage.pop("stderr", None)
    return document
