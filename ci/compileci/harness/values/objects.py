"""Look at a user's objects without running any of their code.

`isinstance`, `getattr` and `repr` all can: a placeholder for an optional package answers them by
importing it, or by raising. So everything here goes through the object's type.
"""

from __future__ import annotations

import sys
import threading
import types
from contextlib import suppress
from typing import Any

#: Test tools, whose objects belong to the test run and are no data of a call.
_TOOLS = frozenset({"_pytest", "pluggy", "pytest_mock", "mock", "hypothesis", "compileci"})


def is_a(value: object, kinds: Any) -> bool:
    """Do what `isinstance` does, but never ask the object for its `__class__`."""
    return issubclass(type(value), kinds)


def package_of(kind: type | types.FunctionType) -> str:
    """Return the top-level package that defines a class or a function."""
    return str(kind.__module__).partition(".")[0]


def is_machinery(kind: type | types.FunctionType) -> bool:
    """Return whether a class is Python's own or a test tool's, as a lock's or a mock's is."""
    package = package_of(kind)
    return package in sys.stdlib_module_names or package in _TOOLS


def own_dict(value: object) -> dict[str, Any]:
    """Return an object's `__dict__`, or an empty dict."""
    try:
        base: Any = threading.local if is_a(value, threading.local) else object
        found = base.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if is_a(found, dict) else {}


def slots(kind: type) -> dict[str, Any]:
    """Return the descriptors of a class's `__slots__`, by name."""
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }


def attributes(value: object) -> dict[str, Any]:
    """Return what an object holds in its `__dict__` and its slots."""
    found = dict(own_dict(value))
    for name, member in slots(type(value)).items():
        with suppress(AttributeError):
            found[name] = member.__get__(value)
    return found


def set_attribute(value: object, name: str, held: object) -> None:
    """Set an attribute, even on a frozen object, and without calling any `__setattr__`."""
    if is_a(value, type):
        type.__setattr__(value, name, held)
    elif member := slots(type(value)).get(name):
        member.__set__(value, held)
    else:
        own_dict(value)[name] = held


def cells(function: types.FunctionType) -> dict[str, Any]:
    """Return the variables that a closure has captured."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def tuple_like(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """Return a tuple of the same class with other items, without calling its constructor."""
    kind = type(original)
    is_built_in = "n_fields" in vars(kind)  # as `torch.return_types` are
    return kind(items) if is_built_in else tuple.__new__(kind, items)
