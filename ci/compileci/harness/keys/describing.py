"""Describe graphs and values as text that is the same in every process, or refuse to."""

from __future__ import annotations

import enum
import functools
import hashlib
import inspect
import operator
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest.mock import NonCallableMock

import torch
from torch.fx import GraphModule, Node

from compileci.harness.values.arrays import Array
from compileci.protocol.keys import OPAQUE_INPUT, OWN_OPERATOR

_PACKAGES_OF_THE_BUILD = frozenset(
    {"torch", "torchgen", "functorch", "triton", "numpy", "sympy", "typing_extensions", "compileci"}
    | {"filelock", "jinja2", "mpmath", "networkx", "packaging", "pybind11_builtins"}
)
#: Any other operator may have a kernel or a fake kernel in the project.
_NAMESPACES_OF_TORCH = frozenset({"aten", "prim", "prims", "inductor", "profiler"})
_DESCRIBED_BY_REPR = (
    *(type(None), type(Ellipsis), bool, int, float, complex, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
    *(torch.SymInt, torch.SymFloat, torch.SymBool),
)
#: The entries of a node's `meta` by which dynamo tells the backend more than the node's value.
_NODE_META = ("tensor_dict", "custom", "recompute", "partitioner_tag")
_MAX_DEPTH = 12


class NoKeyError(Exception):
    """The backend's work may depend on something that no key holds. The message says on what."""


def digest(value: object) -> str:
    """Return a short hash of a value's `repr`. History holds keys made of these."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def are_same_objects(one: Sequence[object], other: Sequence[object]) -> bool:
    """Return whether two listings of a table hold the very same objects, in the same order."""
    return len(one) == len(other) and all(map(operator.is_, one, other))


def is_foreign(value: object) -> bool:
    """Return whether a function, a class or an object's class is neither torch's nor Python's."""
    if type(value) is types.FunctionType:  # `functools.wraps` changes only its `__module__`
        module = value.__globals__.get("__name__", "torch")  # fx generates code without a name
    elif type(value) is types.BuiltinFunctionType:
        module = value.__module__ or "builtins"
    else:
        module = (value if issubclass(type(value), type) else type(value)).__module__
    package = str(module).partition(".")[0]
    package = "collections" if package.startswith("namedtuple_") else package
    is_the_builds = package in _PACKAGES_OF_THE_BUILD or package in sys.stdlib_module_names
    return issubclass(type(value), NonCallableMock) or not is_the_builds


def describe_graph(module: GraphModule) -> Iterator[object]:
    """Describe a graph's nodes. Names of variables and lines of source are left out."""
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}
    yield describe_value([each for each in module.meta.values() if callable(each)])
    for node in numbers:
        arguments = describe_value((node.args, node.kwargs), numbers)
        meta = describe_value([node.meta.get(name) for name in _NODE_META])
        yield node.op, _describe_target(module, node), arguments, meta


def _describe_target(module: GraphModule, node: Node) -> object:
    """Describe what a node stands for: an input, an attribute or the function that it calls."""
    if node.op == "placeholder":
        example = node.meta.get("example_value")
        return (
            _describe_layout(example)
            if isinstance(example, torch.Tensor)
            else describe_value(example)
        )
    if node.op in ("get_attr", "call_module"):
        return describe_value(functools.reduce(getattr, str(node.target).split("."), module))
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        # Without a subgraph, it finds a kernel or a function of the project in some table.
        if not any(each.op == "get_attr" for each in node.all_input_nodes):
            raise NoKeyError(OWN_OPERATOR)
        return node.target.name()
    return describe_value(node.target)


def describe_value(given: Any, numbers: Mapping[Node, int] | None = None, depth: int = 0) -> object:
    """Describe an argument, a constant, a setting or the function that a node calls."""
    if isinstance(given, _DESCRIBED_BY_REPR):
        return repr(given)
    if isinstance(given, Node):
        return (numbers or {})[given]
    if isinstance(given, torch.Tensor):
        return describe_tensor(given)
    if isinstance(given, GraphModule):
        return list(describe_graph(given))
    if isinstance(given, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        if str(given).partition(".")[0] not in _NAMESPACES_OF_TORCH:
            raise NoKeyError(OWN_OPERATOR)
        return str(given)
    if is_foreign(given) or depth > _MAX_DEPTH:
        raise NoKeyError(OWN_OPERATOR)
    name, parts = _name_and_parts(given)
    described = [describe_value(part, numbers, depth + 1) for part in parts]
    return name, sorted(described, key=ascii) if isinstance(given, (set, frozenset)) else described


def _name_and_parts(given: Any) -> tuple[object, list[Any]]:
    """Return a name for a container, a callable or an object, and the values that it holds."""
    kind = type(given).__name__
    if isinstance(given, (list, tuple, set, frozenset)):
        return kind, list(given)
    if isinstance(given, dict):
        return kind, list(given.items())
    if isinstance(given, slice):
        return kind, [given.start, given.stop, given.step]
    if isinstance(given, functools.partial):
        return kind, [given.func, given.args, given.keywords]
    if isinstance(given, types.MethodType):
        return kind, [given.__func__, given.__self__]
    if inspect.isroutine(given) or isinstance(given, (type, types.ModuleType)):
        names = [getattr(given, each, None) for each in ("__module__", "__qualname__", "__name__")]
        held = (cell.cell_contents for cell in getattr(given, "__closure__", None) or ())
        return names, [each for each in held if each is not given]
    # An address in this text makes a key that is never met again, which is safe.
    return kind, [vars(given)] if getattr(given, "__dict__", None) else [repr(given)]


def describe_tensor(given: torch.Tensor) -> object:
    """Describe an ordinary tensor with its values."""
    is_ordinary = type(given) in (torch.Tensor, torch.nn.Parameter) and not given._backward_hooks
    if not is_ordinary or given.layout != torch.strided or given.is_quantized or given.is_nested:
        raise NoKeyError(OPAQUE_INPUT)
    flags = given.is_conj(), given.is_neg(), given.is_leaf, given.is_inference()
    return type(given).__name__, _describe_layout(given), flags, hash_values(given)


def _describe_layout(given: torch.Tensor) -> object:
    sizes = given.shape, given.stride(), given.storage_offset()
    return str(sizes), str(given.dtype), str(given.device), given.requires_grad


def hash_values(given: torch.Tensor) -> str:
    """Return a hash of a tensor's values."""
    if given.is_meta:
        return ""
    with torch.utils._python_dispatch._disable_current_modes():
        return Array.from_value(given).digest.hex()


def describe_code(given: object) -> object:
    """Describe what a code object does, wherever in its file it stands."""
    if not isinstance(given, types.CodeType):
        return given
    return given.co_code, given.co_names, list(map(describe_code, given.co_consts))
