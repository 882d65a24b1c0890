"""All that some objects hold, by the path on which Python would reach it."""

from __future__ import annotations

import argparse
import collections
import enum
import functools
import gc
import pathlib
import random
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch

from compileci.harness.values import objects
from compileci.harness.values.arrays import plainly
from compileci.harness.values.objects import is_a

#: A call with more is not compared. The largest vision models have some 20,000.
MAX_LEAVES = 200_000
_MAX_DEPTH = 100
NUMBERS = (bool, int, float, complex)
#: Their `repr` says all about them.
VALUE_TYPES = (
    *(bytes, bytearray, range, slice, enum.Enum, pathlib.PurePath),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
SEQUENCES = (list, tuple, collections.deque)
NAMESPACES = (types.SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)
_VIEWS: tuple[type, ...] = (type({}.values()), type({}.items()), type({}.keys()))
#: A method of one of these, such as `results.append`, changes its container.
MUTABLE = (list, dict, set, collections.deque)
#: A module's parameters, buffers and children read as its attributes.
_REGISTRIES = ("_parameters", "_buffers", "_modules")
#: The path of a dict of hooks. Their keys count the hooks of a whole process, a compiler's too.
_HOOKS = re.compile(r"\._\w*_hooks\w*$")
#: What dynamo leaves on the objects that it has seen.
_DYNAMOS_ATTRIBUTE = re.compile(r"_+(?:has_|is_|torch_?)?dynamo_\w+|dynamo_ctx")
_ADDRESS = re.compile(r"0x(?:[0-9a-f]{6,}|\.\.\.)")


class TooLargeError(Exception):
    """There are more than `MAX_LEAVES`."""


@dataclass(frozen=True)
class Label:
    """Stands for a container, or for an object whose inside is not looked at."""

    text: str


class Place(NamedTuple):
    """Where a value is held."""

    path: str
    holder: Any
    key: Any
    is_attribute: bool


class Contents:
    """Its leaves are tensors, arrays, numbers, strings, None and labels."""

    def __init__(self, roots: dict[str, Any], temporary: re.Pattern[str]) -> None:
        """What `temporary` matches in a string differs between the passes, and is no difference."""
        self.roots = dict(roots)
        self.leaves: dict[str, Any] = {}
        self.places: dict[str, Place] = {}
        #: The paths that lead through an attribute, and so to an object's state.
        self.state: set[str] = set()
        self.generators: dict[str, Any] = {}
        #: By path, what tells a function from others with the same label.
        self.functions: dict[str, object] = {}
        self._temporary = temporary
        self._seen: dict[int, str] = {}
        with plainly():
            for name, value in roots.items():
                self._visit(name, value, Place("", self.roots, name, is_attribute=False), 0)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """By path."""
        return {path: leaf for path, leaf in self.leaves.items() if is_a(leaf, torch.Tensor)}

    def replace(self, path: str, value: Any) -> None:
        """Put another number there. A tuple that holds it is made anew."""
        parent, holder, key, is_attribute = self.places[path]
        if is_attribute:
            objects.set_attribute(holder, key, value)
        elif is_a(holder, tuple):
            holder = self._at(parent)  # an earlier number of it may have been replaced
            items = [value if index == key else item for index, item in enumerate(holder)]
            is_native = "n_fields" in vars(type(holder))  # as `torch.return_types` are
            new = type(holder)(items) if is_native else tuple.__new__(type(holder), items)
            objects.own_dict(new).update(objects.own_dict(holder))
            self.replace(parent, new)
        else:
            base: Any = next(k for k in (dict, list, collections.deque) if is_a(holder, k))
            base.__setitem__(holder, key, value)
        self.leaves[path] = value

    def _at(self, path: str) -> Any:
        found = self.leaves[path]
        if not is_a(found, Label):
            return found
        _, holder, key, is_attribute = self.places[path]
        return objects.attributes(holder)[key] if is_attribute else holder[key]

    def _visit(self, path: str, value: Any, place: Place, depth: int) -> None:
        if len(self.leaves) > MAX_LEAVES:
            raise TooLargeError
        self.places[path] = place
        if place.is_attribute or place.path in self.state:
            self.state.add(path)
        self.leaves[path] = leaf = self._leaf(path, value)
        if value is None or is_a(leaf, (str, *NUMBERS)) or depth > _MAX_DEPTH:
            return
        # A tuple has no identity: a compiler may make one of two that are equal.
        if not is_a(value, tuple) and self._seen.setdefault(id(value), path) != path:
            return
        parts = list(self._parts(path, value))
        if path in ("self", "cls"):
            parts += _of_its_class(value)
        for step, child, holder, key, is_attribute in parts:
            self._visit(path + step, child, Place(path, holder, key, is_attribute), depth + 1)

    def _leaf(self, path: str, value: Any) -> Any:
        if value is None or type(value) in NUMBERS or has_values(value):
            return value
        if is_a(value, VALUE_TYPES) or objects.package_of(type(value)) in ("decimal", "fractions"):
            return self._text(repr(value))
        if is_a(value, str):
            return self._text(str.__repr__(value))
        if is_generator(value):
            self.generators[path] = value
        if is_a(value, types.FunctionType):
            self.functions[path] = value.__code__.co_code, value.__code__.co_names
        elif is_a(
            value, (types.BuiltinFunctionType, types.MethodType, torch._ops.OpOverloadPacket)
        ):
            self.functions[path] = value.__name__
        return Label(self._text(_label(value)))

    def _text(self, text: str) -> str:
        return _ADDRESS.sub("0x", self._temporary.sub("<temporary>", text))

    def _parts(self, path: str, value: Any) -> Iterator[tuple[str, Any, Any, Any, bool]]:
        """The step to each child, the child, its holder, its key and whether it is an attribute."""
        if is_a(value, types.MappingProxyType):
            [value] = gc.get_referents(value)
        if is_a(value, dict):
            for index, (key, child) in enumerate(list(dict.items(value))):
                is_hook = type(key) is int and _HOOKS.search(path)
                name = f"#{index}" if is_hook else self._text(_key(key, index))
                yield f"[{name}]", child, value, key, False
        elif base := next((kind for kind in SEQUENCES if is_a(value, kind)), None):
            for index, child in enumerate(list(base.__iter__(value))):
                yield f"[{index}]", child, value, index, False
        elif is_a(value, _VIEWS):
            items = list(value)
            yield from ((f"[{n}]", child, items, n, False) for n, child in enumerate(items))
        for name, child in held_by(value).items():
            if name in _REGISTRIES and is_a(value, torch.nn.Module) and is_a(child, dict):
                yield from ((f".{key}", part, child, key, False) for key, part in child.items())
            elif not _is_torchs_bookkeeping(str(name), child):
                yield f".{name}", child, value, name, True


def _of_its_class(value: Any) -> Iterator[tuple[str, Any, Any, Any, bool]]:
    """The tensors and numbers that a method reaches through `self`, though its class holds them."""
    taken = set() if is_a(value, type) else set(objects.attributes(value))
    for base in (value if is_a(value, type) else type(value)).__mro__:
        if objects.is_machinery(base) or objects.package_of(base) == "torch":
            continue
        for name, child in vars(base).items():
            if name not in taken and (type(child) in NUMBERS or is_a(child, torch.Tensor)):
                yield f".{name}", child, base, name, True
            taken.add(name)


def _is_torchs_bookkeeping(name: str, held: Any) -> bool:
    has_no_hooks = is_a(held, dict) and not dict.__len__(held) and _HOOKS.search(f".{name}")
    return bool(has_no_hooks or _DYNAMOS_ATTRIBUTE.fullmatch(name))


def _key(key: Any, index: int) -> str:
    return repr(key) if _is_plain(key) else f"#{index}"


def _is_plain(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain, key))
    return key is None or type(key) in (str, *NUMBERS) or is_a(key, VALUE_TYPES)


