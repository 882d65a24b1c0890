"""Write and read one record of history, without holding more than one shard of it in memory.

A record is one JSON object. Its first line has an overview, the next lines have each shard's
outcomes, and the last ones each shard's report. Judging a run needs only the first two parts.
"""

from __future__ import annotations

import functools
import gzip
import io
import itertools
import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from compileci.common import console
from compileci.common.errors import UnreadableError
from compileci.protocol.events import Entry
from compileci.results import folding, reading
from compileci.results.cell_run import CellRun, Outcome, RunFacts, Totals
from compileci.results.header import Header, Problem
from compileci.results.outcomes import Result, is_a_plain_pass, merge_attempts

FORMAT = 1
#: The most that one line, and that a whole record, may unpack to.
MAX_LINE, MAX_UNPACKED = 256 << 20, 4 << 30
#: The keys of a header that the overview repeats. None of them grows with the number of tests.
HEADER_KEYS = frozenset(
    {"format", "revision", "cell", "axes", "shard", "shards", "started", "state", "plan"}
    | {"commit", "commit_order", "event", "build", "machine", "options", "pytest_args", "run_plan"}
)
_BEGINS_OUTCOMES, _BEGINS_REPORTS, _END = b', "outcomes": [\n', b'], "reports": [\n', b"]}\n"
#: gzip's field for a time. It holds a checksum of the packed bytes, which is far quicker to check
#: than gzip's own of the unpacked ones.
_TIME = slice(4, 8)

Json = dict[str, Any]


def encode(cell: CellRun, reports: Iterable[Json]) -> bytes:
    """Return the content of a record, or raise UnreadableError if it could not be read again."""
    headers = [header.model_dump(include=set(HEADER_KEYS)) for header in cell.headers]
    overview = {"format": FORMAT, "headers": headers, "totals": cell.totals._asdict()}
    outcomes, whole = [], []
    for report in reports:
        outcomes.append(json.dumps(_list_outcomes(*_entries_of(report))).encode())
        whole.append(json.dumps(report).encode())
    sizes = list(map(len, outcomes + whole))
    if max(sizes) >= MAX_LINE - 2 or sum(sizes) > MAX_UNPACKED - MAX_LINE:
        raise UnreadableError(
            f"its reports have {sum(map(len, whole)) >> 20} MiB, which is too much"
        )
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(json.dumps(overview).encode().removesuffix(b"}") + _BEGINS_OUTCOMES)
        for lines, ending in ((outcomes, _BEGINS_REPORTS), (whole, _END)):
            for place, line in enumerate(lines, 1):
                file.writelines([line, b",\n" if place < len(lines) else b"\n"])
            file.write(ending)
    content = packed.getvalue()
    return content[: _TIME.start] + _checksum(content) + content[_TIME.stop :]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(memoryview(content)[_TIME.stop :]).to_bytes(4, "little")


def _is_as_written(path: Path) -> bool:
    content = path.read_bytes() if path.stat().st_size <= MAX_LINE else b""
    return content[_TIME] == _checksum(content)


class RecordedRun(RunFacts):
    """A run in history. It keeps only the overview, and reads its file for each other answer."""

    def __init__(self, path: Path, cell: str) -> None:
        """Raise UnreadableError if any part of the file is damaged, as it is then no evidence."""
        self.path, self.name = path, cell
        with _opened(path) as file:
            self._totals: Totals | None = None
            if overview := _read_overview(file):
                self._totals, stored = Totals(**overview["totals"]), overview["headers"]
            else:
                stored = (header for header, _ in _read_unsummarised_shards(file))
            self._headers = [
                reading.parse_header({key: each[key] for key in each.keys() & HEADER_KEYS})
                for each in stored
            ]
            if {header.cell for header in self._headers} != {cell}:
                raise ValueError("it is of another cell")
            if not _is_as_written(path):
                _read_to_the_end(file)

    @property
    def headers(self) -> list[Header]:
        return self._headers

    @property
    def totals(self) -> Totals:
        self._totals = self._totals or self.load().totals
        return self._totals

    def outcomes(self, tests: Collection[str]) -> Iterator[Outcome]:
        wanted = frozenset(tests)
        try:
            with _opened(self.path) as file:
                if _read_overview(file):
                    shards = _read_items(file, until=_BEGINS_REPORTS)
                else:
                    shards = itertools.starmap(_list_outcomes, _read_unsummarised_shards(file))
                for header, listed in zip(self._headers, shards, strict=True):
                    headers, failed = [header], listed.pop("failed", {})
                    for test in wanted.intersection(failed):
                        yield Outcome(test, merge_attempts(failed[test]), headers)
                    for status, ids in listed.items():
                        result = Result(status)  # type: ignore[arg-type]
                        yield from (Outcome(t, result, headers) for t in wanted.intersection(ids))
        except UnreadableError as error:
            warn(self.path, error)

    def load(self) -> CellRun:
        try:
            return read(self.path, self.name)
        except UnreadableError as error:
            warn(self.path, error)
            return CellRun(self.name, problems=[Problem(message=str(error))])


