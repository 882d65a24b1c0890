"""Make a failing check's script as small as it can be while it fails in the same way."""

from __future__ import annotations

import inspect
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from compileci.harness.calls.observation import is_a_method
from compileci.harness.checks.checker import Checker
from compileci.harness.checks.request import CheckRequest
from compileci.harness.diagnose import alone
from compileci.harness.runners.base import Unwritable
from compileci.harness.spec import Call
from compileci.harness.standalone import trying
from compileci.harness.standalone.script import ScriptWriter, candidate_scripts
from compileci.harness.values import resizing
from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in
from compileci.protocol.kinds import OWN_ERRORS
from compileci.protocol.requests import Question, Reproducer

#: The sizes to shrink to. Dynamo specialises on 0 and 1, and gives equal sizes one symbol.
_SMALL_SIZES = (4, 5)


def make_reproducer(request: CheckRequest, checker: Checker, question: Question) -> Reproducer:
    """Write a failed request's script, and run it in a process of its own, without the harness."""
    checkout = Path(question.checkout)
    try:
        scripts = [(each, each.render()) for each in _reduced_and_whole(request, checker, question)]
    except (Unwritable, PermissionError) as reason:
        return Reproducer(refused=str(reason))
    limit = question.script_seconds
    for candidate, written in scripts:  # noqa: B007 - one may have failed through an earlier one
        if (done := alone.run_with_checkout(written, checkout, limit)).run.failed:
            break
    python = question.build_python
    clean = (
        alone.run_without_checkout(written, checkout, python, limit) if done.from_checkout else None
    )
    path = Path(question.folder, f"{uuid.uuid4().hex}.py")
    written.save(path)
    return Reproducer(
        script=written.text,
        data=str(path.with_suffix(".pt")) if written.data else "",
        failed=done.run.failed,
        stderr=done.run.stderr,
        from_checkout=done.from_checkout,
        import_path=alone.list_own_import_path(checkout),
        without_checkout=clean.run if clean and not clean.from_checkout else None,
        calls=(len(request.calls), len(candidate.request.calls)),
        elements=(_count_elements(request.calls), _count_elements(candidate.request.calls)),
    )


def make_counting_script(request: CheckRequest, checker: Checker, question: Question) -> Reproducer:
    """Write a script that counts the graphs and graph breaks of a request's calls. It is not run.

    The last call is made at other sizes too, if one graph should serve those.
    """
    calls = [call for call in request.calls if not call.raises]
    has_a_self = bool(calls) and is_a_method(request.function, calls[-1])
    is_dynamic = calls and checker.config.shapes == "dynamic"
    for size in resizing.list_sizes(last := calls[-1], has_a_self) if is_dynamic else ():
        with suppress(Exception), request.guard():  # eager may not take that size
            Inputs(resized := size.change(last, size.others[0])).given_to(request.function)
            calls.append(resized)
    script = ScriptWriter(
        replace(request, calls=calls), checker.config, checker.device, counts_graphs=True
    )
    try:
        written = script.render()
    except (Unwritable, PermissionError, IndexError) as reason:
        return Reproducer(refused=str(reason))
    written.save(path := Path(question.folder, f"{uuid.uuid4().hex}.py"))
    return Reproducer(
        script=written.text,
        data=str(path.with_suffix(".pt")) if written.data else "",
        import_path=alone.list_own_import_path(Path(question.checkout)),
    )


def _reduced_and_whole(
    request: CheckRequest, checker: Checker, question: Question
) -> list[ScriptWriter]:
    """Return the smallest script found in the question's time, and that with all the calls."""
    deadline = time.monotonic() + (question.reproduce or 0.0)
    request = replace(request, calls=[call for call in request.calls if not call.raises])
    whole, wanted_failure = _find_failing_script(request, checker)
    script = whole
    if question.arguments:  # an earlier call may fail too, and is not the one that is meant
        last = replace(whole, request=replace(request, calls=request.calls[-1:]))
        if failure := trying.run_for_signature(last):
            script, wanted_failure = last, failure
    for step in (_fewer_calls, _smaller_inputs, _fewer_arguments):
        tried = 0
        while time.monotonic() < deadline and (untried := list(step(script.request))[tried:]):
            smaller = replace(script, request=replace(script.request, calls=untried[0]))
            if trying.run_for_signature(smaller) == wanted_failure:
                script = smaller
            else:
                tried += 1
    return [trying.with_a_float64_baseline(script), whole]


def _find_failing_script(request: CheckRequest, checker: Checker) -> tuple[ScriptWriter, str]:
    """Return the first script that fails with the check's type of error, and its signature.

    Any type will do for an error that the runner has put into its own words.
    """
    expected = "AssertionError" if request.differences else request.error
    tried = set()
    for script in (
        candidate_scripts(request, checker.config, checker.device) if request.calls else ()
    ):
        if (written := script.render()) not in tried:
            tried.add(written)
            failure = trying.run_for_signature(script)
            if failure and (failure.startswith(f"{expected} ") or expected in OWN_ERRORS):
                return script, failure
    raise Unwritable(
        "the failure does not show outside the check. A script compares only tensors and numbers"
    )


def _count_elements(calls: list[Call]) -> int:
    return sum(tensor.numel() for call in calls for tensor in tensors_in((call.args, call.kwargs)))


def _fewer_calls(request: CheckRequest) -> Iterator[list[Call]]:
    """Yield the calls with each one left out in turn, the last first."""
    calls = request.calls
    if len(calls) > 1:
        for index in reversed(range(len(calls))):
            yield calls[:index] + calls[index + 1 :]


def _smaller_inputs(request: CheckRequest) -> Iterator[list[Call]]:
    """Yield the calls with the last two dimensions of each positional tensor cut.

    They are first cut to almost nothing, and then by half.
    """
    for limits in (
        lambda _: _SMALL_SIZES,
        lambda sizes: [max(size // 2, _SMALL_SIZES[1]) for size in sizes],
    ):
        calls = [
            Call(*(_cut_tensor(each, limits) for each in c.args), **c.kwargs) for c in request.calls
        ]
        if _count_elements(calls) < _count_elements(request.calls):
            yield calls


def _cut_tensor(tensor: Any, limits: Any) -> Any:
    if type(tensor) is not torch.Tensor or tensor.ndim < 2:
        return tensor
    rows, columns = limits(tensor.shape[-2:])
    return tensor.detach()[..., :rows, :columns].clone().requires_grad_(tensor.requires_grad)


def _fewer_arguments(request: CheckRequest) -> Iterator[list[Call]]:
    """Yield the calls with each optional keyword argument left out in turn."""
    for name, parameter in inspect.signature(request.function).parameters.items():
        if parameter.default is not parameter.empty and any(
            name in c.kwargs for c in request.calls
        ):
            yield [
                Call(*c.args, **{k: v for k, v in c.kwargs.items() if k != name})
                for c in request.calls
            ]
