"""Before any test, prove that the checks can tell right from wrong on this build."""

from __future__ import annotations

import dataclasses
import os
import traceback

import torch

from compileci.harness.checks.checker import Checker
from compileci.harness.runners import runner_types
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.spec import Call, Mismatch
from compileci.protocol.config import BACKENDS, SHAPES, CompileConfig
from compileci.protocol.counts import OTHER_SIZES, SAME_ARGUMENTS
from compileci.protocol.events import TURNING_OFF, SelfTestFailure


def _with_graph_break(x: torch.Tensor) -> torch.Tensor:
    x = x + 1
    torch._dynamo.graph_break()
    return x + 1


class _RecompilingModule(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A module that must compile again for its second call, and for each size."""

    is_first = True

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        was_first, self.is_first = self.is_first, False
        return x + 1 + len(list(range(len(x)))) if was_first else x + 2


def run_self_test(
    config: CompileConfig, device: str, activity: CompilerActivity, *, briefly: bool
) -> SelfTestFailure | None:
    """Return what is wrong with the checks on this build, or None. `briefly` spares the backend."""
    plain = _without_its_backend(config)
    # A project's own backend is under test itself, and AOTInductor would take half a minute.
    briefly = briefly or config.backend not in BACKENDS or bool(config.traits.quicker_kind)
    try:
        reason = _test_values(Checker(plain if briefly else config, device, activity=activity))
        if config.traits.uses_dynamo and not (config.fullgraph or reason):
            reason = _test_graph_breaks(Checker(plain, device, activity=activity))
        if config.traits.uses_dynamo and not reason:
            reason = _test_recompiles(Checker(plain, device, activity=activity))
        log = ""
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        reason = f"checking a trivial function raised {type(error).__name__}: {first_line}"
        log = traceback.format_exc()
    if not reason:
        return None
    variables = [f"{name}={os.environ[name]}" for name in TURNING_OFF if name in os.environ]
    return SelfTestFailure(f"{reason} (set: {', '.join(variables)})" if variables else reason, log)


def _without_its_backend(config: CompileConfig) -> CompileConfig:
    """Return a config like this one that is quick to compile."""
    if config.traits.uses_dynamo:
        return dataclasses.replace(config, backend="eager", mode="", backend_options="")
    return dataclasses.replace(config, kind=config.traits.quicker_kind or config.kind)


def _test_values(checker: Checker) -> str:
    """Return what is wrong with the comparing of values, or an empty string.

    One graph serves two calls, of which the first is right and the second is not.
    """
    runner = runner_types(checker.config)[0]
    x = torch.arange(5.0)
    wrong: set[int] = set()
    try:
        calls = [Call(x, torch.zeros(1)), Call(x, torch.ones(1))]
        checker(runner.planted_fault, calls, name="the self-test")
    except Mismatch as error:
        wrong = {call.number for call in error.record.calls} if error.record else set()
    if checker.other_errors:
        raise checker.other_errors[0]
    if 1 in wrong:
        return "a function that is right was found wrong"
    if not wrong:
        return (
            f"a function that is wrong on purpose was not caught ({runner.__name__}.planted_fault)"
        )
    if not checker.stats["graphs"]:
        return f"{runner.__name__} has counted no graph (see CompilerActivity.add_graph)"
    return ""


def _test_graph_breaks(checker: Checker) -> str:
    checker(_with_graph_break, [Call(torch.arange(5.0))], name="the self-test")
    return (
        ""
        if checker.stats["graph_breaks"]
        else "a graph break that is there on purpose was not seen"
    )


def _test_recompiles(checker: Checker) -> str:
    checker(_RecompilingModule(), [Call(torch.arange(5.0))], name="the self-test")
    ways = {call["way"] for call in checker.stats.get("repeated", ()) if call["recompiles"]}
    is_seen = SAME_ARGUMENTS in ways and (OTHER_SIZES in ways or not SHAPES[checker.config.shapes])
    return "" if is_seen else "a recompile that is there on purpose was not seen"
