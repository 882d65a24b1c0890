"""Save what a library keeps outside a call's arguments, to see what changes and to put it back."""

from __future__ import annotations

import collections
import itertools
import queue
import re
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from compileci.harness.runtime import module_state, randomness
from compileci.harness.values import objects, walking
from compileci.harness.values.arrays import Array, raw_access
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import has_values

#: A variable is followed through this many of its parts, and no larger tensor is saved.
_MAX_PARTS, _MAX_BYTES = 2000, 1 << 20
#: The names under which dynamo leaves its own objects in a module.
_OF_DYNAMO = re.compile(r"__|\w*_\d+_c\d+$")
_CODE = (types.ModuleType, type, types.FunctionType, staticmethod, classmethod, property)
_CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)
_MISSING = object()


class Snapshot:
    """The variables of some modules, classes and closures, all that they hold, and the generators.

    A variable has a dotted name, such as `mylib.cache.TABLES` or `mylib.ops.scale.calls`.
    """

    def __init__(self, modules: Sequence[str], function: object = None) -> None:
        """Save the state of these modules, and the closure of a function wherever it is held."""
        self.modules, self._function = modules, function
        self._owners = dict(_find_owners(modules, function))
        self._variables = {name: _variables_of(owner) for name, owner in self._owners.items()}
        #: The name of a variable, an object that it holds, and the parts of that.
        self._held: list[tuple[str, Any, Any]] = []
        #: Whether a variable holds an iterator or a queue, which cannot be put back.
        self.has_a_stream = False
        seen: set[int] = set()
        with raw_access():
            for name, value in _by_full_name(self._variables).items():
                nodes = walking.walk({name: value}, skips=_is_no_data)
                for node in itertools.islice(nodes, _MAX_PARTS):
                    self.has_a_stream |= _is_a_stream(node.value)
                    # A module's parameters are in a dict that the walk has no node for.
                    for held in (node.holder, node.value) if node.parent else (node.value,):
                        if id(held) not in seen and (parts := _parts_of(held)) is not None:
                            seen.add(id(held))
                            self._held.append((name, held, parts))
        self.generators = randomness.default_generators()
        self.generators |= randomness.generators_in_modules(modules)
        self._states = randomness.states(self.generators)

    def retake(self) -> Snapshot:
        """Return a snapshot of the same modules as they are now."""
        return Snapshot(self.modules, self._function)

    def changed(self) -> set[str]:
        """Return the names of the variables that have been assigned or written to since."""
        then, now = _by_full_name(self._variables), self.variables()
        names = then.keys() | now.keys()
        assigned = {n for n in names if then.get(n, _MISSING) is not now.get(n, _MISSING)}
        with raw_access():
            return assigned | {name for name, held, parts in self._held if _differs(held, parts)}

    def variables(self) -> dict[str, Any]:
        """Return the present value of each variable that holds data."""
        return _by_full_name({name: _variables_of(each) for name, each in self._owners.items()})

    def restore(self) -> None:
        """Put every variable and generator back as it was."""
        for name, owner in self._owners.items():
            _assign(owner, self._variables[name], _variables_of(owner))
        with raw_access():
            for _, held, parts in self._held:
                if _differs(held, parts):
                    _put_back(held, parts)
        self.restore_generators()

    def restore_generators(self) -> None:
        randomness.restore(self.generators, self._states)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Put the saved state in force, and the present one afterwards."""
        present = self.retake()
        try:
            self.restore()
            yield
        finally:
            present.restore()


def _find_owners(modules: Sequence[str], function: object) -> Iterator[tuple[str, Any]]:
    """Yield the modules, their neighbours that they name, and their classes and functions."""
    found = {name: sys.modules[name] for name in modules if name in sys.modules}
    packages = {name.partition(".")[0] for name in found}
    for value in [each for module in found.values() for each in objects.own_dict(module).values()]:
        name = objects.own_dict(value).get("__name__") if is_a(value, types.ModuleType) else None
        if isinstance(name, str) and name.partition(".")[0] in packages:
            found.setdefault(name, value)
    waiting, seen = collections.deque(found.items()), set(map(id, found.values()))
    while waiting:
        name, owner = waiting.popleft()
        yield name, owner
        for key, value in _variables_of(owner).items():
            code = value.__func__ if type(value) in (staticmethod, classmethod) else value
            is_code = is_a(code, (type, types.FunctionType))
            if is_code and id(code) not in seen and module_state.home_of(code) in found:
                seen.add(id(code))
                waiting.append((f"{name}.{key}", code))
    if isinstance(function, types.FunctionType) and id(function) not in seen:
        yield f"{function.__module__}.{function.__qualname__}", function


def _variables_of(owner: Any) -> dict[str, Any]:
    """Return the variables of a module or class, or a function's attributes, cells and defaults."""
    found = dict(vars(owner) if is_a(owner, type) else objects.own_dict(owner))
    if is_a(owner, types.FunctionType):
        found |= objects.cells(owner)
        defaults = [*(owner.__defaults__ or ()), *(owner.__kwdefaults__ or {}).values()]
        found |= {f"<default {n}>": v for n, v in enumerate(defaults) if not walking.is_plain(v)}
    return {
        name: value
        for name, value in found.items()
        if type(name) is str and not (name[:1] == "_" and _OF_DYNAMO.match(name))
        if not walking.is_torchs_bookkeeping(name, value)
    }


