"""Store past runs as a folder of immutable, compressed files, one for each run and cell."""

from __future__ import annotations

import gzip
import json
import math
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from compileci.common import console, files
from compileci.common.errors import UnreadableError
from compileci.results import folding, reading
from compileci.results.backend_work import KEY, BackendWork
from compileci.results.folding import CellRun
from compileci.results.header import Header, Problem, Standing
from compileci.results.index import IndexedRun, build_index

FORMAT = 1
KEEP_RUNS = 60
MAX_BYTES = 200 << 20
#: The most that one file may unpack to.
MAX_UNPACKED = 256 << 20
TRUNK_EVENTS = ("push", "schedule")

_POINTER = ".history"
_GZIP = 16 + zlib.MAX_WBITS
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


def newest_runs_first(runs: Iterable[CellRun]) -> list[CellRun]:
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

    def runs(self, cell: str) -> Iterator[CellRun]:
        """Yield a cell's records, newest first. Warn of an unreadable one, and skip it."""
        return (run for _, run in self._read_each(cell, _read))

    def lazy_runs(self, cell: str) -> Iterator[CellRun]:
        """Yield the runs that `runs` does, but parse each only when its index is not enough."""
        return (run for _, run in self._read_each(cell, _read_lazily))

    def backend_work(self, header: Header, build: str) -> Iterator[list[BackendWork]]:
        """Yield, newest first, the records that each run's shards have made on a build."""
        for path, run in self._read_each(header.cell, _read_lazily):
            same_torch = run.build and header.build and run.build.torch == header.build.torch
            if same_torch and any(map(header.has_same_processor, run.headers)):
                with suppress(UnreadableError, *reading.MALFORMED):
                    stored = (report.get(KEY, {}) for report in _read_json(path)["reports"])
                    if own := [
                        BackendWork(**each) for each in stored if each.get("build") == build
                    ]:
                        yield own

    def _read_each(
        self, cell: str, read: Callable[[Path, str], CellRun]
    ) -> Iterator[tuple[Path, CellRun]]:
        for path in self._record_paths(cell):
            try:
                yield path, read(path, cell)
            except UnreadableError as error:
                _warn(path, error)

    def last(self, cell: str, arguments: list[str]) -> CellRun | None:
        """Return the newest run with these pytest arguments, unless a damaged one is newer."""
        with suppress(UnreadableError):
            runs = (_read(path, cell) for path in self._record_paths(cell))
            return next((run for run in runs if run.ran_with_arguments(arguments)), None)
        return None

    def recent(self, cells: Iterable[str], runs: int = 30) -> Iterator[CellRun]:
        """Yield the newest records of several cells."""
        return (run for cell in cells for run in islice(self.runs(cell), runs))

    def record(self, cell: CellRun, root: Path, standing: Standing | None = None) -> bool:
        """Store a cell whose reports lie below `root`. Return False if it is there, intact."""
        started = max(header.started for header in cell.headers)
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(started)) + f"{started % 1:.3f}"[1:]
        identity = files.digest([(h.plan, h.started, h.state) for h in cell.headers])
        order = (cell.header and cell.header.commit_order) or ()
        path = self.folder / cell.name / f"{'-'.join([stamp, identity, *map(str, order)])}.json.gz"
        if _is_intact(path):
            return False
        reports = [_strip_for_history(reading.load(root / report.name)) for report in cell.reports]
        if standing:
            reports[0]["compileci"]["standing"] = standing.model_dump(exclude_defaults=True)
        files.replace(path, gzip.compress(_encode(reports), mtime=0))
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
            records[cell].sort(key=lambda path: not _is_intact(path))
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


def _warn(path: Path, error: UnreadableError) -> None:
    if path.exists():  # or else another `record` has just pruned it
        console.say(f"warning: ignoring {path}: {error}")


def _encode(reports: list[dict[str, Any]]) -> bytes:
    """Return a record's JSON. Its first line has the format and the index, to be parsed alone."""
    first_line = json.dumps({"format": FORMAT, "index": build_index(reports)}).removesuffix("}")
    return f'{first_line},\n"reports": {json.dumps(reports)}}}'.encode()


def _read_lazily(path: Path, cell: str) -> CellRun:
    """Return a record as an `IndexedRun`, or else parsed. One without an index gets it here."""

    def parse() -> CellRun:
        try:
            return _read(path, cell)
        except UnreadableError as error:
            _warn(path, error)
            return CellRun(cell, problems=[Problem(message=str(error))])

    content = _decompress(path)  # all of it, since a damaged record is no evidence
    first_line, has_more, _ = content.partition(b",\n")
    with suppress(*reading.MALFORMED, RecursionError):
        record = json.loads(first_line + b"}" if has_more else content)
        index = record["index"] if has_more else build_index(record["reports"])
        if index and record["format"] <= FORMAT:
            return IndexedRun(cell, index, parse)
    return _read(path, cell)


def _read_json(path: Path) -> dict[str, Any]:
    return reading.decode(_decompress(path))


def _decompress(path: Path) -> bytes:
    """Return a file's content, unpacked in one call, which is twice as fast as `gzip.open`."""
    unpacker = zlib.decompressobj(wbits=_GZIP)
    try:
        with path.open("rb") as file:
            content = unpacker.decompress(file.read(MAX_UNPACKED), MAX_UNPACKED + 1)
    except (OSError, zlib.error) as error:
        raise _damage_error(error) from None
    if len(content) > MAX_UNPACKED:
        raise UnreadableError(f"it unpacks to more than {MAX_UNPACKED >> 20} MiB")
    if not unpacker.eof:
        raise _damage_error(EOFError("the file is cut short"))
    return content


def _is_intact(path: Path) -> bool:
    """Return whether a record is undamaged, even if its format is too new to be read."""
    try:
        return "format" in _read_json(path)
    except UnreadableError:
        return False


def _read(path: Path, cell: str) -> CellRun:
    record = _read_json(path)
    try:
        if record["format"] > FORMAT:
            raise UnreadableError(f"it has format {record['format']}; upgrade compileci to read it")
        return folding.fold(reading.parse(path.name, r) for r in record["reports"]).cells[cell]
    except reading.MALFORMED as error:
        raise _damage_error(error) from None


def _damage_error(error: Exception) -> UnreadableError:
    return UnreadableError(f"it is damaged ({type(error).__name__}: {error})")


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
