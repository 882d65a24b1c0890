"""Sum up what a library's modules hold, quickly enough to do it for every call."""

from __future__ import annotations

import itertools
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from compileci.harness.values import objects
from compileci.harness.values.objects import is_a
from compileci.harness.values.walking import NUMBERS

_CONTAINERS = (dict, list, set, OrderedDict, defaultdict, Counter, deque)
_PLAIN = (*NUMBERS, str, type(None))
_NAMED = (types.ModuleType, types.FunctionType)


def count_held_values(module: str) -> int:
    """Count a module's variables that are set, and their items. Filling a cache adds to that."""
    values = [value for owner in _owners([module]) for value in _variables(owner).values()]
    items = sum(len(value) for value in values if type(value) in _CONTAINERS)
    return items + sum(value is not None for value in values)


def plain_settings(modules: list[str]) -> dict[str, str]:
    """Return the numbers, strings and lengths of lists that these modules hold, by their paths.

    They mean the same in another process.
    """
    found: dict[str, str] = {}
    for owner in _owners(modules):
        kind = owner if is_a(owner, type) else type(owner)
        prefix = owner.__name__ if is_a(owner, _NAMED) else vars(type)["__name__"].__get__(kind)
        for name, value in _variables(owner).items():
            held = [(name, value)]
            if type(value) is list:
                held = [(name, len(value)), *((f"{name}[{n}]", v) for n, v in enumerate(value[:8]))]
            elif type(value) is dict:
                items = itertools.islice(value.items(), 100)
                held = [(f"{name}[{key}]", v) for key, v in items if type(key) is str]
            found |= {f"{prefix}.{path}": repr(v)[:80] for path, v in held if type(v) in _PLAIN}
    return found


def _owners(modules: list[str]) -> list[Any]:
    """Return the modules, and the classes, functions and objects of theirs that they hold."""
    found = [sys.modules[name] for name in modules if name in sys.modules]
    values = (value for module in found for value in _variables(module).values())
    return [*found, *(value for value in values if home_of(value) in modules)]


def _variables(owner: Any) -> dict[str, Any]:
    held = vars(owner) if is_a(owner, type) else objects.own_dict(owner)
    return {name: value for name, value in held.items() if not str(name).startswith("__")}


def home_of(value: Any) -> object:
    """Return the name of the module that defines a function, a class or an object's class."""
    if is_a(value, types.FunctionType):
        return value.__module__
    # Past its metaclass: a placeholder for an optional package may raise at any touch.
    return vars(type)["__module__"].__get__(value if is_a(value, type) else type(value))