def _by_full_name(variables: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        f"{owner}.{name}": value
        for owner, held in variables.items()
        for name, value in held.items()
        if not is_a(value, _CODE)
    }


def _assign(owner: Any, wanted: dict[str, Any], present: dict[str, Any]) -> None:
    """Give an owner's variables the wanted values. What an import has added stays."""
    for name in wanted.keys() | present.keys():
        value = wanted.get(name, _MISSING)
        if value is present.get(name, _MISSING) or name.startswith("<"):
            continue
        if is_a(owner, types.FunctionType) and name in owner.__code__.co_freevars:
            if value is not _MISSING:
                owner.__closure__[owner.__code__.co_freevars.index(name)].cell_contents = value
        elif value is not _MISSING:
            objects.set_attribute(owner, name, value)
        elif is_a(owner, type):
            type.__delattr__(owner, name)
        elif not is_a(present[name], _CODE):
            del objects.own_dict(owner)[name]


def _is_no_data(value: Any) -> bool:
    """Return whether a value is code, or an object of torch that compiling may change."""
    is_torchs = objects.package_of(type(value)) == "torch"
    is_data = is_a(value, (torch.Tensor, torch.nn.Module, torch.optim.Optimizer))
    return is_a(value, (types.ModuleType, type)) or (is_torchs and not is_data)


def _is_a_stream(value: Any) -> bool:
    is_an_iterator = hasattr(type(value), "__next__") and walking.is_opaque(value)
    return is_a(value, (queue.Queue, queue.SimpleQueue)) or is_an_iterator


def _parts_of(value: Any) -> Any:
    """Return a shallow copy of what a mutable value holds, or None if it has nothing to save."""
    if walking.is_plain(value) or _is_no_data(value):
        return None
    if has_values(value):
        if is_a(value, torch.Tensor):
            is_small = value.layout == torch.strided and value.nbytes <= _MAX_BYTES
            return value.detach().clone() if is_small and not value.is_quantized else None
        return value.copy() if value.ndim and value.nbytes <= _MAX_BYTES else None
    if base := _container_type(value):
        items = itertools.chain(*base.items(value)) if issubclass(base, dict) else None
        return list(base.__iter__(value) if items is None else items)
    if is_a(value, types.FunctionType):
        return _variables_of(value) if walking.held_by(value) else None
    if walking.is_opaque(value) or is_a(value, torch.Tensor):
        return None
    held = objects.attributes(value)
    return {k: v for k, v in held.items() if not walking.is_torchs_bookkeeping(str(k), v)}


def _container_type(value: Any) -> Any:
    return next((base for base in _CONTAINERS if is_a(value, base)), None)


def _differs(value: Any, saved: Any) -> bool:
    if has_values(value):
        return Array.from_value(value).digest != Array.from_value(saved).digest
    now = _parts_of(value) or type(saved)()
    if isinstance(saved, dict):
        return now.keys() != saved.keys() or any(now[key] is not saved[key] for key in saved)
    return len(now) != len(saved) or any(a is not b for a, b in zip(now, saved, strict=True))


def _put_back(value: Any, saved: Any) -> None:
    if is_a(value, torch.Tensor):
        with torch.inference_mode(value.is_inference()), suppress(RuntimeError):
            value.data.copy_(saved)
    elif has_values(value):
        with suppress(ValueError):
            value[...] = saved
    elif base := _container_type(value):
        base.clear(value)
        if issubclass(base, dict):
            for key, item in zip(saved[::2], saved[1::2], strict=True):
                base.__setitem__(value, key, item)
        else:
            (base.update if base is set else base.extend)(value, saved)
    elif is_a(value, types.FunctionType):
        _assign(value, saved, _variables_of(value))
    else:
        for name in (_parts_of(value).keys() - saved.keys()) & objects.own_dict(value).keys():
            del objects.own_dict(value)[name]
        for name, held in saved.items():
            objects.set_attribute(value, name, held)
