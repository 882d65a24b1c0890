"""The answer: the tests whose result on trunk says nothing about the change."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from compileci.affected.change import Change, EverythingAffected
from compileci.affected.edits import Edits
from compileci.affected.shared_work import SharedWork
from compileci.protocol.footprints import COLLECTING, IMPORTED, Footprint


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """What is known of the two runs beside their files."""

    #: By test, its file.
    files: Mapping[str, str]
    #: The checkout's modules that the collection has imported, on trunk and now.
    modules: tuple[list[str], list[str]]
    #: The environment's variables that have another value.
    variables: Collection[str] = ()
    #: The subjects that the `compile` patterns match on only one side.
    subjects: Collection[str] = ()
    #: The cell compiles functions from their source, as TorchScript does.
    scripts: bool = False


def _edits_of(
    change: Change, used: Mapping[str, Footprint], given: Circumstances
) -> tuple[Edits, set[str]]:
    """With the keys of the changed functions."""
    at_import = used[COLLECTING]
    if at_import.doubt:
        raise EverythingAffected(f"importing the project or its tests {at_import.doubt}")
    if read := at_import.read & change.files:
        raise EverythingAffected(f"{min(read)} has changed, and is read on import")
    edits = Edits(change, used, given.files.values())
    changed = edits.functions(given.variables)
    edits.require_the_same_imports(*given.modules)
    return edits, changed


def affected(change: Change, used: Mapping[str, Footprint], given: Circumstances) -> set[str]:
    """Of the owners of these footprints. Raises EverythingAffected if that is the answer."""
    edits, changed = _edits_of(change, used, given)
    changed |= _of_subjects(change, edits, given.subjects)
    scripting, shared = edits.scripting(), SharedWork(change, edits, used)
    if not scripting.isdisjoint(used[COLLECTING].code):
        changed |= edits.by_source

    def is_reached(owner: str, footprint: Footprint) -> bool:
        if footprint.doubt or footprint.read & change.files or footprint.code & changed:
            return True
        if given.scripts or footprint.code & scripting:
            return not edits.by_source.isdisjoint(footprint.code) or _is_redefined(owner)
        return _is_redefined(owner)

    def _is_redefined(test: str) -> bool:
        """Its file's marks or its class, from which it may only inherit; or it was not seen."""
        if test not in given.files:
            return False
        file, outermost = given.files[test], test.partition("[")[0].split("::")[1:2]
        is_rebound = any((file, name) in edits.rebound for name in outermost)
        is_seen = f"{file}:{IMPORTED}" in used[COLLECTING].code
        return is_rebound or file in edits.whole_files or not is_seen

    found: set[str] = set()
    others = {owner: footprint for owner, footprint in used.items() if owner != COLLECTING}
    for is_first in itertools.chain([True], itertools.repeat(False)):
        new = {
            owner
            for owner, footprint in others.items()
            if owner not in found
            if is_reached(owner, footprint) or footprint.fixtures & (found | shared.fixtures)
        }
        if not (new or is_first):
            break
        found |= new
        for owner in new:
            shared.add(used[owner])
        changed |= shared.functions()
    return found


def _of_subjects(change: Change, edits: Edits, subjects: Collection[str]) -> set[str]:
    """A call of one is compiled on only one side. Its name may be that of an alias."""
    names = {subject.rpartition(".")[2] for subject in subjects}
    outlines = change.with_any_of(names, edits.modules)
    mentions = names | {f".{name}" for name in names}
    return {
        function.key
        for outline in outlines
        for function in outline.functions
        if names.intersection(function.name.split(".")) or function.mentions & mentions
    }
