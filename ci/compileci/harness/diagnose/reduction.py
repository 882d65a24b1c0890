"""Make a failing check's script as small as it can be while it fails in the same way."""

from __future__ import annotations

import dataclasses
import inspect
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compileci.harness.checks.checker import Checker, CheckRequest
from compileci.harness.diagnose import alone
from compileci.harness.diagnose.repro_script import Script, Unwritable, size_of
from compileci.harness.spec import Call
from compileci.harness.worker import isolation
from compileci.protocol.requests import Question, Reproducer

#: Sizes of 0 and 1 are specialised, and two equal ones share a symbol.
_SMALL = (4, 5)


def reproducer(job: CheckRequest, checker: Checker, question: Question) -> Reproducer:
    """The script, and what came of running it in a process of its own, without the harness."""
    seconds, checkout = question.reproduce or 0.0, Path(question.checkout)
    try:
        with job.guard():
            scripts = [(each, each.text()) for each in _reduced_and_whole(job, checker, seconds)]
    except (Unwritable, PermissionError) as reason:
        return Reproducer(refused=str(reason))
    for candidate, text in scripts:  # noqa: B007 - an attempt may have failed through an earlier one
        if (done := alone.with_the_checkout(text, checkout)).run.failed:
            break
    clean = alone.without_it(text, checkout, question.build_python) if done.from_checkout else None
    return Reproducer(
        script=text,
        failed=done.run.failed,
        stderr=done.run.stderr,
        from_checkout=done.from_checkout,
        without_checkout=clean.run if clean and not clean.from_checkout else None,
        calls=(len(job.calls), len(candidate.job.calls)),
        elements=(size_of(job.calls), size_of(candidate.job.calls)),
    )


def _reduced_and_whole(job: CheckRequest, checker: Checker, seconds: float) -> list[Script]:
    deadline = time.monotonic() + seconds
    for literal in (False, True):
        whole = script = Script(job, checker.config, checker.device, literal)
        if wanted := _failure_of(script):
            break
    else:
        raise Unwritable("the failure does not show outside the check")
    for step in (_fewer_calls, _smaller_inputs, _fewer_arguments):
        tried = 0
        while time.monotonic() < deadline and (options := list(step(script.job))[tried:]):
            smaller = _with_calls(script, options[0])
            if _failure_of(smaller) == wanted:
                script = smaller
            else:
                tried += 1
    return [script, whole]


def _with_calls(script: Script, calls: list[Call]) -> Script:
    return Script(
        dataclasses.replace(script.job, calls=calls), script.config, script.device, script.literal
    )


def _failure_of(script: Script) -> str | None:
    """The error's type and first lines without their numbers, and how large a difference is."""
    code = compile(script.text(), "repro.py", "exec")
    try:
        with isolation.fresh_compiler(), isolation.isolated(), isolation.quietly():
            exec(code, {"__name__": "repro"})
    except Exception as error:
        gap = re.search(r"Greatest absolute difference: (\S+)", str(error))
        large = gap and float(gap[1]) > (12 if gap[1].isdecimal() else 0.05)
        # A fake-tensor error quotes every argument, which is what is being reduced.
        start = " ".join(str(error).splitlines()[:2]).partition("(*(")[0]
        return f"{type(error).__name__} {large} {re.sub(r'0x[0-9a-f]+|[0-9]+', '', start)}"
    return None


def _fewer_calls(job: CheckRequest) -> Iterator[list[Call]]:
    for index in reversed(range(len(job.calls))) if len(job.calls) > 1 else ():
        yield job.calls[:index] + job.calls[index + 1 :]


def _smaller_inputs(job: CheckRequest) -> Iterator[list[Call]]:
    """Cut the last two dimensions of each call's first argument: to almost nothing, or by half."""
    for limits in (lambda _: _SMALL, lambda sizes: [max(size // 2, _SMALL[1]) for size in sizes]):
        calls = [
            Call(_cut(c.args[0], limits(c.args[0].shape[-2:])), *c.args[1:], **c.kwargs)
            for c in job.calls
        ]
        if size_of(calls) < size_of(job.calls):
            yield calls


def _cut(tensor: torch.Tensor, limits: Any) -> torch.Tensor:
    if type(tensor) is not torch.Tensor or tensor.ndim < 2:
        return tensor
    return (
        tensor.detach()[..., : limits[0], : limits[1]].clone().requires_grad_(tensor.requires_grad)
    )


def _fewer_arguments(job: CheckRequest) -> Iterator[list[Call]]:
    for name, parameter in inspect.signature(job.function).parameters.items():
        if parameter.default is not parameter.empty and any(name in c.kwargs for c in job.calls):
            yield [
                Call(*c.args, **{k: v for k, v in c.kwargs.items() if k != name}) for c in job.calls
            ]
