"""Resolve patterns such as `mylib.ops.*` to the subjects that they name."""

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
class PatternMatches:
    """The subjects that a suite's patterns match, and what the search has left out."""

    subjects: list[Subject] = field(default_factory=list)
    #: The modules that could not be searched, each with the first line of its error.
    unimportable: dict[str, str] = field(default_factory=dict)
    #: The classes that a pattern with `!` names. What they inherit is left alone too.
    excluded: set[type] = field(default_factory=set)


@dataclass(frozen=True)
class _PublicName:
    """A public name of a module, and what it stands for."""

    path: str
    target: Any
    #: A pattern for the subjects to take, which may be only some of a class's methods.
    only: str = "*"


def find_subjects(patterns: list[str]) -> PatternMatches:
    """Return the subjects that some pattern matches, and no pattern with `!` in front does."""
    unimportable: dict[str, str] = {}
    by_pattern = {p: list(_find_names(p, unimportable)) for p in patterns if not p.startswith("!")}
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
            raise PatternError(_explain_no_match(pattern, unimportable))
        for subject in subjects:
            _add_subject(found, subject)
    every = PatternMatches(_merge_partials(list(found.values())), unimportable)
    return _apply_exclusions([p[1:] for p in patterns if p.startswith("!")], every, names)


def _explain_no_match(pattern: str, unimportable: dict[str, str]) -> str:
    if unimportable:
        listed = "; ".join(f"{name} ({reason})" for name, reason in unimportable.items())
        return f"the pattern '{pattern}' matches nothing, and these cannot be imported: {listed}"
    hint = f"; for all of a module, write '{pattern}.*'" if "*" not in pattern else ""
    return (
        f"the pattern '{pattern}' matches no public function, method or nn.Module of that package"
        + hint
    )


def _add_subject(found: dict[object, Subject], subject: Subject) -> None:
    """Add a subject, or add its names to the same subject found earlier."""
    names = found.setdefault((subject.functions, subject.owner, subject.partial), subject).names
    names[:] = sorted({*names, *subject.names}, key=lambda text: (len(text), text))


def _merge_partials(subjects: list[Subject]) -> list[Subject]:
    """Turn each partial of a subject into one more name of it, as their calls look the same."""
    plain = {s.functions: s for s in subjects if not (s.owner or s.partial)}
    kept = []
    for subject in subjects:
        if subject.partial and subject.functions in plain:
            plain[subject.functions].names += subject.names
        else:
            kept.append(subject)
    return sorted(kept, key=lambda subject: subject.name)


def _apply_exclusions(
    patterns: list[str], every: PatternMatches, names: list[_PublicName]
) -> PatternMatches:
    """Remove what the patterns with `!` match. They come here without the `!`."""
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
    return PatternMatches(kept, unimportable, excluded)


def _find_names(pattern: str, unimportable: dict[str, str]) -> Iterator[_PublicName]:
    """Import what a pattern covers, and yield each public name that may match it."""
    *parents, _ = pattern.split(".")
    package = ".".join(itertools.takewhile(lambda part: "*" not in part, parents))
    try:
        top = importlib.import_module(package)
    except ModuleNotFoundError as error:
        if not f"{package}.".startswith(f"{error.name}."):
            raise
        if is_a(kind := _class_at(package), type):
            yield _PublicName(package, kind, only=pattern)
            return
        raise PatternError(
            f"the pattern '{pattern}' matches nothing: there is no module '{error.name}'. "
            "Is `project` set in matrix.yaml?"
        ) from None
    modules = _import_modules(package, top, unimportable) if "*" in pattern else [(package, top)]
    for path, module in modules:
        held = dict(own_dict(module))
        for name, target in held.items():
            exported = "*" not in pattern or name in held.get("__all__", ())
            home = members.defining_module(target)
            if name.startswith("_") or not _is_defined_in(package, home or path, exported=exported):
                continue
            if fnmatch.fnmatchcase(f"{path}.{name}", pattern):
                yield _PublicName(f"{path}.{name}", target)
            elif is_a(target, type):
                yield _PublicName(f"{path}.{name}", target, only=pattern)


def _class_at(path: str) -> object:
    """Return the object at a dotted path, if its module has been imported already."""
    module, _, name = path.rpartition(".")
    return own_dict(sys.modules.get(module)).get(name)


def _import_modules(
    path: str, module: Any, unimportable: dict[str, str]
) -> Iterator[tuple[str, Any]]:
    """Yield a package and its public submodules. Failed imports go into `unimportable`."""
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
            yield from _import_modules(name, imported, unimportable)


def _is_defined_in(package: str, home: str, *, exported: bool) -> bool:
    """Return whether an object of the module `home` is the package's own.

    An object that the package merely imports is not, unless the package is its public home.
    """
    if home.partition(".")[0] != package.partition(".")[0]:
        return False
    return exported or "._" in home or f"{home}.".startswith(f"{package}.")
