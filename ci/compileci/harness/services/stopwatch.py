"""Time one saved call, eager against compiled, for `compileci speed`. See `serving`."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
import torch._inductor.codecache

from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import CallRun, EagerError, PairedCall
from compileci.harness.runners import make_runners
from compileci.harness.runners.base import Function, NotApplicable, config_modes
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.runtime import effects, isolation
from compileci.harness.services.serving import Tell
from compileci.harness.spec import Call
from compileci.harness.standalone import files
from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in
from compileci.protocol.config import CompileConfig
from compileci.protocol.saved import Lap, PreparedCall

_WARM_UP_CALLS = 5
#: Each side of a lap runs for about so long, and at least once.
_LAP_SECONDS = 0.02


class Stopwatch:
    """Serves the requests of `compileci speed`: `prepare` for a call, and then laps of it.

    The controller calls the public methods, and gives their arguments, by name.
    """

    _pair: PairedCall

    def __init__(self, config: CompileConfig, device: str, _tell: Tell) -> None:
        self._config, self._device = config, device
        self._activity = CompilerActivity()
        self._call_context = ExitStack()
        #: The eager function and the compiled one, each with its own arguments.
        self._sides: list[tuple[Function, Inputs]] = []
        self._writes_to_inputs = False
        self._laps = 0
        self._has_started = False

    def prepare(self, file: str, subject: str) -> PreparedCall:
        """Load a call, compile it with empty caches, check it, and warm both sides up."""
        self._call_context.close()
        request, config = files.load(Path(file), subject, self._config)
        self._start_the_compiler(config)
        runner = make_runners(request.function, subject, config, self._activity)[0]
        self._pair = PairedCall(
            runner, request.calls[0], device_type=self._device, tolerance=request.tolerance
        )
        assert request.modes
        for context in (_empty_caches(), runner.settings(), request.modes.applied()):
            self._call_context.enter_context(context)
        # A check needs eager's random numbers, but users get inductor's own, which are faster.
        self._call_context.enter_context(torch._inductor.config.patch(fallback_random=False))
        try:
            with effects.forbidden():
                return self._compile()
        except EagerError as error:
            return PreparedCall(problem=f"eager raises {_describe_briefly(error.__cause__)}")
        except NotApplicable as reason:
            return PreparedCall(problem=str(reason))
        except Exception as error:
            return PreparedCall(problem=f"it does not compile: {_describe_briefly(error)}")

    def lap(self) -> Lap:
        """Time both sides once. They take turns at going first."""
        self._laps += 1
        order = [0, 1] if self._laps % 2 else [1, 0]
        with effects.forbidden(), config_modes(self._config, self._device):
            seconds = {side: self._median_seconds(*self._sides[side]) for side in order}
        return Lap(seconds[0], seconds[1])

    def _start_the_compiler(self, config: CompileConfig) -> None:
        """Compile a trivial function once, so that no subject pays for imports and CPU probes."""
        if self._has_started:
            return
        self._has_started = True
        runner = make_runners(lambda x: (x * 2).sum(0), "", config, self._activity)[0]
        pair = PairedCall(runner, Call(torch.ones(40, 40)), device=self._device)
        with suppress(Exception), runner.settings(), self._activity.watching():
            pair.compiled()

    def _compile(self) -> PreparedCall:
        """Compile the loaded call against the clock, and say if it is unfit for timing."""
        pair, activity = self._pair, self._activity
        expected = pair.eager()
        self._writes_to_inputs = _versions(expected.inputs) != _versions(pair.copy())
        with activity.watching():
            inputs = pair.copy()
            observation = pair.observe(inputs)
            observation.begin()
            began = self._now()
            compiled = pair.runner.prepare(pair.copy)
            result = pair.runner.comparable(inputs.given_to(pair.in_modes(compiled)))
            seconds = self._now() - began
            actual = CallRun(inputs, result, observation, observation.end(result))
            if self._config.traits.uses_dynamo and not activity.ran:
                return PreparedCall(problem="no compiled graph runs")
        parts = () if expected.outcome.has_drawn else (Part.RESULT, Part.INPUTS)
        if pair.compare(actual, expected, parts, layout=False).found:
            return PreparedCall(problem="its compiled result differs from eager's")
        self._sides = [(pair.runner.eager_function, pair.copy()), (compiled, actual.inputs)]
        if self._keeps_compiling():
            return PreparedCall(problem="it compiles again at each call")
        tensors = tensors_in((expected.inputs.tensors, expected.result))
        largest = max((tensor.numel() for tensor in tensors), default=0)
        return PreparedCall(
            compile_seconds=seconds, largest=largest, threads=torch.get_num_threads()
        )

    def _keeps_compiling(self) -> bool:
        """Warm both sides up, and return whether the last call still made a graph."""
        with self._activity.watching(), config_modes(self._config, self._device):
            for _ in range(_WARM_UP_CALLS):
                graphs = self._activity.graphs
                for function, inputs in self._sides:
                    self._time_one_call(function, inputs)
        return self._activity.graphs > graphs

    def _median_seconds(self, function: Function, inputs: Inputs) -> float:
        times: list[float] = []
        until = time.perf_counter() + _LAP_SECONDS
        while not times or time.perf_counter() < until:
            times.append(self._time_one_call(function, inputs))
        return statistics.median(times)

    def _time_one_call(self, function: Function, inputs: Inputs) -> float:
        if self._writes_to_inputs:  # its values must not drift off to infinity
            with torch.no_grad():
                for tensor, original in zip(inputs.tensors, self._original_tensors(), strict=True):
                    if 0 not in tensor.stride() and tensor.shape == original.shape:
                        tensor.copy_(original)
        args, kwargs, began = inputs.args, inputs.kwargs, self._now()
        function(*args, **kwargs)
        return self._now() - began

    def _original_tensors(self) -> list[torch.Tensor]:
        return tensors_in((self._pair.call.args, self._pair.call.kwargs))

    def _now(self) -> float:
        """Return the time, once the device has finished its work."""
        if self._device != "cpu":
            torch.get_device_module(self._device).synchronize()
        return time.perf_counter()


@contextmanager
def _empty_caches() -> Iterator[None]:
    """Give the compiler empty caches, of binaries too. Only the precompiled header stays.

    Users keep that header from one run to the next as well.
    """
    with tempfile.TemporaryDirectory() as folder, isolation.fresh_compiler():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        torch._inductor.codecache.PyCodeCache.cache_clear()
        torch._inductor.codecache.CppPythonBindingsCodeCache.cache_clear()
        yield


def _versions(inputs: Inputs) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in inputs.tensors]


def _describe_briefly(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
