"""Run a test with another backend or other settings of torch, for `compileci blame`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch._dynamo
import torch._inductor.config

from compileci.harness import runners
from compileci.protocol.requests import Question


def apply(question: Question) -> ExitStack:
    """Put a question's switches in force, for as long as the returned stack is kept."""
    stack = ExitStack()
    if question.compile:
        stack.enter_context(_overriding_compile(question.compile))
    for name, value in question.settings.items():
        owner, _, key = name.rpartition(".")
        setattr(operator.attrgetter(owner)(torch), key, value)
    if question.runners:
        stack.enter_context(runners.replaced_by(question.runners))
    if not question.fuser:
        stack.enter_context(torch.jit.fuser("none"))
    return stack


@contextmanager
def _overriding_compile(overrides: dict[str, Any]) -> Iterator[None]:
    """Replace arguments of every torch.compile inside. A backend of None turns compiling off."""
    real = torch.compile
    is_off = overrides.get("backend", "") is None

    @functools.wraps(real)
    def replaced(model: Any = None, **given: Any) -> Any:
        if is_off:
            return (lambda function: function) if model is None else model
        chosen = given | overrides
        if not isinstance(given.get("backend", ""), str):
            chosen["backend"] = given["backend"]  # a test's own backend may be what it asserts on
        if "backend" in overrides and chosen["backend"] != given.get("backend", "inductor"):
            chosen |= {"mode": None, "options": None}
        return real(model, **chosen)

    with mock.patch.object(torch, "compile", replaced), ExitStack() as stack:
        if is_off:
            stack.enter_context(runners.replaced_by(["base:Runner"]))
        yield
