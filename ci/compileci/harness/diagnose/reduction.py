"""Make a failing check's script as small as it can be while it fails in the same way."""

from __future__ import annotations

import inspect
import runpy
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from compileci.harness.checks.checker import Checker
from compileci.harness.checks.request import CheckRequest
from compileci.harness.diagnose import alone
from compileci.harness.runners.base import Unwritable
from compileci.harness.runtime import isolation
from compileci.harness.spec import Call
from compileci.harness.standalone.script import Script, candidates
from compileci.harness.standalone.source import Written
from compileci.harness.values.walking import tensors_in
from compileci.protocol.identity import error_signature
from compileci.protocol.requests import Question, Reproducer

#: Sizes of 0 and 1 are specialised, and two equal ones share a symbol.
_SMALL = (4, 5)


def reproducer(job: CheckRequest, checker: Checker, question: Question) -> Reproducer:
    """The script, and what came of running it in a process of its own, without the harness."""
    seconds, checkout = question.reproduce or 0.0, Path(question.checkout)
    try:
        scripts = [(each, each.written()) for each in _reduced_and_whole(job, checker, seconds)]
    except (Unwritable, PermissionError) as reason:
        return Reproducer(refused=str(reason))
    for candidate, written in scripts:  # noqa: B007 - one may have failed through an earlier one
        if (done := alone.with_the_checkout(written, checkout)).run.failed:
            break
    python = question.build_python
    clean = alone.without_it(written, checkout, python) if done.from_checkout else None
    path = Path(question.folder, f"{uuid.uuid4().hex}.py")
    written.save(path)
    return Reproducer(
        script=written.text,
        data=str(path.with_suffix(".pt")) if written.data else "",
        failed=done.run.failed,
        stderr=done.run.stderr,
        from_checkout=done.from_checkout,
        without_checkout=clean.run if clean and not clean.from_checkout else None,
        calls=(len(job.calls), len(candidate.job.calls)),
        elements=(_size_of(job.calls), _size_of(candidate.job.calls)),
    )


def _reduced_and_whole(job: CheckRequest, checker: Checker, seconds: float) -> list[Script]:
    deadline = time.monotonic() + seconds
    job = replace(job, calls=[call for call in job.calls if not call.raises])
    whole, wanted = _first_that_fails(job, checker)
    script = whole
    for step in (_fewer_calls, _smaller_inputs, _fewer_arguments):
        tried = 0
        while time.monotonic() < deadline and (options := list(step(script.job))[tried:]):
            smaller = replace(script, job=replace(script.job, calls=options[0]))
            if _failure_of(smaller.written(), job) == wanted:
                script = smaller
            else:
                tried += 1
    return [script, whole]


def _first_that_fails(job: CheckRequest, checker: Checker) -> tuple[Script, str]:
    """With the type of error that the check had. TorchScript's errors have another in a check."""
    expected = "AssertionError" if job.differences else job.error
    tried = set()
    for script in candidates(job, checker.config, checker.device) if job.calls else ():
        if (written := script.written()) not in tried:
            tried.add(written)
            failure = _failure_of(written, job)
            if failure and (failure.startswith(f"{expected} ") or expected == "TorchScriptError"):
                return script, failure
    raise Unwritable("the failure does not show outside the check")


def _failure_of(written: Written, job: CheckRequest) -> str | None:
    """The error's type and first lines without their numbers, and how large a difference is."""
    with tempfile.TemporaryDirectory() as folder:
        written.save(path := Path(folder, "repro.py"))
        try:
            with job.guard(), isolation.fresh_compiler(), isolation.isolated(), isolation.quietly():
                runpy.run_path(str(path), run_name="__main__")
        except PermissionError:
            raise
        except Exception as error:
            return error_signature(error)
    return None


def _size_of(calls: list[Call]) -> int:
    return sum(tensor.numel() for call in calls for tensor in tensors_in((call.args, call.kwargs)))


def _fewer_calls(job: CheckRequest) -> Iterator[list[Call]]:
    for index in reversed(range(len(job.calls))) if len(job.calls) > 1 else ():
        yield job.calls[:index] + job.calls[index + 1 :]


def _smaller_inputs(job: CheckRequest) -> Iterator[list[Call]]:
    """Cut the last two dimensions of the positional tensors: to almost nothing, or by half."""
    for limits in (lambda _: _SMALL, lambda sizes: [max(size // 2, _SMALL[1]) for size in sizes]):
        calls = [Call(*(_cut(each, limits) for each in c.args), **c.kwargs) for c in job.calls]
        if _size_of(calls) < _size_of(job.calls):
            yield calls


def _cut(tensor: Any, limits: Any) -> Any:
    if type(tensor) is not torch.Tensor or tensor.ndim < 2:
        return tensor
    rows, columns = limits(tensor.shape[-2:])
    return tensor.detach()[..., :rows, :columns].clone().requires_grad_(tensor.requires_grad)


def _fewer_arguments(job: CheckRequest) -> Iterator[list[Call]]:
    for name, parameter in inspect.signature(job.function).parameters.items():
        if parameter.default is not parameter.empty and any(name in c.kwargs for c in job.calls):
            yield [
                Call(*c.args, **{k: v for k, v in c.kwargs.items() if k != name}) for c in job.calls
            ]
