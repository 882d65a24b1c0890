"""Reduce a failing script to torch alone, in the process that `serving` starts."""

from __future__ import annotations

import dataclasses
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.checks import results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import make_runners
from compileci.harness.runners.base import Unwritable
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.services import trial
from compileci.harness.services.serving import Tell, limit_memory
from compileci.harness.services.trial import TrialFailure, VariationTrial
from compileci.harness.standalone import captured_graphs, trying
from compileci.harness.standalone.captured_graphs import CapturedGraph, GraphPart
from compileci.harness.values.copying import Inputs
from compileci.protocol.config import CompileConfig
from compileci.protocol.differences import MISSING_ERROR, SAME_DRAW
from compileci.protocol.saved import ReducedGraph


@dataclass(frozen=True)
class _FailingPart:
    part: GraphPart
    failure: TrialFailure


class Reducer:
    """Serves the requests about a failing script. The controller calls the public methods."""

    def __init__(self, config: CompileConfig, device: str, tell: Tell) -> None:
        self._config, self._device, self._tell = config, device, tell
        self._activity = CompilerActivity()
        limit_memory(device)

    def run_under(self, script: str, backend: str) -> str:
        """Run a script with another backend, and return its traceback, or nothing if it passes."""
        with captured_graphs.compiling_with(backend):
            error = trying.run_file(Path(script))
        return "".join(traceback.format_exception(error))[-20_000:] if error else ""

    def reduce(self, script: str, out: str, check: str, seconds: float) -> ReducedGraph:
        """Write the least part of a script's graphs that still fails to `out`, if there is one.

        `check` is the check that must fail, `error`, or `death`. This process would not outlive a
        death, so for that the last graph is written whole and untried.
        """
        self._check, self._deadline = check, time.monotonic() + seconds
        with captured_graphs.capturing(self._device) as graphs:
            trying.run_file(Path(script))
        lines = sorted({line for graph in graphs for line in graph.lines})
        for graph in reversed([each for each in graphs if each.calls and each.nodes]):
            with suppress(Unwritable):
                if found := self._reduce_graph(graph):
                    self._write(graph, found, Path(out))
                    return ReducedGraph(found.part.operators, lines)
        return ReducedGraph([], lines)

    def _reduce_graph(self, graph: CapturedGraph) -> _FailingPart | None:
        """Cut off as much of a graph's end as leaves it failing, and then of its beginning."""
        size = len(graph.nodes)
        if self._check == "death":
            whole = graph.cut(0, size, only_the_last=False)
            has_gradients = graph.modes.grad and Inputs(whole.calls[-1]).leaves
            part = Part.GRADIENTS if has_gradients else Part.RESULT
            return _FailingPart(whole, TrialFailure(RuntimeError(), part))
        best = self._try(graph, 0, size, only_the_last=False)
        if best is None:
            return None

        def fails(start: int, end: int, *, only_the_last: bool) -> bool:
            nonlocal best
            assert best
            found = self._try(graph, start, end, only_the_last=only_the_last)
            if is_alike := bool(found and found.failure.kind == best.failure.kind):
                best = found
            return is_alike

        end = self._bisect(size, 0, lambda end: fails(0, end, only_the_last=False))
        is_one = fails(0, end, only_the_last=True)
        self._bisect(0, end, lambda start: fails(start, end, only_the_last=is_one), first=end - 1)
        return best

    def _bisect(self, bad: int, good: int, fails: Callable[[int], bool], first: int = -1) -> int:
        """Return the bound nearest to `good` that still fails, as far as the time allows."""
        while abs(bad - good) > 1 and time.monotonic() < self._deadline:
            middle, first = first if first >= 0 else (bad + good) // 2, -1
            bad, good = (middle, good) if fails(middle) else (bad, middle)
        return bad

    def _try(
        self, graph: CapturedGraph, start: int, end: int, *, only_the_last: bool
    ) -> _FailingPart | None:
        """Compile a part of a graph, and return it with its calls up to the first that fails."""
        self._tell(None)
        with suppress(Exception), graph.modes.applied():
            part = graph.cut(start, end, only_the_last=only_the_last)
            [runner] = make_runners(part.function, "function", self._config, self._activity)
            with trial.fresh_compiler(runner):
                for number, call in enumerate(part.calls, start=1):
                    pair = PairedCall(runner, call, device_type=self._device, draws_its_own=True)
                    failure = self._find_failure(pair)
                    if failure and self._is_wanted(failure):
                        calls = part.calls[:number]
                        return _FailingPart(
                            GraphPart(part.function, calls, part.operators), failure
                        )
        return None

    def _find_failure(self, pair: PairedCall) -> TrialFailure | None:
        with_layout, with_repeats = self._check.endswith("layout"), self._check == SAME_DRAW
        attempt = VariationTrial(pair, with_layout, with_repeats)
        if attempt.is_valid():
            return attempt.find_failure()
        return attempt.find_missing_error() if self._check == MISSING_ERROR else None

    def _is_wanted(self, failure: TrialFailure) -> bool:
        checks = [difference.check for difference in failure.differences] or ["error"]
        return self._check in checks

    def _write(self, graph: CapturedGraph, found: _FailingPart, path: Path) -> None:
        request = CheckRequest(
            results.VALUES,
            found.part.function,
            found.part.calls,
            "function",
            mutates=True,
            modes=graph.modes,
        )
        script = trial.make_script(request, self._config, self._device, found.failure)
        if script.render().data and self._check != "death":  # random values need no file
            at_random = dataclasses.replace(script, at_random=True)
            if trying.run_for_signature(at_random) == trying.run_for_signature(script):
                script = at_random
        script.render().save(path)
