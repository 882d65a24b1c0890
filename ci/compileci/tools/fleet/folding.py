"""Fold the results of a fleet's projects, and split its projects into shards."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import NonNegativeFloat, TypeAdapter

from compileci.common import files
from compileci.common.errors import UnreadableError
from compileci.results.fleets import KINDS, Fleet, FleetFault, ProjectResult, Settings, Sighting
from compileci.results.header import Problem
from compileci.sharding.split import split
from compileci.tools.fleet.listing import Member

#: By project, its seconds. Only a whole fleet writes it, so that all shards split alike.
_TIMES = "times.json"
_SECONDS = TypeAdapter(dict[str, NonNegativeFloat], config={"allow_inf_nan": False})


def choose_shard(members: list[Member], out: Path, shard: tuple[int, int]) -> list[Member]:
    """Return the projects of one shard. One without a measured time counts as a middling one."""
    measured = _read_times(out)
    usual = statistics.median(measured.values()) if measured else 1.0
    parts = split({each.name: measured.get(each.name, usual) for each in members}, shard[1])
    return [each for each in members if each.name in parts[shard[0] - 1]]


def save_times(fleet: Fleet, out: Path) -> None:
    times = {each.name: round(each.seconds, 1) for each in fleet.projects if each.tests}
    files.replace(out / _TIMES, json.dumps(_read_times(out) | times, indent=1).encode())


def _read_times(out: Path) -> dict[str, float]:
    with suppress(OSError, ValueError):
        return _SECONDS.validate_json((out / _TIMES).read_bytes())
    return {}


def read_result(member: Member, settings: Settings, out: Path) -> ProjectResult:
    """Return a project's result. One that is missing, or is of another run, makes it broken."""
    try:
        result = ProjectResult.read(out, member.name)
        if (result.name, result.settings, result.entry) == (member.name, settings, member.digest):
            return result
        message = "its result is of other builds, another cell or another entry"
    except UnreadableError as error:
        is_there = (ProjectResult.folder(out, member.name) / "result.json").exists()
        message = f"its result cannot be read: {error}" if is_there else "it has no result"
    problems = [Problem(message=message)]
    return ProjectResult(name=member.name, settings=settings, entry="", problems=problems)


def fold(results: list[ProjectResult], settings: Settings, out: Path) -> Fleet:
    return Fleet(
        settings=settings,
        regressions=_merge((s for result in results for s in result.regressions), out),
        fixed=_merge((s for result in results for s in result.fixed), out),
        broken=[result.name for result in results if result.is_broken],
        projects=results,
    )


def _merge(sightings: Iterable[Sighting], out: Path) -> list[FleetFault]:
    """Return each fault once, the most widespread first."""
    by_fingerprint = defaultdict(list)
    for sighting in sightings:
        by_fingerprint[sighting.fingerprint].append(sighting)
    faults = [_make_fault(each, out) for each in by_fingerprint.values()]
    return sorted(
        faults, key=lambda f: (-len(f.projects), KINDS.index(f.kind), -len(f.sightings), f.cause)
    )


def _make_fault(sightings: list[Sighting], out: Path) -> FleetFault:
    sightings = sorted(sightings, key=lambda each: (not each.needs_only_torch, not each.script))
    first, folder = sightings[0], ProjectResult.folder(out, sightings[0].project)
    return FleetFault(
        cause=first.cause,
        kind=first.kind,
        projects=sorted({each.project for each in sightings}),
        script=str(folder / first.script) if first.script else None,
        draft=str(folder / first.draft) if first.draft else None,
        needs_only_torch=first.needs_only_torch,
        sightings=sightings,
    )
