"""Run a hunt's rounds, in the process that `serving` starts.

The process keeps nothing that it could not make again, because any variation may end it.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import make_runners
from compileci.harness.runners.base import Runner, Unwritable
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.runtime import effects
from compileci.harness.services.serving import Tell, limit_memory
from compileci.harness.services.trial import (
    TrialFailure,
    VariationTrial,
    fresh_compiler,
    make_script,
)
from compileci.harness.standalone import files, kept_test
from compileci.harness.values.replacing import given_tensors
from compileci.harness.variations import forms, rounds
from compileci.harness.variations.changes import MisfitError, Stage, Variation
from compileci.harness.worker import entries
from compileci.protocol.config import CompileConfig
from compileci.protocol.differences import MISSING_ERROR, Difference
from compileci.protocol.saved import ReducedFailure, Round, RoundFailure, RoundResult, Step

#: A round ends once so many of its variations have needed a new graph.
_MAX_COMPILES = 4
#: A finding whose tensors have more elements than this is tried with smaller ones.
_READABLE_ELEMENTS = 24
#: How many of eager's refusals a round tries compiled.
_MAX_REFUSALS = 3


class Hunter:
    """Serves the requests of `compileci hunt`.

    The controller calls the public methods, and gives their arguments, by name. Each request
    describes its round anew: `wanted` has the fields of a `Round`.
    """

    _request: CheckRequest
    _config: CompileConfig
    _round: Round
    _forms: list[Variation]

    def __init__(self, config: CompileConfig, device: str, tell: Tell) -> None:
        self._cell_config, self._device, self._tell = config, device, tell
        self._activity = CompilerActivity()
        limit_memory(device)

    def start(self) -> None:
        """Do nothing. The controller waits for this, so that no subject pays for the imports."""

    def hunt(self, wanted: dict[str, Any], seconds: float) -> RoundResult:
        """Run a round, but begin no variation after so many seconds."""
        self._load_round(Round(**wanted))
        result, deadline = RoundResult(), time.monotonic() + seconds
        with self._fresh_runner() as runner:
            refused = self._try_valid_variations(runner, result, deadline)
            # These come last, since dynamo may give up on a function that has raised.
            for form, number in itertools.islice(refused.values(), _MAX_REFUSALS):
                if time.monotonic() < deadline and self._config.traits.uses_dynamo:
                    variation, steps = self._variations_of(form)[number], [(form, number)]
                    with _noting_own_errors(variation, result):
                        _, failure = self._try_variation(runner, variation, steps, if_refused=True)
                        if failure:
                            result.candidates.append(RoundFailure(steps, _crash_of(failure)))
        return result

    def _try_valid_variations(
        self, runner: Runner, result: RoundResult, deadline: float
    ) -> dict[str, Step]:
        """Add the round's counts and failures to `result`, and return a step for each refusal."""
        found: set[str] = set()
        compiled: list[Step] = []
        refused: dict[str, Step] = {}
        for form in range(len(self._forms)):
            for number, variation in enumerate(self._variations_of(form)):
                if len(compiled) + (number == 0) > _MAX_COMPILES or time.monotonic() > deadline:
                    return refused
                graphs, steps = self._activity.graphs, [*compiled, (form, number)]
                tried = None
                with _noting_own_errors(variation, result):
                    tried = self._try_variation(runner, variation, steps, found)
                if not tried:
                    continue
                trial, failure = tried
                if trial and trial.refusal:
                    refused.setdefault(trial.refusal, (form, number))
                result.refused += not (trial and trial.is_accepted)
                result.compared += bool(trial and trial.is_compared)
                result.dropped += bool(trial and trial.has_dropped)
                compiled += [(form, number)] * (self._activity.graphs > graphs)
                if failure and failure.key not in found:
                    found.add(failure.key)
                    result.candidates.append(RoundFailure(steps, _crash_of(failure)))
                if failure and not failure.differences:
                    result.errors += 1
                    break  # other values would only be compiled again, to the same error
        return refused

    def reduce(self, wanted: dict[str, Any], steps: list[Step], script: str) -> ReducedFailure:
        """Make a candidate as small as it can be, and write its script and its test."""
        self._load_round(Round(**wanted))
        whole = [self._variations_of(form)[number] for form, number in steps]
        for variations in [whole[-1:], whole[-2:], whole][: len(whole)]:
            if failure := self._last_failure(variations):
                break
        else:
            return ReducedFailure(refused="it does not show again")
        for reduction in _reductions(variations[-1]):
            smaller = list(map(reduction, variations))
            if (other := self._last_failure(smaller)) and other.key == failure.key:
                variations, failure = smaller, other
        return self._write_files(variations, failure, Path(script))

    def write_unseen(
        self, wanted: dict[str, Any], steps: list[Step], script: str
    ) -> ReducedFailure:
        """Write the script and the test of a variation that has ended a process, uncompiled."""
        self._load_round(Round(**wanted))
        variations = [self._variations_of(form)[number] for form, number in steps]
        with self._fresh_runner() as runner, effects.forbidden(), variations[-1].modes.applied():
            trial = self._make_trial(runner, variations[-1])
            if not (trial.is_defined() if trial.is_valid() else trial.refusal):
                return ReducedFailure(refused="its result is not defined")
        needs_gradients = variations[-1].modes.grad and trial.pair.copy().leaves
        failure = TrialFailure(RuntimeError(), Part.GRADIENTS if needs_gradients else Part.RESULT)
        if trial.refusal:
            failure = TrialFailure(RuntimeError(), Part.RESULT, (Difference(MISSING_ERROR),))
        return self._write_files(variations, failure, Path(script))

    def _load_round(self, wanted_round: Round) -> None:
        """Load a round's calls. The first file is loaded last, so that it is `__main__`."""
        loaded = [
            files.load(Path(f), wanted_round.subject, self._cell_config)
            for f in wanted_round.files[::-1]
        ]
        requests = [request for request, _ in reversed(loaded)]
        self._round, self._request, self._config = wanted_round, requests[0], loaded[-1][1]
        self._forms = rounds.make_forms(requests, wanted_round.seed, wanted_round.number)

    def _variations_of(self, form: int) -> list[Variation]:
        """Return the round's form with this number, followed by its variations of values."""
        return rounds.with_other_values(self._forms[form], self._round.seed, self._round.number)

    @contextmanager
    def _fresh_runner(self) -> Iterator[Runner]:
        """Yield a runner that has compiled nothing. A config's runners take turns by round."""
        runners = make_runners(
            self._request.function, self._request.name, self._config, self._activity
        )
        runner = runners[self._round.number % len(runners)]
        with fresh_compiler(runner):
            yield runner

    def _make_trial(self, runner: Runner, variation: Variation) -> VariationTrial:
        pair = PairedCall(
            runner,
            variation.make_call(),
            device_type=self._device,
            tolerance=self._request.tolerance,
            times=variation.times,
            draws_its_own=True,
        )
        has_other_values = any(change.stage == Stage.VALUES for change in variation.changes)
        with_repeats = self._config.traits.uses_dynamo and not has_other_values
        return VariationTrial(pair, with_repeats=with_repeats)

    def _try_variation(
        self,
        runner: Runner,
        variation: Variation,
        steps: list[Step] | None,
        found: Collection[str] = (),
        *,
        if_refused: bool = False,
    ) -> tuple[VariationTrial | None, TrialFailure | None]:
        """Run a variation, and return its trial and its failure.

        One that eager refuses is compiled only `if_refused`. There is no trial if the variation
        does not fit the call, or has an effect. The controller is told the steps while compiled
        code runs, and None otherwise.
        """
        self._tell(None)
        with (
            suppress(effects.BlockedError, MisfitError),
            effects.forbidden(),
            variation.modes.applied(),
        ):
            trial = self._make_trial(runner, variation)
            if trial.is_valid():
                self._tell(steps)
                return trial, trial.find_failure(found)
            if trial.refusal and if_refused:
                self._tell(steps)
                return trial, trial.find_missing_error()
            return trial, None
        return None, None

    def _last_failure(self, variations: list[Variation]) -> TrialFailure | None:
        """Return the last variation's failure, under a compiler that has seen only the others."""
        with self._fresh_runner() as runner:
            earlier = [self._try_variation(runner, each, None)[0] for each in variations[:-1]]
            _, failure = self._try_variation(runner, variations[-1], None, if_refused=True)
        return failure if all(trial and trial.is_accepted for trial in earlier) else None

    def _write_files(
        self, variations: list[Variation], failure: TrialFailure, path: Path
    ) -> ReducedFailure:
        """Write a failure's script to `path`, and its test beside that."""
        request = dataclasses.replace(
            self._request,
            calls=[variation.make_call() for variation in variations],
            modes=variations[-1].modes,
            guard=effects.forbidden,
        )
        runners = make_runners(request.function, request.name, self._config, self._activity)
        label = runners[self._round.number % len(runners)].label
        times = variations[-1].times
        try:
            script = make_script(request, self._config, self._device, failure, label, times)
            script.render().save(path)
            kept_test.render(script).save(path.with_stem(f"{path.stem}_kept"))
        except Unwritable as reason:
            return ReducedFailure(refused=str(reason))
        names = dict.fromkeys(variation.name for variation in variations)
        return ReducedFailure(variation="; then ".join(names), crash=_crash_of(failure))


@contextmanager
def _noting_own_errors(variation: Variation, result: RoundResult) -> Iterator[None]:
    """Note an error of compileci's in the result, so that it does not cost the other variations."""
    try:
        yield
    except Exception as error:
        result.unjudged = f"{variation.name}: {type(error).__name__}: {error}"


def _reductions(last: Variation) -> Iterator[Callable[[Variation], Variation]]:
    """Yield ways to make a variation simpler: one change less, and then smaller tensors.

    Each takes a compile to try.
    """
    for change in last.changes:
        if change.name:
            yield functools.partial(Variation.without_change, change=change)
    if any(tensor.numel() > _READABLE_ELEMENTS for tensor in given_tensors(last.make_call())):
        shrinking = forms.make_shrinking(2, 3)
        yield lambda variation: variation.with_changes(shrinking)


def _crash_of(failure: TrialFailure) -> dict[str, Any]:
    return entries.crash_of(failure.error) | {"circumstance": failure.circumstance}
