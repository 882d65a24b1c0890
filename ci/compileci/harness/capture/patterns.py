"""From patterns such as `mylib.ops.*` to the functions and modules that they name."""

from __future__ import annotations

import fnmatch
import importlib
import inspect
import itertools
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch

#: Importing one of these could run tests or a build.
_NOT_LIBRARY = ("_*", "test", "tests", "test_*", "*_test", "conftest", "setup")


class PatternError(Exception):
    """A pattern matches nothing."""


@dataclass(eq=False)
class Subject:
    """A public function, or a subclass of `nn.Module`."""

    target: Any
    #: Every public dotted name that it has, the shortest first.
    names: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What reports call it."""
        return self.names[0]

    @property
    def is_module(self) -> bool:
        """Whether it is a class, whose `forward` is then watched."""
        return isinstance(self.target, type)

    @property
    def function(self) -> Any:
        """The Python function that a call of it runs, if there is one."""
        found = self.target.forward if self.is_module else self.target
        found = inspect.unwrap(found, stop=inspect.isfunction)
        lazy = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        return found if inspect.isfunction(found) and not found.__code__.co_flags & lazy else None


@dataclass
class Matches:
    """What a suite's patterns come to."""

    subjects: list[Subject] = field(default_factory=list)
    #: The modules in which they could not look, each with the first line of its error.
    unimportable: dict[str, str] = field(default_factory=dict)


def matches(patterns: list[str]) -> Matches:
    """The subjects that a pattern matches, and no pattern with `!` in front does."""
    found: dict[int, Subject] = {}
    unimportable: dict[str, str] = {}
    for pattern in (pattern for pattern in patterns if not pattern.startswith("!")):
        matched = list(_matches(pattern, unimportable))
        if not matched and unimportable:
            listed = "; ".join(f"{name} ({reason})" for name, reason in unimportable.items())
            raise PatternError(
                f"the pattern '{pattern}' matches nothing, and these cannot be imported: {listed}"
            )
        if not matched:
            raise PatternError(
                f"the pattern '{pattern}' matches no public function or nn.Module of that package"
                + (f"; for all of a module, write '{pattern}.*'" if "*" not in pattern else "")
            )
        for name, target in matched:
            names = found.setdefault(id(target), Subject(target)).names
            names[:] = sorted({*names, name}, key=lambda text: (len(text), text))
    kept, ignored = list(found.values()), set()
    for pattern in (pattern for pattern in patterns if pattern.startswith("!")):
        dropped = [s for s in found.values() if fnmatch.filter(s.names, pattern[1:])]
        modules = {name for name in unimportable if fnmatch.fnmatchcase(f"{name}.*", pattern[1:])}
        ignored |= modules
        if not (dropped or modules):
            raise PatternError(f"the pattern '{pattern}' excludes nothing that the others match")
        kept = [subject for subject in kept if subject not in dropped]
    if not kept:
        raise PatternError("the patterns with '!' exclude everything")
    return Matches(
        sorted(kept, key=lambda subject: subject.name),
        {name: reason for name, reason in unimportable.items() if name not in ignored},
    )


def _matches(pattern: str, unimportable: dict[str, str]) -> Iterator[tuple[str, Any]]:
    *parents, _ = pattern.split(".")
    package = ".".join(itertools.takewhile(lambda part: "*" not in part, parents))
    try:
        top = importlib.import_module(package)
    except ModuleNotFoundError as error:
        if not f"{package}.".startswith(f"{error.name}."):
            raise
        raise PatternError(
            f"the pattern '{pattern}' matches nothing: there is no module '{error.name}'. "
            "Is `project` set in matrix.yaml?"
        ) from None
    modules = _modules(package, top, unimportable) if "*" in pattern else [(package, top)]
    for path, module in modules:
        for name, target in list(vars(module).items()):
            if name.startswith("_") or not fnmatch.fnmatchcase(f"{path}.{name}", pattern):
                continue
            exported = "*" not in pattern or name in getattr(module, "__all__", ())
            if _is_callable(target) and _is_defined_in(package, target, exported=exported):
                yield f"{path}.{name}", target


def _modules(path: str, module: Any, unimportable: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """A package and all that is public below it. What fails to import goes into `unimportable`."""
    yield path, module
    for child in pkgutil.iter_modules(getattr(module, "__path__", ())):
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


def _is_callable(target: Any) -> bool:
    if isinstance(target, type):
        forward = getattr(target, "forward", None)
        return issubclass(target, torch.nn.Module) and forward is not torch.nn.Module.forward
    return callable(target) and hasattr(target, "__name__")


def _is_defined_in(package: str, target: Any, *, exported: bool) -> bool:
    """A name that the package merely imports is not its own, unless this is its public home."""
    home = str(getattr(target, "__module__", ""))
    if home.partition(".")[0] != package.partition(".")[0]:
        return False
    return exported or "._" in home or f"{home}.".startswith(f"{package}.")
