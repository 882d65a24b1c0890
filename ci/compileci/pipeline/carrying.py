"""Take from trunk's history the results that a change cannot have affected."""

from __future__ import annotations

import gc
import os
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from compileci.affected import owners
from compileci.affected.change import Change, EverythingAffected
from compileci.causes import known
from compileci.causes.known import KnownFailure
from compileci.common import console
from compileci.pipeline.dependencies import Inputs
from compileci.pipeline.relocation import Relocation
from compileci.project.git import Checkout
from compileci.protocol.events import Entry
from compileci.protocol.footprints import COLLECTING, Footprint, file_of
from compileci.protocol.groups import unit_in_a_report
from compileci.results.dependencies import footprints_of
from compileci.results.header import Policy
from compileci.results.history import TRUNK_EVENTS, Record
from compileci.results.outcomes import Result

#: Older runs of a cell are not tried.
_NEWEST = 20
_SKIPPED = "skipped"


@dataclass(frozen=True)
class Carried:
    """Nothing, unless it has a commit."""

    commit: str | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    #: Why there is nothing.
    reason: str = ""


def carry(inputs: Inputs, entries: list[KnownFailure], tests: list[str]) -> Carried:
    """For `--affected`. It tells the user what it has decided."""
    if inputs.header.event in TRUNK_EVENTS:
        carried = Carried(reason="trunk and the schedule run every test")
    else:
        carried = unaffected(inputs, entries, tests)
    if carried.commit:
        results = console.count(len(carried.entries), "result")
        console.say(f"  {results} carried over from {carried.commit[:12]}")
    else:
        console.say(f"  no result is carried over: {carried.reason}")
    return carried


def unaffected(inputs: Inputs, entries: list[KnownFailure], tests: list[str]) -> Carried:
    """Trunk's results for some of these tests, each with those that it is never parted from."""
    if (checkout := inputs.request.project.checkout) is None:
        return Carried(reason="the project is not in a git repository")
    gc.disable()  # records and syntax trees make millions of objects
    try:
        return _Carrier(inputs, checkout, entries).among(tests)
    except EverythingAffected as why:
        return Carried(reason=str(why))
    finally:
        gc.enable()


