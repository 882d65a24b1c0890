"""A flat listing of all that some objects hold, in a form that can be compared."""

from __future__ import annotations

import array
import collections
import io
import math
import re
import types
from dataclasses import dataclass
from typing import Any

import torch

from compileci.harness.values import objects, walking
from compileci.harness.values.arrays import raw_access
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import briefly, has_values
from compileci.harness.values.walking import NUMBERS, Node

_ADDRESS = re.compile(r"0x(?:[0-9a-f]{6,}|\.\.\.)")
_NAMED_CALLABLES = (types.BuiltinFunctionType, types.MethodType, torch._ops.OpOverloadPacket)


class TooLargeError(Exception):
    """The objects have more parts than `Scope.max_leaves`."""


@dataclass(frozen=True)
class Scope:
    """How far a listing goes, and what it leaves out."""

    #: Matches the parts of a string that differ from run to run, such as a temporary folder.
    temporary: re.Pattern[str] = re.compile("(?!)")
    max_leaves: float = math.inf
    #: Whether it has the tensors and numbers in the class of `self`. Copies of a call share those.
    opens_the_class_of_self: bool = False
    #: Whether the tensors among the arguments get digests, which show a write to them.
    digests_given_tensors: bool = True


@dataclass(frozen=True)
class Label:
    """Stands for a container, or for an object whose inside is not looked at."""

    text: str


class Contents:
    """All that the roots hold, by path: tensors, arrays, numbers, `repr`s, None and labels."""

    def __init__(self, roots: dict[str, Any], scope: Scope | None = None) -> None:
        self.roots = dict(roots)
        self.leaves: dict[str, Any] = {}
        self.nodes: dict[str, Node] = {}
        #: The paths that lead through an attribute, and so to an object's state.
        self.state: set[str] = set()
        #: The random generators, by path.
        self.generators: dict[str, Any] = {}
        #: By path, what tells a function from others with the same label.
        self.functions: dict[str, object] = {}
        #: By path, what a stream or an `array.array` holds. It is no part of a call's signature.
        self.buffers: dict[str, str] = {}
        self.scope = scope = scope or Scope()
        nodes = walking.walk(
            self.roots,
            opens_tensors=True,
            opens_the_class_of_self=scope.opens_the_class_of_self,
            scrub=self._scrub,
        )
        with raw_access():
            for node in nodes:
                self._add(node)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """Return the tensors whose values can be read, by path."""
        return {path: leaf for path, leaf in self.leaves.items() if is_a(leaf, torch.Tensor)}

    def replace(self, path: str, value: Any) -> None:
        """Put another number into the objects at this path. A tuple that holds it is made anew."""
        node = self.nodes[path]
        if node.is_attribute:
            objects.set_attribute(node.holder, node.key, value)
        elif is_a(node.holder, tuple):
            old = self.nodes[node.parent].value  # an earlier number of it may have been replaced
            items = [value if index == node.key else item for index, item in enumerate(old)]
            new = objects.tuple_like(old, items)
            objects.own_dict(new).update(objects.own_dict(old))
            self.replace(node.parent, new)
        elif walking.is_an_array_of_objects(node.holder):
            node.holder.flat[node.key] = value
        else:
            base: Any = next(k for k in (dict, list, collections.deque) if is_a(node.holder, k))
            base.__setitem__(node.holder, node.key, value)
        self.nodes[path] = node._replace(value=value)
        self.leaves[path] = value

    def _add(self, node: Node) -> None:
        if len(self.leaves) > self.scope.max_leaves:
            raise TooLargeError
        path, value = node.path, node.value
        self.nodes[path] = node
        if node.is_attribute or node.parent in self.state:
            self.state.add(path)
        self.leaves[path] = leaf = self._leaf(value)
        if type(leaf) is not Label:
            return
        if walking.is_generator(value):
            self.generators[path] = value
        elif is_a(value, (io.StringIO, io.BytesIO)) and not value.closed:
            self.buffers[path] = self._scrub(f"{value.getvalue()!r} at {value.tell()}")
        elif is_a(value, array.array):
            self.buffers[path] = array.array.__repr__(value)
        elif is_a(value, types.FunctionType):
            self.functions[path] = value.__code__.co_code, value.__code__.co_names
        elif is_a(value, _NAMED_CALLABLES):
            self.functions[path] = value.__name__

    def _leaf(self, value: Any) -> Any:
        if value is None or type(value) in NUMBERS or has_values(value):
            return value
        if is_a(value, str) and not is_a(value, walking.VALUE_TYPES):
            return self._scrub(str.__repr__(value))
        if walking.is_plain(value):
            return self._scrub(repr(value))
        return Label(self._scrub(_label(value)))

    def _scrub(self, text: str) -> str:
        return _ADDRESS.sub("0x", self.scope.temporary.sub("<temporary>", text))


def _label(value: Any) -> str:
    """Return the type's name, with whatever else of the value its parts do not show."""
    kind, package = type(value), objects.package_of(type(value))
    if is_a(value, (type, types.FunctionType)):
        return str(value.__name__)
    if is_a(value, torch.Tensor) and value.is_meta:
        return f"{kind.__name__} {briefly(value)} on meta"
    if is_a(value, collections.OrderedDict):  # two are equal only in the same order
        keys = (key for key in collections.OrderedDict.keys(value) if type(key) is str)
        return f"{kind.__name__} of {list(keys)}"
    if is_a(value, (set, frozenset)):
        return f"{kind.__name__} of {sorted(walking.key_name(item, 0) for item in value)}"
    if package == "PIL" and hasattr(kind, "tobytes"):
        return f"{kind.__name__} {value.mode} {value.size} #{hash(tuple(value.tobytes()))}"
    if package == "numpy" and hasattr(kind, "tolist") and value.dtype.kind in "SUMm":
        return f"{kind.__name__} of {value.tolist()}"  # strings or times
    if walking.is_an_array_of_objects(value):
        return f"{kind.__name__} of objects {list(value.shape)}"
    if package in ("datetime", "uuid") or (package == "numpy" and hasattr(kind, "descr")):
        return repr(value)  # the last is a dtype
    if package == "builtins" and hasattr(kind, "__next__"):
        return "iterator"  # dynamo gives one of a list in place of a generator
    return kind.__name__
