"""The one walker: find all that a call's arguments or results hold, and the path to each part.

It runs no code of the objects that it looks into.
"""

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
import threading
import types
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

import torch

from compileci.harness.values import objects
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import has_values

#: Deep enough for the modules of any model. It ends the walk of a long linked list.
_MAX_DEPTH = 100
NUMBERS = (bool, int, float, complex)
#: Types whose `repr` says all about a value.
VALUE_TYPES = (
    *(bytes, bytearray, range, slice, enum.Enum, pathlib.PurePath),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
#: Classes of the standard library whose attributes are the user's data.
NAMESPACES = (
    *(types.SimpleNamespace, argparse.Namespace, threading.local),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
)
#: What `torch.library.custom_op` makes of a function.
CUSTOM_OPERATOR = torch._library.custom_ops.CustomOpDef
_SEQUENCES = (list, tuple, collections.deque)
_VIEWS: tuple[type, ...] = (type({}.values()), type({}.items()), type({}.keys()))
_HASHED = (dict, set, frozenset)
_MUTABLE = (list, dict, set, collections.deque)
#: A module's parameters, buffers and children read as its attributes.
_REGISTRIES = ("_parameters", "_buffers", "_modules")
#: The path of a dict of hooks. Their keys count the hooks of a whole process, a compiler's too.
_HOOKS = re.compile(r"\._\w*_hooks\w*$")
#: The attributes that dynamo leaves on the objects that it has seen, and those in which torch
#: caches the sizes of a tensor subclass.
_TORCHS_ATTRIBUTE = re.compile(
    r"_+(?:has_|is_|torch_?)?dynamo_\w+|dynamo_ctx|_(?:sym_)?(?:sizes|strides)_capsule(?:_len)?"
)


class Node(NamedTuple):
    """A value that the walk has found, and where it is held."""

    #: How Python would reach it, such as `batch['boxes'][0].shape`.
    path: str
    value: Any
    #: The path of the container or object that holds it. A root has an empty one.
    parent: str
    holder: Any
    #: The index, key or attribute name under which it is held.
    key: Any
    is_attribute: bool


def walk(
    roots: Mapping[str, Any],
    *,
    opens_tensors: bool = False,
    opens_the_class_of_self: bool = False,
    opens_keys: bool = True,
    skips: Callable[[Any], bool] = lambda _: False,
    scrub: Callable[[str], str] = str,
) -> Iterator[Node]:
    """Yield the roots and all that they hold, depth first, in an order that a copy shares.

    An object that is met again, or that `skips` picks, is yielded but not opened. The tensors in
    keys and sets come last. `opens_tensors` adds a tensor's attributes and `grad`, and `scrub` is
    applied to the keys of dicts in paths.
    """
    waiting = [(Node(name, value, "", roots, name, False), 0) for name, value in roots.items()]
    waiting.reverse()
    opened: dict[int, Any] = {}  # it holds each object, so that no id is used twice
    with_keys: collections.deque[tuple[Node, int]] = collections.deque()
    while waiting or with_keys:
        if not waiting:
            node, depth = with_keys.popleft()
            waiting += [(each, depth + 1) for each in reversed(_tensors_in_keys(node, opened))]
            continue
        node, depth = waiting.pop()
        yield node
        value = node.value
        if is_plain(value) or depth > _MAX_DEPTH or id(value) in opened or skips(value):
            continue
        if is_a(value, torch.Tensor) and not opens_tensors:
            continue
        if not is_a(value, tuple):  # it has no identity: a compiler may make one of two equal ones
            opened[id(value)] = value
        if opens_keys and is_a(value, _HASHED):
            with_keys.append((node, depth))
        inner = [*_items(node.path, value, scrub), *_attributes(node.path, value)]
        if opens_the_class_of_self and node.path in ("self", "cls", "module"):
            inner += _class_attributes(node.path, value)
        waiting += [(each, depth + 1) for each in reversed(inner)]


def tensors_in(value: object) -> list[torch.Tensor]:
    """Return each tensor in a value once, in an order that a copy of the value shares."""
    values = (node.value for node in walk({"": value}))
    return list({id(each): each for each in values if is_a(each, torch.Tensor)}.values())


def is_plain(value: object) -> bool:
    """Return whether a value has no parts, as a number, a string or a dtype has none."""
    if value is None or is_a(value, (str, *NUMBERS, *VALUE_TYPES)):
        return True
    return objects.package_of(type(value)) in ("decimal", "fractions")


def is_generator(value: object) -> bool:
    """Return whether a value is a random generator with a state: Python's, torch's or NumPy's."""
    numpy = sys.modules.get("numpy.random")
    of_numpy = numpy is not None and is_a(value, (numpy.RandomState, numpy.Generator))
    is_seeded = is_a(value, random.Random) and not is_a(value, random.SystemRandom)
    return of_numpy or is_seeded or torch.Generator in type(value).__mro__


def is_an_array_of_objects(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and is_a(value, numpy.ndarray) and value.dtype.kind == "O"


def is_a_containers_method(value: Any) -> bool:
    """Return whether a value is a method such as `results.append`, which changes its container."""
    return is_a(value, types.BuiltinMethodType) and is_a(value.__self__, _MUTABLE)


def holds_data(function: types.FunctionType) -> bool:
    """Return whether a function is a closure that belongs to a call, as a test's callback does.

    One that its module exports, such as a decorated function, belongs to its library.
    """
    exported = objects.own_dict(sys.modules.get(function.__module__)).get(function.__name__)
    return bool(function.__closure__) and exported is not function


def is_opaque(value: Any) -> bool:
    """Return whether an object is Python's own or a test tool's, and so no data of a call."""
    return objects.is_machinery(type(value)) and not is_a(value, NAMESPACES)


def held_by(value: Any) -> dict[str, Any]:
    """Return an object's attributes by name, as far as they can be data of a call."""
    kind = type(value)
    if is_a(value, types.FunctionType):
        return objects.cells(value) if holds_data(value) and not objects.is_machinery(value) else {}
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
    if is_a(value, (type, types.ModuleType, CUSTOM_OPERATOR)) or objects.package_of(kind) == "PIL":
        return {}
    if str(kind.__module__).startswith("torch._dynamo.") and not is_a(value, torch.nn.Module):
        return {}  # the compiler's own state, behind what the test has compiled itself
    return {} if is_opaque(value) or is_generator(value) else objects.attributes(value)


def key_name(key: Any, index: int) -> str:
    """Return how a path spells the key of a dict: by its `repr`, or else by its position."""
    return repr(key) if _is_spelt_out(key) else f"#{index}"


def _is_spelt_out(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_spelt_out, key))
    return key is None or type(key) in (str, *NUMBERS) or is_a(key, VALUE_TYPES)


def _items(path: str, value: Any, scrub: Callable[[str], str]) -> Iterator[Node]:
    if is_a(value, types.MappingProxyType):
        [value] = gc.get_referents(value)
    if is_a(value, dict):
        for index, (key, item) in enumerate(list(dict.items(value))):
            is_hook = type(key) is int and _HOOKS.search(path)
            name = f"#{index}" if is_hook else scrub(key_name(key, index))
            yield Node(f"{path}[{name}]", item, path, value, key, False)
    elif base := next((kind for kind in _SEQUENCES if is_a(value, kind)), None):
        for index, item in enumerate(list(base.__iter__(value))):
            yield Node(f"{path}[{index}]", item, path, value, index, False)
    elif is_an_array_of_objects(value):
        for index, item in enumerate(list(value.flat)):
            yield Node(f"{path}.flat[{index}]", item, path, value, index, False)
    elif is_a(value, _VIEWS):
        yield from _items(path, list(value), scrub)


def _tensors_in_keys(node: Node, opened: Container[int]) -> list[Node]:
    """Return the tensors in a dict's keys or a set's members, except in objects already opened."""
    base: Any = next(kind for kind in _HASHED if is_a(node.value, kind))
    found = []
    for key in list(base.__iter__(node.value)):
        if not is_plain(key) and (is_a(key, torch.Tensor) or id(key) not in opened):
            inner = walk({"": key}, opens_keys=False)
            found += [tensors] if (tensors := [n for n in inner if has_values(n.value)]) else []
    if base is not dict:  # a set is in the order of addresses
        found.sort(key=lambda tensors: [(n.path, *_rank(n.value)) for n in tensors])
    name = f"{node.path}.keys()" if base is dict else node.path
    return [
        Node(f"{name}[#{index}]{each.path}", each.value, node.path, node.value, index, False)
        for index, tensors in enumerate(found)
        for each in tensors
    ]


def _rank(value: Any) -> tuple[tuple[int, ...], float]:
    """Return a key that sorts tensors in the same way whatever their rounding."""
    with torch._C.DisableTorchFunction():
        tensor = torch.as_tensor(value).detach().cpu().to_dense()
        numbers = (tensor.real if tensor.is_complex() else tensor).double().nan_to_num(0, 1, -1)
        weights = torch.arange(1, numbers.numel() + 1, dtype=torch.float64, device="cpu").sqrt()
        return tuple(tensor.shape), float(numbers.flatten() @ weights)


def _attributes(path: str, value: Any) -> Iterator[Node]:
    for name, held in held_by(value).items():
        if name in _REGISTRIES and is_a(value, torch.nn.Module) and is_a(held, dict):
            for key, member in held.items():
                yield Node(f"{path}.{key}", member, path, held, key, False)
        elif not is_torchs_bookkeeping(str(name), held):
            yield Node(f"{path}.{name}", held, path, value, name, True)


def _class_attributes(path: str, value: Any) -> Iterator[Node]:
    """Yield the tensors and numbers that a method reaches through `self`, but its class holds."""
    taken = set() if is_a(value, type) else set(objects.attributes(value))
    for base in (value if is_a(value, type) else type(value)).__mro__:
        if objects.is_machinery(base) or objects.package_of(base) == "torch":
            continue
        for name, held in vars(base).items():
            if name not in taken and (type(held) in NUMBERS or is_a(held, torch.Tensor)):
                yield Node(f"{path}.{name}", held, path, base, name, True)
            taken.add(name)


def is_torchs_bookkeeping(name: str, held: Any) -> bool:
    """Return whether an attribute is one that torch leaves on objects for its own use."""
    has_no_hooks = is_a(held, dict) and not dict.__len__(held) and _HOOKS.search(f".{name}")
    return bool(has_no_hooks or _TORCHS_ATTRIBUTE.fullmatch(name))