def has_values(value: Any) -> bool:
    """Whether it is a tensor or a numeric array whose values can be read."""
    if is_a(value, torch.Tensor):
        is_wrapper = type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        is_unborn = is_a(value, torch.nn.parameter.UninitializedTensorMixin)
        return not (is_wrapper or is_unborn or value.is_meta or value.is_nested)
    numpy = sys.modules.get("numpy")
    is_array = numpy is not None and is_a(value, (numpy.ndarray, numpy.generic))
    return is_array and value.dtype.kind in "biufc" and value.dtype.isnative


def is_a_containers_method(value: Any) -> bool:
    """Such as `results.append`, given as a callback."""
    return is_a(value, types.BuiltinMethodType) and is_a(value.__self__, MUTABLE)


def held_by(value: Any) -> dict[str, Any]:
    """An object's attributes, if they can be data of a call."""
    kind = type(value)
    if is_a(value, types.FunctionType):
        return {} if objects.is_machinery(value) else objects.cells(value)
    if is_a(value, types.MethodType) or is_a_containers_method(value):
        return {"__self__": value.__self__}
    if is_a(value, BaseException):
        return {"args": BaseException.args.__get__(value)} | objects.attributes(value)  # type: ignore[attr-defined]
    if is_a(value, mock.NonCallableMock):
        calls = objects.own_dict(value).get("_mock_call_args_list", ())
        return {"call_args_list": tuple(tuple(tuple.__iter__(call)) for call in calls)}
    if is_a(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if is_a(value, torch.Tensor):
        has_grad = has_values(value) and value.is_leaf and value.grad is not None
        parts = {"values": value.unbind()} if value.is_nested and kind is torch.Tensor else {}
        return objects.attributes(value) | parts | ({"grad": value.grad} if has_grad else {})
    if is_a(value, (type, types.ModuleType)) or objects.package_of(kind) == "PIL":
        return {}
    is_closed = objects.is_machinery(kind) and not is_a(value, NAMESPACES)
    return {} if is_closed or is_generator(value) else objects.attributes(value)


def _label(value: Any) -> str:
    kind = type(value)
    if is_a(value, (type, types.FunctionType)):
        return str(value.__name__)
    if is_a(value, torch.Tensor) and value.is_meta:
        return f"{kind.__name__} on meta"
    if is_a(value, collections.OrderedDict):  # two are equal only in the same order
        keys = (key for key in collections.OrderedDict.keys(value) if type(key) is str)
        return f"{kind.__name__} of {list(keys)}"
    if is_a(value, (set, frozenset)):
        return f"{kind.__name__} of {sorted(_key(item, 0) for item in value)}"
    if objects.package_of(kind) == "PIL" and hasattr(kind, "tobytes"):
        return f"{kind.__name__} {value.mode} {value.size} #{hash(tuple(value.tobytes()))}"
    if objects.package_of(kind) == "builtins" and hasattr(kind, "__next__"):
        return "iterator"  # dynamo gives one of a list in place of a generator
    return kind.__name__


def is_generator(value: object) -> bool:
    """Whether it is one of Python's, torch's or NumPy's, and has a state."""
    numpy = sys.modules.get("numpy.random")
    of_numpy = numpy is not None and is_a(value, (numpy.RandomState, numpy.Generator))
    is_seeded = is_a(value, random.Random) and not is_a(value, random.SystemRandom)
    return of_numpy or is_seeded or torch.Generator in type(value).__mro__
