"""The process that hunts, one round at a time. See `serving`.

It keeps nothing that it could not make again, because any variation may end it.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import runners_of
from compileci.harness.runners.base import Runner, Unwritable
from compileci.harness.runners.compile import NO_LIMIT
from compileci.harness.runners.dynamo_hooks import Activity
from compileci.harness.runtime import effects, isolation
from compileci.harness.services.serving import Tell
from compileci.harness.services.trial import Failure, Trial
from compileci.harness.standalone import files, kept_test
from compileci.harness.standalone.script import Script
from compileci.harness.variations import forms, rounds
from compileci.harness.variations.changes import MisfitError, Variation, given_tensors
from compileci.harness.worker import entries
from compileci.protocol.config import CompileConfig
from compileci.protocol.saved import Candidate, Reduced, Round, RoundResult, Step

#: A round ends once so many of its variations have needed a new graph.
_MOST_COMPILES = 4
#: A scalar may be a size, and must not take the machine's memory.
_MEMORY_BYTES = 8 << 30
#: A finding with larger tensors is tried with smaller ones.
_READABLE = 24


class Hunter:
    """Each request names its round anew."""

    _job: CheckRequest
    _config: CompileConfig
    _round: Round
    _forms: list[Variation]

    def __init__(self, config: CompileConfig, device: str, tell: Tell) -> None:
        self._cell_config, self._device, self._tell = config, device, tell
        self._activity = Activity()
        if device == "cpu":
            with suppress(ValueError):  # there is a lower limit already
                resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))

    def start(self) -> None:
        """Its imports take seconds, which are no subject's."""

    def hunt(self, wanted: dict[str, Any], seconds: float) -> RoundResult:
        """Run a round, but begin no variation after so many seconds."""
        self._open(Round(**wanted))
        result, deadline = RoundResult(), time.monotonic() + seconds
        found: set[str] = set()
        compiled: list[Step] = []
        with self._compiler() as runner:
            for form in range(len(self._forms)):
                for number, variation in enumerate(self._values_of(form)):
                    if len(compiled) >= _MOST_COMPILES and number == 0:
                        return result
                    if len(compiled) > _MOST_COMPILES or time.monotonic() > deadline:
                        return result
                    graphs, steps = self._activity.graphs, [*compiled, (form, number)]
                    try:
                        trial, failure = self._try(runner, variation, steps, found)
                    except Exception as error:  # one of ours, which must not cost the others
                        result.unjudged = f"{variation.name}: {type(error).__name__}: {error}"
                        continue
                    result.refused += trial is None
                    result.compared += bool(trial and trial.is_compared)
                    result.dropped += bool(trial and trial.has_dropped)
                    compiled += [(form, number)] * (self._activity.graphs > graphs)
                    if failure and failure.key not in found:
                        found.add(failure.key)
                        result.candidates.append(Candidate(steps, _crash_of(failure)))
                    if failure and not failure.differences:
                        result.errors += 1
                        break  # other values would only be compiled again, to the same error
        return result

    def reduce(self, wanted: dict[str, Any], steps: list[Step], script: str) -> Reduced:
        """Make a candidate as small as it can be, and write its script and its test."""
        self._open(Round(**wanted))
        whole = [self._values_of(form)[number] for form, number in steps]
        for variations in [whole[-1:], whole[-2:], whole][: len(whole)]:
            if failure := self._failure_of(variations):
                break
        else:
            return Reduced(refused="it does not show again")
        for reduction in _reductions(variations[-1]):
            smaller = list(map(reduction, variations))
            if (other := self._failure_of(smaller)) and other.key == failure.key:
                variations, failure = smaller, other
        return self._write(variations, failure, Path(script))

    def write_unseen(self, wanted: dict[str, Any], steps: list[Step], script: str) -> Reduced:
        """The same for a variation that has ended a process, and so is not compiled here."""
        self._open(Round(**wanted))
        variations = [self._values_of(form)[number] for form, number in steps]
        with self._compiler() as runner, effects.forbidden(), variations[-1].modes.applied():
            trial = Trial(self._pair(runner, variations[-1]))
            if not (trial.is_valid() and trial.is_defined()):
                return Reduced(refused="its result is not defined")
        needs_gradients = variations[-1].modes.grad and trial.pair.copy().leaves
        failure = Failure(RuntimeError(), Part.GRADIENTS if needs_gradients else Part.RESULT)
        return self._write(variations, failure, Path(script))

    def _open(self, wanted: Round) -> None:
        """The first file is loaded last, so that it is `__main__`."""
        loaded = [
            files.load(Path(f), wanted.subject, self._cell_config) for f in wanted.files[::-1]
        ]
        jobs = [job for job, _ in reversed(loaded)]
        self._round, self._job, self._config = wanted, jobs[0], loaded[-1][1]
        self._forms = rounds.forms_of(jobs, wanted.seed, wanted.number)

    def _values_of(self, form: int) -> list[Variation]:
        return rounds.with_other_values(self._forms[form], self._round.seed, self._round.number)

    @contextmanager
    def _compiler(self) -> Iterator[Runner]:
        """The runners of a config that has several take turns."""
        runners = runners_of(self._job.function, self._job.name, self._config, self._activity)
        runner = runners[self._round.number % len(runners)]
        with (
            isolation.fresh_compiler(),
            isolation.isolated(),
            runner.settings(),
            torch._dynamo.config.patch(NO_LIMIT),
            self._activity.watching(),
        ):
            yield runner

    def _pair(self, runner: Runner, variation: Variation) -> PairedCall:
        tolerance = self._job.tolerance
        call = variation.call()
        return PairedCall(
            runner, call, device_type=self._device, tolerance=tolerance, times=variation.times
        )

    def _try(
        self, runner: Runner, variation: Variation, steps: list[Step] | None, found: set[str]
    ) -> tuple[Trial | None, Failure | None]:
        """No trial means that it does not fit the call, that eager refuses it, or it has an effect.

        The controller is told the steps while compiled code runs, and None otherwise.
        """
        self._tell(None)
        with (
            suppress(effects.BlockedError, MisfitError),
            effects.forbidden(),
            variation.modes.applied(),
        ):
            trial = Trial(self._pair(runner, variation))
            if trial.is_valid():
                self._tell(steps)
                return trial, trial.failure(found)
        return None, None

    def _failure_of(self, variations: list[Variation]) -> Failure | None:
        """That of the last one, with a compiler that has seen only the others."""
        with self._compiler() as runner:
            tried = [self._try(runner, variation, None, set()) for variation in variations]
        return tried[-1][1] if all(trial for trial, _ in tried) else None

    def _write(self, variations: list[Variation], failure: Failure, path: Path) -> Reduced:
        job = dataclasses.replace(
            self._job,
            calls=[variation.call() for variation in variations],
            modes=variations[-1].modes,
            differences=failure.differences,
            guard=effects.forbidden,
        )
        runners = runners_of(job.function, job.name, self._config, self._activity)
        label = runners[self._round.number % len(runners)].label
        script = Script(
            job,
            self._config,
            self._device,
            failure.part,
            label,
            atol=_atol(failure),
            times=variations[-1].times,
        )
        try:
            script.written().save(path)
            kept_test.written(script).save(path.with_stem(f"{path.stem}_kept"))
        except Unwritable as reason:
            return Reduced(refused=str(reason))
        names = dict.fromkeys(variation.name for variation in variations)
        return Reduced(variation="; then ".join(names), crash=_crash_of(failure))


def _reductions(last: Variation) -> Iterator[Callable[[Variation], Variation]]:
    """Each takes a compile to try: one change less, and then smaller tensors."""
    for change in last.changes:
        if change.name:
            yield functools.partial(Variation.without, change=change)
    if any(tensor.numel() > _READABLE for tensor in given_tensors(last.call())):
        yield operator.methodcaller("plus", forms.shrinking(2, 3))


def _crash_of(failure: Failure) -> dict[str, Any]:
    return entries.crash_of(failure.error) | {"circumstance": failure.circumstance}


def _atol(failure: Failure) -> float | None:
    """Half of the gap, so that the script fails for this fault and not for rounding beside it."""
    sizes = [difference.size for difference in failure.differences if difference.size]
    if not sizes:
        return None
    worst = max(sizes, key=lambda size: size.severity)
    atol = worst.span / 10 if worst.gap is None else worst.gap / 2
    return float(f"{atol:.2g}")
