"""Observe one run of a call: look at its arguments before and after, and at its result."""

from __future__ import annotations

import functools
import types
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from compileci.harness.calls import gradients
from compileci.harness.calls.outcome import (
    GRADIENT,
    RESULT,
    Outcome,
    Values,
    brief,
    describe_error,
    unequal_paths,
    values_of,
)
from compileci.harness.calls.signatures import Signature
from compileci.harness.runtime import torch_settings
from compileci.harness.spec import Call
from compileci.harness.values import overlap
from compileci.harness.values.arrays import Array, raw_access
from compileci.harness.values.contents import Contents, Label, Scope
from compileci.harness.values.objects import is_a


class Observation:
    """Watches one run. Call `begin` just before it, and `end` for its outcome."""

    def __init__(
        self,
        function: Any,
        call: Call,
        scope: Scope | None = None,
        *,
        only_tensors: bool = False,
    ) -> None:
        """List the arguments. With `only_tensors`, watch only for writes to the given tensors."""
        self._arguments = named_arguments(function, call)
        #: The name of the first argument, if this is a call of a method.
        self.self_name = next(iter(self._arguments)) if is_a_method(function, call) else None
        self._scope = scope
        #: The arguments' contents. After `end` they are those afterwards, with the result.
        self.contents = Contents(self._arguments, scope)
        #: The tensors that the call is given. They are kept alive, so no address is used again.
        self.given = self.contents.tensors
        if only_tensors:
            self._arguments = dict(self.given)
            self.contents = Contents(self._arguments, scope)
        #: The values of the arguments, from `begin`.
        self.before: Values = {}
        self._memory: dict[str, int] = {}
        self._read_settings = dict if only_tensors else torch_settings.read
        self._edges: dict[str, Any] = {}
        self._trainable = {} if only_tensors else _trainable(self.given)

    @functools.cached_property
    def signature(self) -> Signature:
        """Return the signature of the present `contents`."""
        return Signature(self.contents)

    def begin(self) -> None:
        """Take the digests of the arguments."""
        self.before = values_of(self.contents)
        self._memory = overlap.memory_of(self.given)
        self._settings: dict[str, Any] = self._read_settings()
        self._edges = gradients.edges_of(self.given)

    def end(self, result: Any, error: BaseException | None = None) -> Outcome:
        """Return the outcome of the run, still without gradients."""
        self.contents = Contents(self._arguments | {RESULT: result}, self._scope)
        vars(self).pop("signature", None)
        values = values_of(self.contents)
        changed = {p for p in unequal_paths(values, self.before) if not p.startswith(RESULT)}
        results = {p: t for p, t in self.contents.tensors.items() if p.startswith(RESULT)}
        aliases = {
            (result_path, path)
            for result_path, memory in overlap.memory_of(results).items()
            for path, given in self._memory.items()
            if memory == given
        }
        views = {result_path for result_path, _ in aliases}
        aliases |= overlap.overlapping({p: t for p, t in results.items() if p not in views})
        with raw_access():
            detached = {path for path, tensor in results.items() if not tensor.requires_grad}
        now = _trainable(self.given)
        switched = {path for path, was in self._trainable.items() if now.get(path, was) != was}
        outcome = Outcome(
            values, changed, aliases, describe_error(error), detached=detached, switched=switched
        )
        self.add_settings(outcome)
        return outcome

    def add_settings(self, outcome: Outcome) -> None:
        """Add torch's settings as they are now, and which of them have changed since `begin`."""
        outcome.settings = self._read_settings()
        outcome.changed_settings = {n for n, _ in outcome.settings.items() - self._settings.items()}

    def has_a_backward_in_python(self, result: Any) -> bool:
        """Return whether an autograd function lies between the arguments and this result."""
        if not self._edges:
            return False
        tensors = Contents({RESULT: result}, self._scope).tensors.values()
        with raw_access():
            nodes = gradients.nodes_behind(tensors, up_to=self._edges.values())
            return any(
                isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes
            )

    def differentiable(self, outcome: Outcome) -> list[str]:
        """Return the paths of the products that gradients can be taken of."""
        tensors = self.contents.tensors
        with raw_access():
            # Writing to a view rewrites the history of its base, and not that of the view.
            written = (
                tensors[path] for path in outcome.changed & tensors.keys() & set(self._edges)
            )
            if not self._edges or any(tensor._is_view() for tensor in written):
                return []
            inputs = {id(self.given[path]) for path in self._edges}
            return [
                path
                for path in outcome.products
                if (tensor := tensors.get(path)) is not None
                if tensor.grad_fn is not None or (path.startswith(RESULT) and id(tensor) in inputs)
            ]

    def add_gradients(
        self,
        outcome: Outcome,
        paths: Collection[str],
        *,
        retain: bool = False,
        around: AbstractContextManager[object] | None = None,
    ) -> None:
        """Add the gradients of these products for every input. Raises what autograd raises."""
        if not paths:
            return
        outputs = list(map(self.contents.tensors.get, paths))
        with around or nullcontext():
            found = gradients.take(outputs, list(self._edges.values()), retain_graph=retain)
        for path, gradient in zip(self._edges, found, strict=True):
            if gradient is not None:
                outcome.values[GRADIENT + path] = Array.from_value(gradient)
        outcome.differentiated = list(paths)

    def add_possible_gradients(self, outcome: Outcome, paths: Collection[str]) -> None:
        """Add the gradients of those of these products whose backward does not raise."""

        def has_a_backward(some: Collection[str], into: Outcome) -> bool:
            with suppress(Exception):
                self.add_gradients(into, some, retain=True)
                return True
            return False

        if not has_a_backward(paths, outcome) and len(paths) > 1:
            has_a_backward([path for path in paths if has_a_backward([path], Outcome())], outcome)

    def arguments(self, call: Call) -> tuple[str, ...]:
        """Show each argument briefly, as it would be written."""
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


def named_arguments(function: Any, call: Call) -> dict[str, Any]:
    """Return a call's arguments by the names of their parameters, or else as `args[0]`."""
    code = function.__code__ if is_a(function, types.FunctionType) else None
    names = code.co_varnames[: code.co_argcount] if code else ()
    named = dict(zip(names, call.args, strict=False))
    if not named.keys().isdisjoint(call.kwargs):  # a keyword may repeat a positional-only name
        named = {}
    more = {f"args[{index}]": value for index, value in enumerate(call.args[len(named) :])}
    return named | more | call.kwargs


def is_a_method(function: Any, call: Call) -> bool:
    """Return whether the first argument is `self`. Behind a decorator, it may have another name."""
    if not (call.args and is_a(function, types.FunctionType)):
        return False
    kind: Any = call.args[0] if is_a(call.args[0], type) else type(call.args[0])
    owner = function.__qualname__.rpartition(".")[0]
    is_named_so = function.__code__.co_varnames[:1] in (("self",), ("cls",))
    return is_named_so or any(base.__qualname__ == owner for base in kind.__mro__)


def _trainable(tensors: dict[str, torch.Tensor]) -> dict[str, bool]:
    """Return the `requires_grad` of each leaf."""
    with raw_access():
        return {path: tensor.requires_grad for path, tensor in tensors.items() if tensor.is_leaf}
