"""From patterns such as `mylib.ops.*` to the subjects that they name."""

from __future__ import annotations

import fnmatch
import importlib
import itertools
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest

from compileci.harness.capture.subjects import members
from compileci.harness.capture.subjects.index import Subject
from compileci.harness.values.objects import is_a, own_dict

#: Importing one of these could run tests or a build.
_NOT_LIBRARY = ("_*", "test", "tests", "test_*", "*_test", "conftest", "setup")


class PatternError(Exception):
    """A pattern matches nothing."""


@dataclass
class Matches:
    """What a suite's patterns come to."""

    subjects: list[Subject] = field(default_factory=list)
    #: The modules in which they could not look, each with the first line of its error.
    unimportable: dict[str, str] = field(default_factory=dict)
    #: The classes that a pattern with `!` names. What they inherit is left alone too.
    excluded: set[type] = field(default_factory=set)


@dataclass(frozen=True)
class _Name:
    """A public name of a module, and what it stands for."""

    path: str
    target: Any
    #: If the pattern takes only some of a class's methods, that pattern.
    only: str = "*"


def matches(patterns: list[str]) -> Matches:
    """The subjects that a pattern matches, and no pattern with `!` in front does."""
    unimportable: dict[str, str] = {}
    by_pattern = {p: list(_names(p, unimportable)) for p in patterns if not p.startswith("!")}
    names = list(itertools.chain(*by_pattern.values()))
    whole = {name.target for name in names if is_a(name.target, type) and name.only == "*"}
    found: dict[object, Subject] = {}
    for pattern, matched in by_pattern.items():
        subjects = [
            subject
            for name in matched
            for subject in members.subjects_of(name.path, name.target, whole)
            if fnmatch.fnmatchcase(subject.name, name.only)
        ]
        if not subjects:
            raise PatternError(_why_nothing(pattern, unimportable))
        for subject in subjects:
            _add(found, subject)
    every = Matches(_with_partials_merged(list(found.values())), unimportable)
    return _without([p[1:] for p in patterns if p.startswith("!")], every, names)


def _why_nothing(pattern: str, unimportable: dict[str, str]) -> str:
    if unimportable:
        listed = "; ".join(f"{name} ({reason})" for name, reason in unimportable.items())
        return f"the pattern '{pattern}' matches nothing, and these cannot be imported: {listed}"
    hint = f"; for all of a module, write '{pattern}.*'" if "*" not in pattern else ""
    return (
        f"the pattern '{pattern}' matches no public function, method or nn.Module of that package"
        + hint
    )


def _add(found: dict[object, Subject], subject: Subject) -> None:
    names = found.setdefault((subject.functions, subject.owner, subject.partial), subject).names
    names[:] = sorted({*names, *subject.names}, key=lambda text: (len(text), text))


def _with_partials_merged(subjects: list[Subject]) -> list[Subject]:
    """A partial of a subject is one more name of it: their calls cannot be told apart."""
    plain = {s.functions: s for s in subjects if not (s.owner or s.partial)}
    kept = []
    for subject in subjects:
        if subject.partial and subject.functions in plain:
            plain[subject.functions].names += subject.names
        else:
            kept.append(subject)
    return sorted(kept, key=lambda subject: subject.name)


def _without(patterns: list[str], every: Matches, names: list[_Name]) -> Matches:
    kept, unimportable, excluded = every.subjects, dict(every.unimportable), set()
    for pattern in patterns:
        classes = [
            name
            for name in names
            if is_a(name.target, type) and fnmatch.fnmatchcase(name.path, pattern)
        ]
        both = [pattern, *(f"{name.path}.*" for name in classes)]
        dropped = {s for s in every.subjects if any(fnmatch.filter(s.names, p) for p in both)}
        modules = [name for name in every.unimportable if fnmatch.fnmatchcase(f"{name}.*", pattern)]
        if not (dropped or modules or classes):
            raise PatternError(f"the pattern '!{pattern}' excludes nothing that the others match")
        kept = [subject for subject in kept if subject not in dropped]
        excluded |= {name.target for name in classes}
        unimportable = {name: why for name, why in unimportable.items() if name not in modules}
    if not kept:
        raise PatternError("the patterns with '!' exclude everything")
    return Matches(kept, unimportable, excluded)


def _names(pattern: str, unimportable: dict[str, str]) -> Iterator[_Name]:
    *parents, _ = pattern.split(".")
    package = ".".join(itertools.takewhile(lambda part: "*" not in part, parents))
    try:
        top = importlib.import_module(package)
    except ModuleNotFoundError as error:
        if not f"{package}.".startswith(f"{error.name}."):
            raise
        if is_a(kind := _class_at(package), type):
            yield _Name(package, kind, only=pattern)
            return
        raise PatternError(
            f"the pattern '{pattern}' matches nothing: there is no module '{error.name}'. "
            "Is `project` set in matrix.yaml?"
        ) from None
    modules = _modules(package, top, unimportable) if "*" in pattern else [(package, top)]
    for path, module in modules:
        held = dict(own_dict(module))
        for name, target in held.items():
            exported = "*" not in pattern or name in held.get("__all__", ())
            home = members.home_of(target)
            if name.startswith("_") or not _is_defined_in(package, home or path, exported=exported):
                continue
            if fnmatch.fnmatchcase(f"{path}.{name}", pattern):
                yield _Name(f"{path}.{name}", target)
            elif is_a(target, type):
                yield _Name(f"{path}.{name}", target, only=pattern)


def _class_at(path: str) -> object:
    """Its module, if it has one, has been imported on the way."""
    module, _, name = path.rpartition(".")
    return own_dict(sys.modules.get(module)).get(name)


def _modules(path: str, module: Any, unimportable: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """A package and all that is public below it. What fails to import goes into `unimportable`."""
    yield path, module
    for child in pkgutil.iter_modules(own_dict(module).get("__path__", ())):
        name = f"{path}.{child.name}"
        is_library = not any(fnmatch.fnmatchcase(child.name, pattern) for pattern in _NOT_LIBRARY)
        if not is_library or name in unimportable:
            continue
        try:
            imported = importlib.import_module(name)
        except (Exception, SystemExit, pytest.skip.Exception) as error:
            unimportable[name] = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        else:
            yield from _modules(name, imported, unimportable)


def _is_defined_in(package: str, home: str, *, exported: bool) -> bool:
    """A name that the package merely imports is not its own, unless this is its public home."""
    if home.partition(".")[0] != package.partition(".")[0]:
        return False
    return exported or "._" in home or f"{home}.".startswith(f"{package}.")
