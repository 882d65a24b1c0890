"""The answer: the tests whose result on trunk says nothing about the change."""

from __future__ import annotations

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


def affected(change: Change, used: Mapping[str, Footprint], given: Circumstances) -> set[str]:
    """Of the owners of these footprints. Raises EverythingAffected if that is the answer."""
    _require_the_same_import(change, used[COLLECTING])
    edits = Edits(change, used, given.files.values(), given.variables)
    _require_the_same_modules(change, *given.modules)
    changed = edits.keys | _of_subjects(change, edits, given.subjects)
    takers, shared = edits.by_source.takers(), SharedWork(change, edits, used)
    if given.scripts or takers & used[COLLECTING].code:
        changed |= edits.by_source.keys

    def is_affected(footprint: Footprint) -> bool:
        if footprint.doubt or footprint.read & change.files or footprint.code & changed:
            return True
        return bool(footprint.code & takers and footprint.code & edits.by_source.keys)

    found: set[str] = set()
    left = {owner: footprint for owner, footprint in used.items() if owner != COLLECTING}
    new = {test for test in given.files.keys() & left if _is_redefined(test, given, edits, used)}
    while True:
        found |= new
        for owner in new:
            shared.add(left.pop(owner))
        changed |= shared.functions()
        helpers = found | shared.fixtures
        new = {o for o, each in left.items() if is_affected(each) or each.fixtures & helpers}
        if not new:
            return found


def _require_the_same_import(change: Change, at_import: Footprint) -> None:
    if at_import.doubt:
        raise EverythingAffected(f"importing the project or its tests {at_import.doubt}")
    if read := at_import.read & change.files:
        raise EverythingAffected(f"{min(read)} has changed, and is read on import")


def _require_the_same_modules(change: Change, before: list[str], after: list[str]) -> None:
    """Those without effects may come, go and change places."""
    if before == after:
        return
    first = [file for file in before if change.before(file).effects]
    second = [file for file in after if change.after(file).effects]
    if others := {*first} ^ {*second}:
        raise EverythingAffected(f"only one side imports {min(others)}, which runs code then")
    if first != second:
        raise EverythingAffected("modules that run code on import come in another order")


def _is_redefined(
    test: str, given: Circumstances, edits: Edits, used: Mapping[str, Footprint]
) -> bool:
    """By its file's marks or by its class, which may only inherit it. Or it was never watched."""
    file, outermost = given.files[test], test.partition("[")[0].split("::")[1:2]
    is_rebound = any((file, name) in edits.rebound for name in outermost)
    is_watched = f"{file}:{IMPORTED}" in used[COLLECTING].code
    return is_rebound or file in edits.whole_files or not is_watched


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
