"""Find what a project has put into torch's backend: a lowering, a pattern or a patch.

Such code runs only while the backend works, so tracing alone would never meet it.
"""

from __future__ import annotations

import builtins
import functools
import gc
import re
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compileci.harness.keys import describing
from compileci.harness.keys.describing import NoKeyError, are_same_objects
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
_IGNORED_TABLES = (sys.modules, vars(builtins))
_TYPES_WITHOUT_CODE = {str, int, float, bool, type(None), types.BuiltinFunctionType}
_BATCH_SIZE = 20
_MUTABLE = (dict, list, set)
_IMMUTABLE = (tuple, functools.partial, staticmethod, classmethod, property, types.CellType)


@dataclass
class _TableBatch:
    """Some tables, with all that they held when they were last looked into."""

    tables: list[object] = field(default_factory=list)
    held: list[object] = field(default_factory=list)
    has_foreign_code: bool = False


class _BackendTables:
    """Walks the watched modules once, and afterwards looks only at the tables that have changed."""

    def __init__(self) -> None:
        #: Each object by its id, kept so that no other gets that id, and whether it wraps foreign
        #: code.
        self._seen: dict[int, tuple[object, bool]] = {}
        self._batches = [_TableBatch()]
        self._module_count = 0

    def has_foreign_code(self) -> bool:
        """Return whether any table now holds code that is neither torch's nor Python's."""
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            for name, module in list(sys.modules.items()):
                if _WATCHED.fullmatch(name):
                    self._visit(vars(module))
        for batch in self._batches:  # which grow meanwhile
            while not are_same_objects(held := gc.get_referents(*batch.tables), batch.held):
                batch.held, batch.has_foreign_code = held, sum(map(self._visit, held)) > 0
        return any(batch.has_foreign_code for batch in self._batches)

    def _visit(self, item: Any) -> bool:
        """Return whether an object is foreign code or wraps some. Tables are looked into later."""
        if type(item) in _TYPES_WITHOUT_CODE:
            return False
        if (identity := id(item)) not in self._seen:
            self._seen[identity] = item, False
            is_foreign_code = callable(item) and describing.is_foreign(item)
            if is_foreign_code or any(map(self._visit, _immutable_parts(item))):
                self._seen[identity] = item, True
            elif issubclass(type(item), _MUTABLE) and not any(
                item is each for each in _IGNORED_TABLES
            ):
                if len(self._batches[-1].tables) == _BATCH_SIZE:
                    self._batches.append(_TableBatch())
                self._batches[-1].tables.append(item)
        return self._seen[identity][1]


def _immutable_parts(item: Any) -> list[Any]:
    """Return the objects that a function, a class, a pattern or an immutable wrapper holds."""
    kind = type(item)
    if kind is types.FunctionType:
        return list(item.__closure__ or ())
    if issubclass(kind, type):  # what a mapping proxy refers to is the class's own dict
        return gc.get_referents(vars(item)) if _WATCHED.fullmatch(str(item.__module__)) else []
    if kind.__module__ == "torch._inductor.pattern_matcher" and _HAS_HANDLERS.search(kind.__name__):
        return [getattr(item, "__dict__", None)]
    return gc.get_referents(item) if issubclass(kind, _IMMUTABLE) else []


_tables = _BackendTables()


def refuse_foreign_code() -> None:
    """Raise NoKeyError if code from outside torch is among the backend's tables and functions."""
    if _tables.has_foreign_code():
        raise NoKeyError(OWN_BACKEND)


def digest_files_naming_the_backend() -> list[str]:
    """Digest the project's modules that may rearrange those tables with no code of their own."""
    return _digest_files(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _digest_files(_module_count: int) -> list[str]:
    """Digest the imported files that name the backend. The argument only renews the cache."""
    files = (
        getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ("torch", "compileci")
    )
    return sorted({_digest_file(file) for file in files if isinstance(file, str)} - {""})


@functools.cache
def _digest_file(file: str) -> str:
    """Digest a source file of the project that names the backend. Any other gives ""."""
    if _INSTALLED.search(file) or not (file.endswith(".py") and Path(file).is_file()):
        return ""
    source = Path(file).read_bytes()
    return describing.digest(source) if _NAMES_THE_BACKEND.search(source) else ""
