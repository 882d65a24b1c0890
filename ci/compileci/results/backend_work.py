"""Store what a cell's backend has done with each test group, for later runs to carry over."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from compileci.common import console, files

#: A report's key for its `BackendWork`, kept outside the header, which is read far more often.
KEY = "compileci_backend"
#: The source of a record whose run had no commit, or had uncommitted edits.
LOCAL = "local run"
#: How many records are kept for a group, and how many builds for a folder of reports.
_KEPT = 4


class GroupKey(NamedTuple):
    """Digests of all that decides what the backend does with a test group."""

    settings: str
    graphs: str
    inputs: str


class GroupRecord(BaseModel, frozen=True):
    """A test group's pass with the real backend, or the reason why it cannot be carried over."""

    key: GroupKey | None = None
    barred: str = ""
    #: What the backend adds to the counts of tracing. A path leads to a number in a test's entry.
    counts: list[tuple[tuple[str, ...], int]] = []
    #: The commit that ran, or `LOCAL`.
    source: str = LOCAL


class BackendWork(BaseModel, frozen=True):
    """The records that one shard has made."""

    #: A digest of torch, the processor, the C++ compiler, the config and compileci's own code.
    build: str
    groups: dict[str, GroupRecord]


#: The records of each test group, newest first.
Records = dict[str, list[GroupRecord]]
_BY_BUILD = TypeAdapter(dict[str, Records])


def merge_records(newest_first: Iterable[Records]) -> Records:
    """Return each group's newest records. A barred record hides all that are older."""
    found: Records = {}
    for records in newest_first:
        for group, own in records.items():
            found.setdefault(group, []).extend(own)
    return {group: _newest(own) for group, own in found.items() if own}


def _newest(records: list[GroupRecord]) -> list[GroupRecord]:
    """Return the newest record of each key, up to the first barred one."""
    distinct: dict[GroupKey | None, GroupRecord] = {}
    for record in takewhile(lambda each: not each.barred, records):
        distinct.setdefault(record.key, record)
    return list(distinct.values())[:_KEPT] or records[:1]


def records_in(work: BackendWork) -> Records:
    """Return a shard's records in the form that can be merged."""
    return {group: [record] for group, record in work.groups.items()}


class LocalRecords:
    """The records of one cell's runs in one folder of reports. A damaged file holds none."""

    def __init__(self, out: Path, cell: str) -> None:
        self._path = out / ".backend" / f"{cell}.json.gz"

    def for_build(self, build: str) -> Records:
        """Return the records that were made on a build."""
        return self._read().get(build, {})

    def add(self, work: BackendWork) -> None:
        """Put a shard's records in front of the earlier ones."""
        stored = self._read()
        own = merge_records([records_in(work), stored.pop(work.build, {})])
        kept = dict([(work.build, own), *stored.items()][:_KEPT])
        files.replace(self._path, gzip.compress(_BY_BUILD.dump_json(kept, exclude_defaults=True)))

    def _read(self) -> dict[str, Records]:
        try:
            return _BY_BUILD.validate_json(gzip.decompress(self._path.read_bytes()))
        except (OSError, EOFError, zlib.error, ValueError):
            if self._path.is_file():
                console.say(f"warning: ignoring {self._path}: it is damaged")
            return {}
