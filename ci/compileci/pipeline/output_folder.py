"""Manages the output folder, and the reports that earlier runs have left in it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from compileci.common import console, files
from compileci.common.errors import UnreadableError
from compileci.pipeline.request import Request
from compileci.results import folding, journal, reading
from compileci.results.header import Header
from compileci.results.writing import Entries

#: How many runs of a cell are kept for their test times.
_KEEP_RUNS = 10


def create(out: Path) -> None:
    """Create the output folder, hidden from git, unless it exists."""
    if not out.exists():
        files.replace(out / ".gitignore", b"*\n")


def learn_timings(request: Request, cell: str) -> None:
    """Save a cell's test times, once the reports of all its shards are in the folder.

    Learning from fewer would give this machine timings that the others lack, and so another split.
    """
    paths = sorted((request.out / cell).glob("shard-*.json"))
    run = folding.read_files(request.out, paths).cells.get(cell) if paths else None
    if run and run.complete and run.header:
        with warn_if_unsaved("the timings"), suppress(UnreadableError):
            if request.local_history.record(run, request.out):
                request.local_history.prune(keep=_KEEP_RUNS)


@contextmanager
def warn_if_unsaved(what: str) -> Iterator[None]:
    """Turn an OSError into a warning, while saving what only makes the next run faster."""
    try:
        yield
    except OSError as error:
        console.say(f"warning: {what} could not be saved: {files.describe_error(error)}")


class EarlierAttempt(NamedTuple):
    """What an earlier attempt at a shard got done, journal included."""

    header: Header
    entries: Entries
    seconds: float


def read_earlier_attempt(report: Path, *, with_carried: bool = True) -> EarlierAttempt | None:
    """Read a shard's report and journal, or return None if they are unreadable or not compileci's.

    Without `with_carried`, the tests whose results were carried over count as not run.
    """
    try:
        document = reading.load(report)
        parsed = reading.parse(report.name, document)
    except UnreadableError:
        return None
    if parsed.header is None:
        return None
    entries = Entries.from_report(document)
    if not with_carried:
        for test, result in entries.results().items():
            if result.carried_from:
                del entries.attempts[test]
    not_run = entries.without_attempt(parsed.header.own_tests)
    header = parsed.header.model_copy(update={"not_run": not_run})
    return EarlierAttempt(header, entries, parsed.seconds)


def set_reports_aside(folder: Path, header: Header, *, is_narrowed: bool) -> None:
    """Prepare a cell's folder for a run.

    A run of only some tests, such as a pasted rerun command, sets the reports of other selections
    aside. A run without a selection keeps only those with a failure in this very code, since a
    selection such as `-m slow` may have added tests.
    """

    def is_kept(earlier: EarlierAttempt | None) -> bool:
        if earlier is None or earlier.header.selection == header.selection:
            return False
        has_same_code = (earlier.header.commit, earlier.header.changes) == code
        results = earlier.entries.results().values()
        return is_narrowed or (has_same_code and any(result.failures for result in results))

    aside, code = folder / folding.EARLIER, (header.commit, header.changes)
    for place in list(aside.glob("*")):
        if is_narrowed and place.name != files.digest(header.selection):
            continue
        if not any(is_kept(read_earlier_attempt(path)) for path in place.glob("*.json")):
            shutil.rmtree(place, ignore_errors=True)
    with suppress(OSError):  # some are kept, or there were none
        aside.rmdir()
    for path in sorted(folder.glob("shard-*-of-*.json")):
        if (earlier := read_earlier_attempt(path)) and is_kept(earlier):
            place = aside / files.digest(earlier.header.selection)
            place.mkdir(parents=True, exist_ok=True)
            for file in filter(Path.exists, _files_of(path)):
                file.replace(place / file.name)
            console.say(f"note: {path} is kept in {place}; `compileci report` reads both")


def read_siblings(report: Path) -> Iterator[tuple[Path, Header]]:
    """Yield the path and header of each other shard's report in the same folder."""
    for path in sorted(report.parent.glob("shard-*-of-*.json")):
        if path != report and (sibling := read_earlier_attempt(path)):
            yield path, sibling.header


def discard_report(report: Path) -> None:
    """Delete a report of an earlier plan, which could never be merged with this one."""
    for path in _files_of(report):
        path.unlink(missing_ok=True)


def _files_of(report: Path) -> list[Path]:
    return [report, journal.journal_path(report), report.with_suffix(".log")]
