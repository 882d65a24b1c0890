"""Resolve patterns such as `mylib.ops.*` to the subjects that they name.

Only the module that a pattern spells out is imported for that. Those below it are searched once
something else has imported them.
"""

from __future__ import annotations

import fnmatch
import functools
import importlib
import itertools
import pkgutil
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from compileci.harness.capture.subjects import members
from compileci.harness.capture.subjects.index import Subject
from compileci.harness.runtime import isolation
from compileci.harness.values.objects import is_a, own_dict

#: Modules that are no part of a library's interface.
_NOT_LIBRARY = ("_*", "test", "tests", "test_*", "*_test", "conftest", "setup")


class PatternError(Exception):
    """A pattern matches nothing."""


@dataclass(frozen=True)
class _PublicName:
    """A public name of a module, and what it stands for."""

    path: str
    target: Any
    #: Whether the name exists whenever its target does, whatever else the tests import.
    is_certain: bool = True
    #: A pattern for the subjects to take, which may be only some of a class's methods.
    only: str = "*"


class SubjectSearch:
    """The subjects that some pattern matches so far, and no pattern with `!` in front does."""

    def __init__(self, patterns: list[str]) -> None:
        """Search what is imported. Raise PatternError for a pattern that can never match."""
        self._wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
        self._unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
        self.packages = {pattern.partition(".")[0] for pattern in self._wanted}
        self.subjects: list[Subject] = []
        #: The classes that a pattern with `!` names. What they inherit is left alone too.
        self.excluded: set[type] = set()
        #: Each is told of the subjects that a later search adds.
        self.listeners: list[Callable[[list[Subject]], None]] = []
        self._modules: dict[str, bool] = {}
        #: By package, the last names of its modules that are imported now.
        self._imported: dict[str, list[str]] = {}
        self._searched: dict[tuple[str, int], object] = {}
        self._found: dict[object, Subject] = {}
        self._whole_classes: set[type] = set()
        self._uncertain: set[str] = set()
        self._matching: set[str] = set()
        for pattern in self._wanted:
            _import_spelt_out_module(pattern)
        self.update()
        self._refuse_idle_patterns(patterns)

    @property
    def modules(self) -> dict[str, bool]:
        """Return whether each module is imported. Of a package that is not, no part is listed."""
        return {
            name: is_imported
            for name, is_imported in self._modules.items()
            if not any(fnmatch.fnmatchcase(f"{name}.*", each) for each in self._unwanted)
        }

    def forget(self, module: object) -> None:
        """Have the next update search a module again, since its code has run again."""
        self._searched = {key: each for key, each in self._searched.items() if each is not module}

    def update(self) -> None:
        """Search the modules that have been imported since the last time."""
        self._imported = defaultdict(list)
        for path, module in list(sys.modules.items()):
            if path.partition(".")[0] in self.packages and is_a(module, types.ModuleType):
                self._imported[path.rpartition(".")[0]].append(path.rpartition(".")[2])
        by_pattern = {pattern: list(self._find_names(pattern)) for pattern in self._wanted}
        names = list(itertools.chain(*by_pattern.values()))
        self._whole_classes |= {n.target for n in names if is_a(n.target, type) and n.only == "*"}
        new: dict[object, Subject] = {}
        for pattern, matched in by_pattern.items():
            for name in matched:
                for subject in members.subjects_of(name.path, name.target, self._whole_classes):
                    if fnmatch.fnmatchcase(subject.name, name.only):
                        self._matching.add(pattern)
                        self._uncertain.update(() if name.is_certain else subject.names)
                        self._add(subject, new)
        self._found |= new
        added = self._without_the_unwanted(self._merge_partials(list(new.values())), names)
        self.subjects += added
        for tell in self.listeners:
            tell(added)

    def _add(self, subject: Subject, new: dict[object, Subject]) -> None:
        """Add a subject, or add its names to the same one. An earlier search's keeps its first."""
        key = subject.functions, subject.owner, subject.partial
        if known := self._found.get(key):
            known.names += [name for name in subject.names if name not in known.names]
        else:
            names = new.setdefault(key, subject).names
            every = {*names, *subject.names}
            names[:] = sorted(every, key=lambda name: (name in self._uncertain, len(name), name))

    def _merge_partials(self, subjects: list[Subject]) -> list[Subject]:
        """Turn each partial of a subject into one more name of it, as their calls look the same."""
        kept = []
        for subject in subjects:
            if subject.partial and (plain := self._found.get((subject.functions, None, None))):
                plain.names += subject.names
            else:
                kept.append(subject)
        return sorted(kept, key=lambda subject: subject.name)

    def _without_the_unwanted(
        self, subjects: list[Subject], names: list[_PublicName]
    ) -> list[Subject]:
        dropped: set[Subject] = set()
        for pattern in self._unwanted:
            classes = [
                name
                for name in names
                if is_a(name.target, type) and fnmatch.fnmatchcase(name.path, pattern)
            ]
            both = [pattern, *(f"{name.path}.*" for name in classes)]
            matched = {s for s in subjects if any(fnmatch.filter(s.names, p) for p in both)}
            self._matching.update([f"!{pattern}"] if matched or classes else [])
            self.excluded |= {name.target for name in classes}
            dropped |= matched
        return [subject for subject in subjects if subject not in dropped]

    def _refuse_idle_patterns(self, patterns: list[str]) -> None:
        waiting = [name for name, is_imported in self._modules.items() if not is_imported]
        for pattern in patterns:
            if pattern in self._matching or any(_may_reach(pattern, name) for name in waiting):
                continue
            if pattern.startswith("!"):
                raise PatternError(
                    f"the pattern '{pattern}' excludes nothing that the others match"
                )
            hint = f"; for all of a module, write '{pattern}.*'" if "*" not in pattern else ""
            raise PatternError(
                f"the pattern '{pattern}' matches no public function, method or nn.Module of that "
                f"package{hint}"
            )
        if not self.subjects and all(self.modules.values()):
            raise PatternError("the patterns with '!' exclude everything")

    def _find_names(self, pattern: str) -> Iterator[_PublicName]:
        """Yield the public names that may match a pattern, in the modules not searched yet."""
        package = _spelt_out_part(pattern)
        top = sys.modules[package] if package in sys.modules else _class_at(package)
        modules = self._walk(package, top) if "*" in pattern else [(package, top)]
        for path, module in modules:
            if (pattern, id(module)) in self._searched:
                continue
            self._searched[pattern, id(module)] = module
            if is_a(module, type):
                yield _PublicName(package, module, only=pattern)
            elif path.rpartition(".")[2].startswith("_") and path != package:
                home = path.rpartition(".")[0]
                yield from _names_in(home, _served_from(module, sys.modules[home]), pattern)
            else:
                yield from _names_in(path, module, pattern)

    def _walk(self, path: str, module: object) -> Iterator[tuple[str, object]]:
        """Yield a package and its public submodules, as far as they are imported.

        A private one comes too if the package has a `__getattr__`, which may serve its names.
        """
        yield path, module
        held, imported = own_dict(module), self._imported.get(path, [])
        for child in sorted({*imported, *_list_children(tuple(held.get("__path__", ())))}):
            name = f"{path}.{child}"
            found = sys.modules.get(name) if child in imported else None
            # A package may enter any other module in `sys.modules`, under a name of its own.
            if own_dict(found).get("__name__", name) != name:
                continue
            if _is_library(child):
                self._modules[name] = self._modules.get(name) or found is not None
                yield from self._walk(name, found) if found is not None else ()
            elif found is not None and child.startswith("_") and "__getattr__" in held:
                yield name, found


