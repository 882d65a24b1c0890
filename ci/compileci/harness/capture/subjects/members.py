"""List the subjects behind a public name: a function, a partial, or a class with its methods."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Collection, Iterator
from typing import Any

import torch

from compileci.harness.capture.subjects import autograd_functions
from compileci.harness.capture.subjects.index import Subject
from compileci.harness.values.objects import is_a, own_dict, package_of
from compileci.harness.values.walking import CUSTOM_OPERATOR

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "pow")
_OPERATORS = {"__neg__", *(f"__{s}{name}__" for name in _ARITHMETIC for s in ("", "r", "i"))}
#: Overriding `train`, `to`, `state_dict` or `backward` gives nothing that a user would compile.
_HOUSEKEEPING = {
    base: set(dir(base)) - {"step"}
    for base in (torch.nn.Module, torch.optim.Optimizer, torch.autograd.Function)
}
#: How deeply decorators may be nested.
_MAX_WRAPPERS = 20
#: It gives the same partial for each name of an operator.
_bind = functools.cache(functools.partial)


def defining_module(target: Any) -> str | None:
    """Return the name of the module that defines an object, or None for a partial."""
    if is_a(target, functools.partial):
        return None
    if is_a(target, types.MethodType):
        owner = target.__self__
        return str((owner if is_a(owner, type) else type(owner)).__module__)
    if is_a(target, CUSTOM_OPERATOR):
        return str(target._init_fn.__module__)
    if is_a(target, (type, types.FunctionType)):
        return str(target.__module__)
    return str(own_dict(target).get("__module__") or type(target).__module__)


def subjects_of(name: str, target: Any, matched: Collection[type]) -> Iterator[Subject]:
    """Yield the subjects behind a name. `matched` are the classes with their own public name."""
    if is_a(target, type):
        yield from _subjects_of_class(name, target, matched)
    elif is_a(target, functools.partial):
        if function := _outermost_function(target.func):
            yield Subject((function,), partial=target, names=[name])
    elif is_a(target, CUSTOM_OPERATOR):
        call: Any = type(target).__call__
        yield Subject((call,), partial=_bind(call, target), names=[name])
    elif is_a(target, types.MethodType) and is_a(target.__self__, type(torch.autograd.Function)):
        yield from _subjects_of_class(name, target.__self__, matched)  # `swish = Swish.apply`
    elif function := _outermost_function(target):
        yield Subject((function,), names=[name])
    elif callable(target) and type(target) not in matched and not _is_placeholder(target):
        yield from _subjects_of_calling(name, type(target))


def _is_placeholder(target: object) -> bool:
    """Return whether an object answers to every attribute, as a lazy import does."""
    is_module = is_a(target, torch.nn.Module)
    return not is_module and any("__getattr__" in vars(base) for base in type(target).__mro__)


def _subjects_of_class(name: str, kind: Any, matched: Collection[type]) -> Iterator[Subject]:
    """Yield the subject for calling a class's instances, and one for each public method."""
    yield from _subjects_of_calling(name, kind)
    skipped = {n for base, names in _HOUSEKEEPING.items() if issubclass(kind, base) for n in names}
    for definer in kind.__mro__:
        for method, member in vars(definer).items():
            is_public = method in _OPERATORS or not method.startswith("_")
            is_own = package_of(definer) == package_of(kind)
            # One that is inherited from a public class is that class's subject.
            has_its_subject = definer is not kind and definer in matched
            is_wanted = is_public and is_own and not (has_its_subject or method in skipped)
            skipped.add(method)
            if is_wanted and (function := _outermost_function(member)):
                is_shared = definer is not kind and not is_a(member, staticmethod)
                yield Subject((function,), kind if is_shared else None, names=[f"{name}.{method}"])


def _subjects_of_calling(name: str, kind: Any) -> Iterator[Subject]:
    """Yield the subject that calling an instance, or applying an autograd function, runs."""
    if issubclass(kind, torch.autograd.Function):
        if function := _outermost_function(autograd_functions.apply_of(kind)):
            yield Subject((function,), kind, names=[name])
        return
    methods = ["__call__"]
    if issubclass(kind, torch.nn.Module):
        is_plain = kind.__call__ is torch.nn.Module.__call__
        if is_plain and kind.forward is torch.nn.Module.forward:
            return
        methods = ["__call__", "forward"]
    members = (next((vars(b)[m] for b in kind.__mro__ if m in vars(b)), None) for m in methods)
    if functions := tuple(filter(None, map(_outermost_function, members))):
        yield Subject(functions, kind, names=[name])


def _outermost_function(member: Any) -> types.FunctionType | None:
    """Return the outermost Python function that a call runs, or None if it makes a generator."""
    functions = []
    for _ in range(_MAX_WRAPPERS):
        if is_a(member, (staticmethod, classmethod, types.MethodType)):
            member = member.__func__
        elif is_a(member, (functools.partialmethod, functools.singledispatchmethod)):
            member = member.func
        else:
            functions += [member] if is_a(member, types.FunctionType) else []
            member = own_dict(member).get("__wrapped__")
    is_lazy = any(function.__code__.co_flags & _LAZY for function in functions)
    return functions[0] if functions and not is_lazy else None
