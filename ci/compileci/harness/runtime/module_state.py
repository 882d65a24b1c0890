"""Save and restore what a library keeps outside a call's arguments."""

from __future__ import annotations

import itertools
import os
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import torch

from compileci.harness.values import objects
from compileci.harness.values.arrays import raw_access
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import has_values
from compileci.harness.values.walking import NUMBERS

_CONTAINERS = (dict, list, set, OrderedDict, defaultdict, Counter, deque)
_PLAIN = (*NUMBERS, str, type(None))
_NAMED = (types.ModuleType, types.FunctionType)
_LARGE_BYTES = 1 << 20


class GlobalsSnapshot:
    """The variables of some modules, of their classes and objects, and what those hold."""

    def __init__(self, modules: list[str]) -> None:
        self._owners = [(owner, _variables(owner)) for owner in _owners(modules)]
        values = [value for _, held in self._owners for value in held.values()]
        self._containers = [(value, value.copy()) for value in values if type(value) in _CONTAINERS]
        with raw_access():
            self._tensors = [
                (value, value.clone()) for value in values if _is_a_small_tensor(value)
            ]

    def restore(self) -> None:
        """Put every variable back as it was."""
        for owner, held in self._owners:
            for name, value in held.items():
                if not is_a(owner, type):
                    objects.own_dict(owner)[name] = value
                elif vars(owner).get(name) is not value:
                    type.__setattr__(owner, name, value)
        for container, items in self._containers:
            container.clear()
            (container.extend if is_a(container, (list, deque)) else container.update)(items)
        with raw_access():
            for tensor, values in self._tensors:
                if tensor.shape == values.shape and not torch.equal(tensor, values):
                    tensor.data.copy_(values)


def count_held_values(module: str) -> int:
    """Count a module's variables that are set, and their items. Filling a cache adds to that."""
    values = [value for owner in _owners([module]) for value in _variables(owner).values()]
    items = sum(len(value) for value in values if type(value) in _CONTAINERS)
    return items + sum(value is not None for value in values)


def settings_of(modules: list[str]) -> list[object]:
    """Return the environment and these modules' variables, in a form that `==` can compare."""
    found: list[object] = [dict(os.environ)]
    for owner in _owners(modules):
        for name, value in _variables(owner).items():
            items = value.values() if is_a(value, dict) else value
            held = list(map(_plain, items)) if type(value) in _CONTAINERS else None
            found.append((name, _plain(value), held))
    return found


def plain_settings(modules: list[str]) -> dict[str, str]:
    """Return the numbers, strings and lengths of lists that these modules hold, by their paths.

    Unlike `settings_of`, they mean the same in another process.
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


def _plain(value: Any) -> object:
    return repr(value) if type(value) in (*NUMBERS, str) else id(value)


def _owners(modules: list[str]) -> list[Any]:
    """Return the modules, and the classes, functions and objects of theirs that they hold."""
    found = [sys.modules[name] for name in modules if name in sys.modules]
    values = (value for module in found for value in _variables(module).values())
    return [*found, *(value for value in values if _home_of(value) in modules)]


def _variables(owner: Any) -> dict[str, Any]:
    held = vars(owner) if is_a(owner, type) else objects.own_dict(owner)
    return {name: value for name, value in held.items() if not str(name).startswith("__")}


def _home_of(value: Any) -> object:
    """Return the name of the module that defines a function, a class or an object's class."""
    if is_a(value, types.FunctionType):
        return value.__module__
    # Past its metaclass: a placeholder for an optional package may raise at any touch.
    return vars(type)["__module__"].__get__(value if is_a(value, type) else type(value))


def _is_a_small_tensor(value: Any) -> bool:
    if not (is_a(value, torch.Tensor) and has_values(value)):
        return False
    is_plain = value.layout == torch.strided and value.is_contiguous()
    return bool(is_plain and value.nbytes <= _LARGE_BYTES)
