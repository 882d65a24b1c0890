"""The reports that earlier runs left in the output folder: what they teach, and which must go."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from compileci.common import console, files
from compileci.common.errors import UnreadableError
from compileci.pipeline.request import Request
from compileci.results import folding, journal, reading
from compileci.results.header import Header
from compileci.results.writing import Entries

_KEEP_RUNS = 10


def create(out: Path) -> None:
    """Create the output folder, hidden from git, unless it exists."""
    if not out.exists():
        files.replace(out / ".gitignore", b"*\n")


def learn(request: Request, cell: str) -> None:
    """Remember a cell's times once all its shards are here.

    Learning from fewer would give this machine timings that the others lack, and so another split.
    """
    paths = sorted((request.out / cell).glob("shard-*.json"))
    run = folding.read_files(request.out, paths).cells.get(cell) if paths else None
    if run and run.complete and run.header:
        with only_warning("the timings"):
            if request.learned.record(run, request.out):
                request.learned.prune(keep=_KEEP_RUNS)


@contextmanager
def only_warning(what: str) -> Iterator[None]:
    """For saving what only makes the next run faster."""
    try:
        yield
    except OSError as error:
        console.say(f"warning: {what} could not be saved: {files.explained(error)}")


class EarlierAttempt(NamedTuple):
    """What an earlier attempt at a shard got done, journal included."""

    header: Header
    entries: Entries
    seconds: float


def earlier_attempt(report: Path, *, with_carried: bool = True) -> EarlierAttempt | None:
    """None if there is no report of compileci that can be read."""
    try:
        document = reading.load(report)
        parsed = reading.parse(report.name, document)
    except UnreadableError:
        return None
    if parsed.header is None:
        return None
    entries = Entries.of(document)
    for test, result in () if with_carried else entries.results().items():
        if result.carried_from:
            del entries.attempts[test]
    not_run = entries.lacking(parsed.header.own_tests)
    header = parsed.header.model_copy(update={"not_run": not_run})
    return EarlierAttempt(header, entries, parsed.seconds)


def make_room(folder: Path, header: Header, *, is_narrowed: bool) -> None:
    """Set a cell's reports aside before a run of some tests, such as a pasted rerun command.

    A run of all tests needs none of those that were set aside, and nor does one of the same tests.
    """
    aside = folder / folding.EARLIER
    replaced = aside / files.digest(header.selection) if is_narrowed else aside
    shutil.rmtree(replaced, ignore_errors=True)
    for path in sorted(folder.glob("shard-*-of-*.json")) if is_narrowed else ():
        earlier = earlier_attempt(path)
        if earlier and earlier.header.selection != header.selection:
            place = aside / files.digest(earlier.header.selection)
            place.mkdir(parents=True, exist_ok=True)
            for file in filter(Path.exists, _files_of(path)):
                file.replace(place / file.name)
            console.say(f"note: {path} is kept in {place}; `compileci report` reads both")


def siblings(report: Path) -> Iterator[tuple[Path, Header]]:
    """The other shards' reports in the same folder."""
    for path in sorted(report.parent.glob("shard-*-of-*.json")):
        if path != report and (found := earlier_attempt(path)):
            yield path, found.header


def discard(report: Path) -> None:
    """Delete a report of an earlier plan, which could never be merged with this one."""
    for path in _files_of(report):
        path.unlink(missing_ok=True)


def _files_of(report: Path) -> list[Path]:
    return [report, journal.beside(report), report.with_suffix(".log")]