class _Carrier:
    """Decides for one shard, once it has installed and collected."""

    def __init__(self, inputs: Inputs, checkout: Checkout, entries: list[KnownFailure]) -> None:
        self._inputs = inputs
        self._checkout = checkout
        self._known = entries

    def _record(self) -> Record:
        """The base's own, or else the newest, as far as its results can hold here."""
        inputs, reasons = self._inputs, []
        if COLLECTING not in inputs.execution.used:
            raise EverythingAffected("it needs CPython 3.11 or later for the tests")
        history, base = inputs.request.history, inputs.request.against
        records = list(islice(history.records(inputs.cell.name), _NEWEST)) if history else []
        own = inputs.header.selection
        records.sort(key=lambda each: (each.commit != base, each.selection not in ([], own)))
        for record in records:
            if reason := self._why_not(record):
                reasons.append(reason)
            else:
                return record
        raise EverythingAffected(reasons[0] if reasons else "history has no run of this cell")

    def _why_not(self, record: Record) -> str | None:
        checkout, base = self._checkout, self._inputs.request.against
        run = f"trunk's run of {record.commit[:12]}"
        if not checkout.commit(record.commit):
            return f"this clone lacks {record.commit[:12]}, the commit of trunk's run"
        if base and checkout.contains(record.commit) and not checkout.contains(record.commit, base):
            return f"{record.commit[:12]} is a commit of the change itself"
        if not any(map(self._inputs.header.has_the_processor_of, record.headers)):
            return f"{run} had other processor features"
        if not record.dependencies:
            return f"{run} has no record of what its tests use"
        for name, digest in self._inputs.settings.items():
            if any(shard.settings.get(name) != digest for shard in record.dependencies):
                return f"{name} differ from those of {run}"
        return None

    def among(self, tests: list[str]) -> Carried:
        record = self._record()
        inputs, shards = self._inputs, record.dependencies
        used = footprints_of(shards)
        fingerprints = {name: digest for shard in shards for name, digest in shard.files.items()}
        texts = {name: text for shard in shards for name, text in shard.texts.items()}
        change = Change(self._checkout, record.commit, fingerprints, texts)
        change.require_known_kinds(fingerprints.keys(), _own_files(inputs))
        new = inputs.execution.packages - {name for shard in shards for name in shard.packages}
        if foreign := new - _top_names(inputs.execution.modules):
            raise EverythingAffected(f"trunk's run did not import {min(foreign)}")
        affected = owners.affected(change, used, self._circumstances(record, used))
        results, carried = record.run.results, dict[str, Entry]()
        for unit in self._units(record, tests):
            holds = (self._holds(record, test, used) and test not in affected for test in unit)
            if all(holds):
                carried |= {t: record.entries[t] for t in unit if results[t].status != _SKIPPED}
        if not carried:
            raise EverythingAffected("the change can have affected every test")
        moved = Relocation(record, change, inputs.top)
        return Carried(record.commit, {test: moved(entry) for test, entry in carried.items()})

    def _circumstances(self, record: Record, used: dict[str, Footprint]) -> owners.Circumstances:
        inputs, shards = self._inputs, record.dependencies
        modules = {file_of(key) for footprint in used.values() for key in footprint.code}
        now = inputs.variables(modules).items()
        then = {pair for shard in shards for pair in shard.variables.items()}
        watched = {name for each in inputs.targets.collected.values() for name in each.watched}
        return owners.Circumstances(
            files=_files_of(inputs, [*record.run.results, *inputs.targets.tests]),
            modules=(shards[0].modules, list(inputs.execution.modules)),
            variables={name for name, _ in now ^ then},
            subjects=watched.symmetric_difference(record.headers[0].watched),
            scripts="torchscript" in inputs.cell.config.abilities,
        )

    def _units(self, record: Record, tests: list[str]) -> list[list[str]]:
        """Those that trunk has run with the very same tests."""
        targets = self._inputs.targets
        units, now = targets.units, defaultdict(list)
        for test, unit in units.items():
            now[unit].append(test)
        then, families = defaultdict(set), set(record.headers[0].families)
        for test in record.run.results:
            then[unit_in_a_report(test, families)].add(test)
        wanted = dict.fromkeys(units[test] for test in tests)
        return [now[unit] for unit in wanted if then[unit] == set(now[unit])]

    def _holds(self, record: Record, test: str, used: dict[str, Footprint]) -> bool:
        """A clean pass or a known failure. A case that was skipped before any call runs alone."""
        result: Result = record.run.results[test]
        header = record.run.header_of(test)
        if not (test in used and header and self._inputs.header.has_the_processor_of(header)):
            return False
        if result.attempts != 1 or any(failure.death for failure in result.failures):
            return False
        if result.status == _SKIPPED:
            return not result.reach and "::" in self._inputs.targets.units[test]
        is_unexpected = known.unexpected(self._known, Policy(), test, result)
        return result.status != "not_run" and not is_unexpected


def _own_files(inputs: Inputs) -> list[Path]:
    """What they say is compared as settings, or applied anew to every result."""
    request = inputs.request
    paths = [request.project.matrix.path, *request.project.known_paths, request.out]
    paths += [request.history.folder] if request.history else []
    return [path.resolve() for path in paths if not inputs.top.is_relative_to(path.resolve())]


def _files_of(inputs: Inputs, tests: list[str]) -> dict[str, str]:
    """By test, its file as a footprint names it."""
    root, paths = inputs.request.project.root, {test.partition("::")[0] for test in tests}
    names = {path: os.path.relpath((root / path).resolve(), inputs.top) for path in paths}
    return {test: names[test.partition("::")[0]] for test in tests}


def _top_names(modules: dict[str, None]) -> set[str]:
    """Whatever the checkout's modules may be called in `sys.modules`."""
    return {part.removesuffix(".py") for module in modules for part in module.split("/")}