def read(path: Path, cell: str) -> CellRun:
    """Return a record with all its results, or raise UnreadableError."""
    with _as_damage():
        parse = functools.partial(reading.parse, path.name)
        return folding.fold(map(parse, read_reports(path))).cells[cell]


def read_reports(path: Path) -> Iterator[Json]:
    """Yield a record's reports, or raise UnreadableError."""
    with _opened(path) as file:
        if _read_overview(file):
            while _read_line(file) != _BEGINS_REPORTS:
                pass
            yield from _read_items(file, until=_END)
            _read_to_the_end(file)
        else:
            yield from _read_whole(file)["reports"]


def is_intact(path: Path) -> bool:
    """Return whether a file can be unpacked, even if its format is too new to be read."""
    try:
        with _opened(path) as file:
            _read_to_the_end(file)
            return file.tell() > 0
    except UnreadableError:
        return False


def warn(path: Path, error: UnreadableError) -> None:
    if path.exists():  # or else another `record` has just pruned it
        console.say(f"warning: ignoring {path}: {error}")


def _entries_of(report: Json) -> tuple[Json, dict[str, Entry | None]]:
    """Return a report's header, and its worst entry, or None, for each test of its plan."""
    header = report["compileci"]
    passes_first = sorted(report["tests"], key=is_a_plain_pass, reverse=True)
    own = header["planned"][header["shard"] - 1] if header["planned"] else []
    return header, dict.fromkeys(own) | {entry["nodeid"]: entry for entry in passes_first}


def _list_outcomes(stored_header: Json, entries: Mapping[str, Entry | None]) -> Json:
    """Return a shard's tests by status, with the attempts of each that has failed.

    A test that `entries` lacks has simply passed.
    """
    header = reading.parse_header(stored_header)
    listed: Json = defaultdict(list, failed={})
    for test in header.own_tests:
        retries = header.attempts.get(test, [])[1:]
        if not (entry := entries.get(test)):
            listed["not_run" if test in entries else "passed"].append(test)
        elif is_a_plain_pass(entry) and not retries:
            listed["passed"].append(test)
        elif (status := merge_attempts([entry, *retries]).status) == "failed":
            listed[status][test] = list(map(_without_counts, [entry, *retries]))
        else:
            listed[status].append(test)
    return dict(listed)


def _without_counts(entry: Entry) -> Entry:
    """Return an entry without its graphs and calls, which are slow to read."""
    metadata = entry.get("metadata", {})
    return entry | {"metadata": {k: v for k, v in metadata.items() if not isinstance(v, dict)}}


def _read_overview(file: gzip.GzipFile) -> Json | None:
    """Read the first line. If the record has no overview, return None, and read nothing."""
    start = b'{"format": %d, "headers": [' % FORMAT
    if file.peek(len(start)).startswith(start):
        return reading.decode(_read_line(file).removesuffix(_BEGINS_OUTCOMES) + b"}")
    return None


def _read_unsummarised_shards(file: gzip.GzipFile) -> Iterator[tuple[Json, Json]]:
    """Yield the arguments of `_list_outcomes` from a record of an earlier release.

    Release d4b371a began a record with an index: the headers, and the entries but plain passes.
    """
    if file.peek(64).startswith(b'{"format": 1, "index": [{'):
        shards = reading.decode(_read_line(file).removesuffix(b",\n") + b"}")["index"]
        return ((shard["header"], shard["tests"]) for shard in shards)
    return map(_entries_of, _read_whole(file)["reports"])


def _read_whole(file: gzip.GzipFile) -> Json:
    record = reading.decode(_within_the_limit(file.read(MAX_LINE + 1)))
    if record["format"] > FORMAT:
        raise UnreadableError(f"it has format {record['format']}; upgrade compileci to read it")
    return record


def _read_items(file: gzip.GzipFile, *, until: bytes) -> Iterator[Json]:
    for line in iter(lambda: _read_line(file), until):
        yield reading.decode(line.rstrip(b",\n"))


def _read_line(file: gzip.GzipFile) -> bytes:
    if not (line := file.readline(MAX_LINE + 1)):
        raise EOFError("the file is cut short")
    _check_total(file)
    return _within_the_limit(line)


def _read_to_the_end(file: gzip.GzipFile) -> None:
    """Unpack the rest of a file, for gzip to check its checksum."""
    while file.read(1 << 18):
        _check_total(file)


def _within_the_limit(content: bytes) -> bytes:
    if len(content) > MAX_LINE:
        raise UnreadableError(f"a part of it unpacks to more than {MAX_LINE >> 20} MiB")
    return content


def _check_total(file: gzip.GzipFile) -> None:
    if file.tell() > MAX_UNPACKED:
        raise UnreadableError(f"it unpacks to more than {MAX_UNPACKED >> 30} GiB")


@contextmanager
def _opened(path: Path) -> Iterator[gzip.GzipFile]:
    with _as_damage(), gzip.GzipFile(path) as file:
        yield file


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (*reading.MALFORMED, OSError, EOFError, RecursionError, zlib.error) as error:
        raise UnreadableError(f"it is damaged ({type(error).__name__}: {error})") from None
