"""Describe how the backend decomposes and lowers each operator.

A project can rearrange these tables with torch's own functions, as `make_fallback` does.
"""

from __future__ import annotations

import functools
import gc
import importlib
import types
from typing import Any

from compileci.harness.keys import describing

_OF_AOT_AUTOGRAD = (("torch._decomp", "decomposition_table"),)
_OF_INDUCTOR = (
    ("torch._inductor.decomposition", "decompositions"),
    ("torch._inductor.lowering", "lowerings"),
)
#: What each table held when it was last digested, and that digest.
_described: dict[str, tuple[list[object], str]] = {}


def digest_tables(*, with_inductor: bool) -> list[str]:
    """Return a digest of each table."""
    found = []
    for module, name in _OF_AOT_AUTOGRAD + (_OF_INDUCTOR if with_inductor else ()):
        table = getattr(importlib.import_module(module), name)
        held, before = [*table, *table.values()], _described.get(name, ([], ""))[0]
        if not describing.are_same_objects(held, before):
            _described[name] = held, _digest_table(table)
        found.append(_described[name][1])
    return found


def _digest_table(table: dict[Any, Any]) -> str:
    # Inductor adds a fallback for each operator that it finds without a lowering, to no effect.
    own = (pair for pair in table.items() if not getattr(pair[1], "_is_fallback_handler", False))
    return describing.digest(
        sorted((_name_of(op), _digest_handler(handler)) for op, handler in own)
    )


def _name_of(value: Any) -> str:
    return f"{getattr(value, 'namespace', '')} {getattr(value, '__name__', type(value).__name__)}"


@functools.cache
def _digest_handler(handler: Any) -> str:
    """Return a digest that tells torch's functions apart, even closures from one factory."""
    names, waiting, seen = [], [handler], set()
    while waiting:
        if type(item := waiting.pop()) is str:
            names.append(item)
        elif type(item) is types.FunctionType and item not in seen:
            seen.add(item)
            names.append(f"{item.__name__}:{item.__code__.co_firstlineno}")
            waiting += gc.get_referents(*item.__closure__ or ())
    return describing.digest(names)
