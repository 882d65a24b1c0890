"""Serve `compileci diff` with the code of one tree, in the process that `serving` starts.

One such process runs on the base, and one on the change. Either may die in any request, so each
request describes its call anew.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import json
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from compileci.harness.calls.outcome import RESULT
from compileci.harness.diffing import compiling, noise, two_runs
from compileci.harness.diffing.loading import NotLoadedError
from compileci.harness.diffing.one_tree import CallInTree
from compileci.harness.diffing.script import DiffScript, execute
from compileci.harness.diffing.varied_call import KeptRun
from compileci.harness.runners.base import Unwritable
from compileci.harness.runtime import effects, isolation, seeding
from compileci.harness.services.serving import Tell, limit_memory
from compileci.harness.variations.changes import MisfitError
from compileci.harness.worker.imports import ImportReporter
from compileci.protocol import events
from compileci.protocol.config import CompileConfig
from compileci.protocol.diffing import (
    Aspect,
    CallFacts,
    CallToLoad,
    Care,
    CompiledCalls,
    Trial,
    TrialComparison,
    TrialRun,
    ValueChange,
)

_Fields = dict[str, Any]
#: The calls of a subject take turns at being varied.
_KEPT_CALLS = 8


class Differ:
    """The controller calls the public methods by name. `call` has the fields of `CallToLoad`."""

    def __init__(self, config: CompileConfig, device: str, tell: Tell) -> None:
        self._device, self._tell = device, tell
        self._loaded: CallInTree | None = None
        self._load_anew = functools.lru_cache(_KEPT_CALLS)(
            lambda text: CallInTree(CallToLoad(**json.loads(text)), config)
        )
        limit_memory(device)
        effects.scratch_folder()
        seeding.begin()

    def start(self, modules: list[str]) -> None:
        """Import the modules that calls will run, so that their variables can be put back."""
        for module in modules:
            with suppress(Exception):  # this tree may not have it
                importlib.import_module(module)

    def load(self, call: _Fields) -> None:
        """Load a call ahead of its trials, which have less time."""
        self._load(call)

    def gather_facts(self, call: _Fields) -> CallFacts:
        try:
            return self._load(call).gather_facts()
        except (NotLoadedError, effects.BlockedError) as reason:
            return CallFacts(run=TrialRun(refused=str(reason)))

    def list_trials(self, call: _Fields) -> list[Trial]:
        return self._load(call).catalogue.list_trials()

    def run(self, call: _Fields, trials: list[_Fields], care: str, folder: str) -> None:
        """Make each trial, write its values to `folder`, and tell the controller its `TrialRun`."""
        loaded = self._load(call)
        for number, trial in enumerate(map(_parse_trial, trials)):
            try:
                kept, described = _run_trial(loaded, trial, Care(care))
            except (MisfitError, effects.BlockedError) as reason:
                self._tell(TrialRun(refused=str(reason) or "it does not fit"))
                continue
            if isolation.device_error():
                os._exit(1)  # the GPU is of no more use to this process
            (file := Path(folder, f"{os.getpid()}-{number}")).write_bytes(pickle.dumps(kept))
            self._tell(dataclasses.replace(described, file=str(file)))

    def compare(self, files: list[tuple[str, str]]) -> list[TrialComparison]:
        """Compare each run of the base with the change's."""
        return [two_runs.compare_runs(_read_run(old), _read_run(new)) for old, new in files]

    def show_arguments(self, call: _Fields, trial: _Fields) -> list[str]:
        return two_runs.show_arguments(self._load(call).vary(_parse_trial(trial))[0].call)

    def observe(self, call: _Fields, trial: _Fields, change: _Fields, file: str) -> None:
        """On the base, write what the script of a change is to expect."""
        value = self._make_script(call, trial, change).observe(Path(file).with_suffix(".py"))
        Path(file).write_bytes(pickle.dumps(value))

    def write_script(
        self, call: _Fields, trial: _Fields, change: _Fields, file: str, path: str
    ) -> bool:
        """Write a change's script, and return whether that could be done so that it fails."""
        script, before = (
            self._make_script(call, trial, change),
            pickle.loads(Path(file).read_bytes()),
        )
        try:
            return script.write(Path(path), before)
        except Unwritable:
            return False

    def run_script(self, call: _Fields, path: str) -> bool:
        """Return whether a script passes with this tree's code."""
        with suppress(Exception):
            return bool(execute(Path(path), self._load(call).vary(Trial())[0]))
        return False

    def compile(self, calls: list[_Fields], with_ranges: bool) -> CompiledCalls:
        """Compile calls. Code with a path of its own for that also gets each range of values."""

        def load_each() -> Iterator[compiling.LoadedCall]:
            for loaded in map(self._load, calls):
                self._tell(None)
                yield loaded.request, loaded.config, loaded.globals

        def vary_each() -> Iterator[tuple[str, compiling.LoadedCall]]:
            for loaded in map(self._load, calls):
                for trial in filter(lambda t: t.is_a_range, loaded.catalogue.list_trials()):
                    self._tell(None)
                    with suppress(MisfitError, effects.BlockedError):
                        found.lines += loaded.list_lines_if_compiling(trial)
                        varied = [loaded.vary(trial)[0].call]
                        request = dataclasses.replace(loaded.request, calls=varied)
                        yield trial.changes[0], (request, loaded.config, loaded.globals)

        found = compiling.compile_calls(load_each(), self._device)
        if with_ranges and found.compared and not found.failure:
            found.failure = compiling.find_failure(vary_each(), self._device)
        return found

    def list_origins(self) -> dict[str, str]:
        """Return the file of each package that has been imported."""
        found: list[events.Event] = []
        ImportReporter(found.append).report_new()
        return {k: v for e in found if isinstance(e, events.Imported) for k, v in e.origins.items()}

    def _load(self, call: _Fields) -> CallInTree:
        """Return a call, with the globals as the last one has found them."""
        if self._loaded:
            self._loaded.globals.restore()
        self._loaded = self._load_anew(json.dumps(call))
        sys.modules["__main__"] = self._loaded.main
        return self._loaded

    def _make_script(self, call: _Fields, trial: _Fields, change: _Fields) -> DiffScript:
        loaded = self._load(call)
        varied, kept, _ = loaded.run(_parse_trial(trial))
        results = sorted(
            path
            for path, value in kept.outcome.values.items()
            if path.startswith(RESULT) and getattr(value, "type_name", "ndarray") != "ndarray"
        )
        parsed = dataclasses.replace(ValueChange(**change), aspect=Aspect(change["aspect"]))
        return DiffScript(varied, parsed, int(loaded.wanted.is_of_the_change), results)


def _run_trial(loaded: CallInTree, trial: Trial, care: Care) -> tuple[KeptRun, TrialRun]:
    call, kept, described = loaded.run(trial)
    if care == Care.WITH_NOISE:
        kept.noise = noise.measure_noise(call, kept.outcome)
    if care != Care.QUICK and described.has_drawn:
        draws = noise.Draws(reseeds=care == Care.IN_ANY_ORDER)
        run = call.run(around=lambda: draws)
        described = dataclasses.replace(described, draws=draws.digest())
        kept = run.keep() if care == Care.IN_ANY_ORDER else kept
    return kept, described


def _parse_trial(fields: _Fields) -> Trial:
    return Trial(**fields)


def _read_run(file: str) -> KeptRun:
    run: KeptRun = pickle.loads(Path(file).read_bytes())
    return run
