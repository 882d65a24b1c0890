"""The reports that earlier runs left in the output folder: what they teach, and which must go."""

from __future__ import annotations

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


def learn(request: Request, cell: str) -> None:
    """Remember a cell's times once all its shards are here.

    Learning from fewer would give this machine timings that the others lack, and so another split.
    """
    paths = sorted((request.out / cell).glob("shard-*.json"))
    run = folding.read_files(request.out, paths).cells.get(cell) if paths else None
    if run and run.complete and run.header:
        with only_warning("the timings"):
            if request.learned.record(run, request.out, with_dependencies=False):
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


def earlier_attempt(report: Path) -> EarlierAttempt | None:
    """None if there is no report of compileci that can be read."""
    try:
        document = reading.load(report)
        parsed = reading.parse(report.name, document)
    except UnreadableError:
        return None
    if parsed.header is None:
        return None
    entries = Entries.of(document)
    not_run = entries.lacking(parsed.header.own_tests)
    header = parsed.header.model_copy(update={"not_run": not_run})
    return EarlierAttempt(header, entries, parsed.seconds)


def warn_of_replacing(report: Path) -> None:
    """For a run of some tests, such as a pasted rerun command."""
    earlier = earlier_attempt(report)
    if earlier and not earlier.header.pytest_args:
        console.say(f"note: this replaces {report}, which had all tests; --out DIR avoids that")


def siblings(report: Path) -> Iterator[tuple[Path, Header]]:
    """The other shards' reports in the same folder."""
    for path in sorted(report.parent.glob("shard-*-of-*.json")):
        if path != report and (found := earlier_attempt(path)):
            yield path, found.header


def discard(report: Path) -> None:
    """Delete a report of an earlier plan, which could never be merged with this one."""
    for path in (report, journal.beside(report), report.with_suffix(".log")):
        path.unlink(missing_ok=True)
