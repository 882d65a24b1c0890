"""What came of one call: its result or error, its arguments afterwards, and its gradients."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import re
import types
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from compileci.harness.calls import describe, probe
from compileci.harness.spec import Call
from compileci.harness.values.arrays import Array, Store, plainly
from compileci.harness.values.contents import NUMBERS, Contents, Label, has_values
from compileci.harness.values.objects import is_a
from compileci.protocol.differences import CallKind, TensorKind

#: Paths begin with one of these, or else with the name of an argument.
RESULT, GRADIENT, ERROR = "<result>", "<gradient>", "<error>"
#: The values of an unchanged argument are noted up to this size. Above it, its digest must do.
_SMALL_BYTES = 1 << 16

#: By path: an `Array`, a number, a string's `repr`, None or a `Label`.
Values = dict[str, Any]


@dataclass
class Outcome:
    """It can be compared with that of the same call in another process."""

    values: Values
    #: The paths of the arguments that are new, gone or different.
    changed: set[str]
    #: The paths of a result and of an input that share memory.
    aliases: set[tuple[str, str]]
    #: Its type and its message.
    error: str | None = None
    #: The paths of the tensors that gradients were taken of.
    differentiated: list[str] = field(default_factory=list)
    #: The paths of the results that require no gradient.
    detached: set[str] = field(default_factory=set)

    @property
    def products(self) -> list[str]:
        """The paths of the tensors and arrays that the call has returned or changed."""
        return [
            path
            for path, value in self.values.items()
            if isinstance(value, Array) and (path.startswith(RESULT) or path in self.changed)
        ]

    def stored(self, store: Store) -> Outcome:
        """For the other process."""
        values = dict(self.values)
        for path, value in values.items():
            if isinstance(value, Array):
                is_news = path in self.changed or path.startswith((RESULT, GRADIENT))
                values[path] = value.stored(store if is_news or _is_small(value) else None)
        return dataclasses.replace(self, values=values)


def _is_small(array: Array) -> bool:
    return array.nbytes <= _SMALL_BYTES


def is_same(one: object, other: object) -> bool:
    """For values. NaN is the same as NaN, and 1 is not True."""
    return type(one) is type(other) and (one == other or (one != one and other != other))


def values_of(contents: Contents) -> Values:
    """As they are now."""
    arrays: dict[int, Array] = {}
    values = dict(contents.leaves)
    with plainly():
        for path, leaf in values.items():
            if has_values(leaf):
                values[path] = arrays[id(leaf)] = arrays.get(id(leaf)) or Array.of(leaf)
    return values


class Observation:
    """Make one before the call, and call `begin`. `end` gives the outcome."""

    def __init__(
        self, function: types.FunctionType, call: Call, temporary: re.Pattern[str]
    ) -> None:
        self._arguments = named_arguments(function, call)
        #: That of its first argument, if it is a call of a method.
        self.self_name = next(iter(self._arguments)) if is_a_method(function, call) else None
        self._temporary = temporary
        self.contents = Contents(self._arguments, temporary)
        #: It keeps the tensors alive, so that no address of their memory is used again.
        self.before: Values = {}
        self._memory: dict[str, int] = {}
        self._edges: dict[str, Any] = {}

    def begin(self) -> None:
        """Take the digests of the arguments."""
        self.before = values_of(self.contents)
        self._memory = _memory_of(self.contents.tensors)
        self._edges = probe.edges_of(self.contents.tensors)

    def end(self, result: Any, error: BaseException | None = None) -> Outcome:
        """From here on, `contents` are those afterwards, with the result."""
        self.contents = Contents(self._arguments | {RESULT: result}, self._temporary)
        vars(self).pop("_guarded", None)
        values = values_of(self.contents)
        paths = (path for path in values.keys() | self.before if not path.startswith(RESULT))
        absent = Label("")
        changed = {
            p for p in paths if not is_same(values.get(p, absent), self.before.get(p, absent))
        }
        results = {p: t for p, t in self.contents.tensors.items() if p.startswith(RESULT)}
        aliases = {
            (result_path, path)
            for result_path, memory in _memory_of(results).items()
            for path, given in self._memory.items()
            if memory == given
        }
        with plainly():
            detached = {path for path, tensor in results.items() if not tensor.requires_grad}
        raised = f"{type(error).__name__}: {error}" if error else None
        return Outcome(values, changed, aliases, raised, detached=detached)

    def has_a_backward_in_python(self, result: Any) -> bool:
        """Return whether an autograd function lies between the arguments and this result."""
        if not self._edges:
            return False
        tensors = Contents({RESULT: result}, self._temporary).tensors.values()
        with plainly():
            nodes = probe.nodes_behind(tensors, up_to=self._edges.values())
            return any(
                isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes
            )

    def differentiable(self, outcome: Outcome) -> list[str]:
        """The paths of the products that gradients can be taken of."""
        tensors = self.contents.tensors
        with plainly():
            # Writing to a view rewrites the history of its base, and not that of the view.
            written = (
                tensors[path] for path in outcome.changed & tensors.keys() & set(self._edges)
            )
            if not self._edges or any(tensor._is_view() for tensor in written):
                return []
            return [p for p in outcome.products if p in tensors and tensors[p].grad_fn is not None]

    def add_gradients(self, outcome: Outcome, paths: Collection[str], *, retain: bool) -> None:
        """Of these products, for every input that requires one. Raises what autograd raises."""
        tensors = self.contents.tensors
        outputs = {path: tensors[path] for path in paths if path in tensors}
        for path, gradient in probe.gradients(outputs, self._edges, retain=retain).items():
            outcome.values[GRADIENT + path] = Array.of(gradient)
        outcome.differentiated = list(paths)

    def kind(self) -> CallKind:
        """Of an object's state, only `training` and the kinds of its tensors count."""
        given: list[TensorKind] = []
        held: set[TensorKind] = set()
        flags = []
        with plainly():
            for path, leaf in self.contents.leaves.items():
                is_state = path in self.contents.state
                if isinstance(leaf, torch.Tensor):
                    (held.add if is_state else given.append)(describe.kind_of_tensor(leaf))
                elif is_state and path.count(".") == 1 and path.endswith(".training"):
                    flags.append(f"training={leaf}")
                elif not is_state and (leaf is None or isinstance(leaf, (bool, str))):
                    flags.append(str(leaf)[:80])
        tensors = (*given, *sorted(held, key=repr))
        return CallKind(tensors=tensors, flags=tuple(flags), grad_enabled=torch.is_grad_enabled())

    def signature(self) -> bytes:
        """With its kind, all that a compiler may tell apart: sizes, numbers, types and settings."""
        return digest(self._guarded)

    def state(self) -> tuple[bytes, bytes]:
        """The parts of its signature that lie in `self` and in other objects, as they are now."""
        held = [part for part in self._with_functions() if self._is_state(part[0])]
        prefix = f"{self.self_name}."
        own = [part for part in held if part[0].startswith(prefix)]
        return digest(own), digest([part for part in held if not part[0].startswith(prefix)])

    def without_state(self) -> bytes:
        """Its kind and signature without those, since a call may change them for the next."""
        state = self.contents.state
        parts = [part for part in self._with_functions() if not self._is_state(part[0])]
        with plainly():
            given = {id(t): t for path, t in self.contents.tensors.items() if path not in state}
            kinds = [
                (describe.kind_of_tensor(t), describe.sizes_and_strides(t)) for t in given.values()
            ]
        return digest((parts, kinds, torch.is_grad_enabled()))

    def _is_state(self, path: str) -> bool:
        """A module's `training` belongs to the kind of call."""
        is_held = path in self.contents.state and not path.startswith(RESULT)
        return is_held and not path.endswith(".training")

    def _with_functions(self) -> list[tuple[Any, ...]]:
        return [*self._guarded, *self.contents.functions.items()]

    @functools.cached_property
    def _guarded(self) -> list[tuple[Any, ...]]:
        parts: list[tuple[Any, ...]] = []
        with plainly():
            for path, leaf in self.contents.leaves.items():
                if not has_values(leaf):
                    parts.append((path, leaf))
                elif not path.endswith(".grad"):
                    parts.append((path, type(leaf).__name__, leaf.dtype, tuple(leaf.shape)))
        return parts

    def arguments(self, call: Call) -> tuple[str, ...]:
        """Each as it would be written, but briefly."""
        return tuple(
            f"{name}={self._brief(name)}" if name in call.kwargs else self._brief(name)
            for name in self._arguments
        )

    def _brief(self, path: str) -> str:
        value = self.before[path]
        if isinstance(value, Label) and value.text in ("list", "tuple"):
            items = (f"{path}[{index}]" for index in range(8))
            inner = ", ".join(self._brief(item) for item in items if item in self.before)
            return f"[{inner}]" if value.text == "list" else f"({inner})"
        return brief(value)