def _served_from(private: object, package: object) -> object:
    """Return a namespace of those names of a private module that its package gives out."""
    served = {}
    for name, target in dict(own_dict(private)).items():
        is_its_own = members.defining_module(target) == own_dict(private)["__name__"]
        with suppress(Exception), isolation.quietly():
            if is_its_own and not name.startswith("_") and getattr(package, name) is target:
                served[name] = target
    return types.SimpleNamespace(**served)


@functools.cache
def _is_library(module: str) -> bool:
    return not any(fnmatch.fnmatchcase(module, pattern) for pattern in _NOT_LIBRARY)


@functools.cache
def _list_children(folders: tuple[str, ...]) -> list[str]:
    return [child.name for child in pkgutil.iter_modules(folders)]


def _spelt_out_part(pattern: str) -> str:
    """Return the module or class before a pattern's first `*`, or before its last name."""
    *parents, _ = pattern.split(".")
    return ".".join(itertools.takewhile(lambda part: "*" not in part, parents))


def _may_reach(pattern: str, module: str) -> bool:
    """Return whether a pattern could match a name in a module or below it."""
    start, star, _ = pattern.removeprefix("!").partition("*")
    return start.startswith(f"{module}.") or bool(star and f"{module}.".startswith(start))


def _import_spelt_out_module(pattern: str) -> None:
    package = _spelt_out_part(pattern)
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if not f"{package}.".startswith(f"{error.name}."):
            raise
        if not is_a(_class_at(package), type):
            raise PatternError(
                f"the pattern '{pattern}' matches nothing: there is no module '{error.name}'. "
                "Is `project` set in matrix.yaml?"
            ) from None


def _names_in(path: str, module: object, pattern: str) -> Iterator[_PublicName]:
    """Yield a module's public names that a pattern matches, and the classes that it may enter."""
    held, package = dict(own_dict(module)), _spelt_out_part(pattern)
    is_lazy = hasattr(type(module), "__getattr__")  # it gains each name at its first use
    for name, target in held.items():
        exported = "*" not in pattern or name in held.get("__all__", ())
        home = members.defining_module(target) or path
        if name.startswith("_") or not _is_defined_in(package, home, exported=exported):
            continue
        is_certain = f"{home}.".startswith(f"{path}.") and not is_lazy
        if fnmatch.fnmatchcase(f"{path}.{name}", pattern):
            yield _PublicName(f"{path}.{name}", target, is_certain)
        elif is_a(target, type):
            yield _PublicName(f"{path}.{name}", target, is_certain, only=pattern)


def _class_at(path: str) -> object:
    """Return the object at a dotted path, if its module has been imported already."""
    module, _, name = path.rpartition(".")
    return own_dict(sys.modules.get(module)).get(name)


def _is_defined_in(package: str, home: str, *, exported: bool) -> bool:
    """Return whether an object of the module `home` is the package's own.

    An object that the package merely imports is not, unless the package is its public home.
    """
    if home.partition(".")[0] != package.partition(".")[0]:
        return False
    return exported or "._" in home or f"{home}.".startswith(f"{package}.")
