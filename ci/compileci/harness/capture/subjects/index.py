"""Represent the subjects, and recognise a running frame as a call of one."""

from __future__ import annotations

import functools
import inspect
import types
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd import forward_ad

from compileci.harness.capture.subjects import autograd_functions
from compileci.harness.runners.base import Function, call_module
from compileci.harness.spec import Call
from compileci.harness.values import places
from compileci.harness.values.objects import is_a
from compileci.harness.values.walking import CUSTOM_OPERATOR


@dataclass(eq=False)
class Subject:
    """A public function, method, partial or module."""

    #: A call of one of these is a call of the subject. A module has `__call__` and `forward`.
    functions: tuple[types.FunctionType, ...]
    #: The class whose instances count for this subject, where several share those functions.
    owner: type | None = None
    #: The partial whose arguments a call must have, where no class tells the subjects apart.
    partial: functools.partial[Any] | None = None
    #: Every public dotted name of the subject, with the one that reports use first.
    names: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Return the name that reports use."""
        return self.names[0]

    @property
    def place(self) -> str:
        """Return the `file:line` of the definition, below any decorators."""
        function: Any = self.functions[-1]
        if autograd_functions.is_added_apply(function):
            function = getattr(self.owner, "forward", function)
        elif self.partial and function is CUSTOM_OPERATOR.__call__:
            function = self.partial.args[0]._init_fn
        return places.place_of(function)


class SubjectIndex:
    """Finds the subject of a frame."""

    def __init__(self, subjects: list[Subject], excluded: Collection[type]) -> None:
        #: A name has several subjects if the tests import its module anew.
        self.by_name: dict[str, list[Subject]] = defaultdict(list)
        self.packages: set[str] = set()
        #: The subjects' functions, by the id of their code.
        self.functions: dict[int, types.FunctionType] = {}
        self._excluded = excluded
        self._subjects: dict[types.FunctionType, list[Subject]] = defaultdict(list)
        self.add(subjects)

    def add(self, subjects: list[Subject]) -> None:
        for subject in subjects:
            self.by_name[subject.name].append(subject)
            self.packages.add(subject.name.partition(".")[0])
            for function in subject.functions:
                if function not in self._subjects:
                    # A decorator's wrappers share their code, and so do lambdas made in a loop.
                    if function.__closure__ or "<" in function.__qualname__:
                        function.__code__ = function.__code__.replace()
                    self.functions[id(function.__code__)] = function
                self._subjects[function].append(subject)

    def subject_of(self, function: types.FunctionType, call: Call) -> Subject | None:
        """Return the subject that a call belongs to, or None.

        A class counts as the nearest of its ancestors that is a subject.
        """
        candidates = self._subjects[function]
        first = call.args[0] if call.args else None
        for kind in (first if is_a(first, type) else type(first)).__mro__:  # type: ignore[union-attr]
            for subject in candidates:
                if subject.owner is kind:
                    return subject if _runs_subjects_code(type(first), subject, function) else None
            if kind in self._excluded and _has_method(kind, function):
                return None
        for subject in candidates:
            if subject.partial and _is_bound_by(subject.partial, function, call):
                return subject
        return next((s for s in candidates if not (s.owner or s.partial)), None)


def _has_method(kind: type, function: types.FunctionType) -> bool:
    return inspect.getattr_static(kind, function.__name__, None) is function


def _runs_subjects_code(kind: Any, subject: Subject, function: types.FunctionType) -> bool:
    """Return whether a module runs the subject's code, and no override of a test's."""
    if function is not torch.nn.Module.__call__:
        return True
    owner: Any = subject.owner
    return kind.__call__ is function and kind.forward is owner.forward


def _is_bound_by(partial: functools.partial[Any], function: Any, call: Call) -> bool:
    """Return whether a call has all the arguments that a partial binds."""
    signature = inspect.signature(function, follow_wrapped=False)
    given = signature.bind(*call.args, **call.kwargs)
    given.apply_defaults()
    named = given.arguments | given.kwargs
    return all(a is b for a, b in zip(partial.args, given.args, strict=False)) and all(
        named.get(name) is value for name, value in partial.keywords.items()
    )


def call_from_frame(function: types.FunctionType, frame: types.FrameType) -> Call:
    """Return the call that gives a frame its arguments, without those that have their default."""
    code, values = frame.f_code, frame.f_locals
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    varargs = values[next(names)] if code.co_flags & inspect.CO_VARARGS else ()
    named = dict(values[next(names)]) if code.co_flags & inspect.CO_VARKEYWORDS else {}
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    defaults |= function.__kwdefaults__ or {}
    by_position = [
        name
        for index, name in enumerate(positional)
        if varargs or index < code.co_posonlyargcount or name not in defaults
    ]
    for name in [*positional, *keywords]:
        if name not in by_position and (name not in defaults or values[name] is not defaults[name]):
            named[name] = values[name]
    return Call(*(values[name] for name in by_position), *varargs, **named)


def is_being_transformed() -> bool:
    """Return whether a test's own tracer, vmap or the like is at work.

    The arguments of a call are then no ordinary tensors.
    """
    return bool(
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch.fx._symbolic_trace.CURRENT_PATCHER is not None
        or torch._C._len_torch_dispatch_stack()
        or torch._C._functorch.peek_interpreter_stack() is not None
        or forward_ad._current_level >= 0
    )


def is_compiled_by_its_library(function: Any) -> bool:
    """Return whether a function is a wrapper that `torch.compile` has made."""
    marks = vars(function)
    return "_torchdynamo_orig_callable" in marks and not marks.get("_torchdynamo_disable")


def function_to_compile(function: types.FunctionType) -> Function:
    """Return what a user would compile for a subject's function. It takes the same arguments."""
    if function is torch.nn.Module.__call__:
        return call_module
    if function is CUSTOM_OPERATOR.__call__:
        return _call_operator
    if autograd_functions.is_added_apply(function):
        return _apply
    plain: Function = inspect.unwrap(function, stop=lambda f: not is_compiled_by_its_library(f))
    return plain


def _call_operator(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return operator(*args, **kwargs)


def _apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    return kind.apply(*args, **kwargs)