def brief(value: Any) -> str:
    """One of `Values`, for a message."""
    if isinstance(value, Array):
        return value.brief
    if isinstance(value, Label):
        return value.text[:80]
    return (repr(value) if isinstance(value, NUMBERS) else str(value))[:80]


def digest(value: object) -> bytes:
    """Of its `repr`."""
    return hashlib.sha1(ascii(value).encode(), usedforsecurity=False).digest()


def _memory_of(tensors: dict[str, torch.Tensor]) -> dict[str, int]:
    with plainly():
        return {
            path: tensor.untyped_storage().data_ptr()
            for path, tensor in tensors.items()
            if tensor.layout == torch.strided and tensor.numel()
        }


def named_arguments(function: types.FunctionType, call: Call) -> dict[str, Any]:
    """By the name of their parameter, or else as `args[0]`."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    more = {f"args[{index}]": value for index, value in enumerate(call.args[len(names) :])}
    return dict(zip(names, call.args, strict=False)) | more | call.kwargs


def is_a_method(function: types.FunctionType, call: Call) -> bool:
    """Whether its first argument is `self`. Behind a decorator, that may have another name."""
    if not call.args:
        return False
    kind: Any = call.args[0] if is_a(call.args[0], type) else type(call.args[0])
    owner = function.__qualname__.rpartition(".")[0]
    is_named_so = function.__code__.co_varnames[:1] in (("self",), ("cls",))
    return is_named_so or any(base.__qualname__ == owner for base in kind.__mro__)
