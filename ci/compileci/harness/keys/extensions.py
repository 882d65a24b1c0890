"""Find what a project has put into torch's backend: a lowering, a pattern or a patch.

Such code runs only while the backend works, so tracing alone would never meet it.
"""

from __future__ import annotations

import builtins
import functools
import gc
import operator
import re
import sys
import types
from pathlib import Path
from typing import Any

from compileci.harness.keys import describing
from compileci.harness.keys.describing import NoKeyError
from compileci.protocol.keys import OWN_BACKEND

#: The backend's modules, and those whose functions it finds in a graph and traces through.
_WATCHED = re.compile(
    r"torch(\.(_inductor|_functorch|_decomp|_refs|_prims)\b.*"
    r"|\.(_meta_registrations|_tensor|functional|nn\.functional))?"
)
_NAMES_THE_BACKEND = re.compile(
    rb"\b(_inductor|_functorch)\b(?!(\.| import )config\b)|\b_(decomp|refs|prims)\b"
)
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib/python3[^/]*/")
_HAS_HANDLERS = re.compile("Pass$|Entry$")
_NO_TABLES = (sys.modules, vars(builtins))
_MUTABLE = (dict, list, set)
_FIXED = (tuple, functools.partial, staticmethod, classmethod, property, types.CellType)


class _Tables:
    """Walks the watched modules once, and afterwards looks only at what is new in them."""

    def __init__(self) -> None:
        #: By their ids, so that no other object gets one of these.
        self._seen: dict[int, object] = {}
        self._tables: list[object] = []
        #: All that they held the last time.
        self._held: list[object] = []
        #: The ids of foreign code, and of the closures and tuples around it.
        self._foreign: set[int] = set()

    def hold_foreign_code(self) -> bool:
        """Return whether any of them does so now."""
        for module in _watched_modules():
            self._visit(vars(module))
        held = gc.get_referents(*self._tables)
        # This is several times as fast as looking each one up, and mostly nothing has changed.
        if len(held) != len(self._held) or any(map(operator.is_not, held, self._held)):
            walked, self._held = len(self._tables), held
            for item in [each for each in held if id(each) not in self._seen]:
                self._visit(item)
            if len(self._tables) > walked:
                self._held = []
                return self.hold_foreign_code()
        return bool(self._foreign) and not self._foreign.isdisjoint(map(id, held))

    def _visit(self, item: Any) -> bool:
        """Return whether an object is foreign code or wraps some. Tables are looked into later."""
        if id(item) not in self._seen:
            self._seen[id(item)] = item
            is_code = callable(item) and type(item) is not types.BuiltinFunctionType
            if (is_code and describing.is_foreign(item)) or any(map(self._visit, _parts(item))):
                self._foreign.add(id(item))
            elif issubclass(type(item), _MUTABLE) and not any(item is e for e in _NO_TABLES):
                self._tables.append(item)
        return id(item) in self._foreign


def _parts(item: Any) -> list[Any]:
    kind = type(item)
    if kind is types.FunctionType:
        return list(item.__closure__ or ())
    if issubclass(kind, type):  # what a mapping proxy refers to is the class's own dict
        return gc.get_referents(vars(item)) if _WATCHED.fullmatch(str(item.__module__)) else []
    if kind.__module__ == "torch._inductor.pattern_matcher" and _HAS_HANDLERS.search(kind.__name__):
        return [getattr(item, "__dict__", None)]
    return gc.get_referents(item) if issubclass(kind, _FIXED) else []


_tables = _Tables()


def refuse_any() -> None:
    """Raise NoKeyError if code from outside torch is among the backend's tables and functions."""
    if _tables.hold_foreign_code():
        raise NoKeyError(OWN_BACKEND)


def files_that_name_the_backend() -> list[str]:
    """Digest the project's modules that may rearrange those tables with no code of their own."""
    return _digests(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _digests(_modules: int) -> list[str]:
    files = (
        getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ("torch", "compileci")
    )
    return sorted({_digest_of(file) for file in files if isinstance(file, str)} - {""})


@functools.cache
def _digest_of(file: str) -> str:
    if _INSTALLED.search(file) or not (file.endswith(".py") and Path(file).is_file()):
        return ""
    source = Path(file).read_bytes()
    return describing.digest(source) if _NAMES_THE_BACKEND.search(source) else ""


def _watched_modules() -> list[types.ModuleType]:
    return _watched_among(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _watched_among(_modules: int) -> list[types.ModuleType]:
    return [module for name, module in list(sys.modules.items()) if _WATCHED.fullmatch(name)]
