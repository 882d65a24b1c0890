"""Ask the two processes, one on the base and one on the change, to make the same saved calls."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from compileci.protocol.diffing import (
    CallFacts,
    CallToLoad,
    Care,
    CompiledCalls,
    Constant,
    Trial,
    TrialComparison,
    TrialRun,
    ValueChange,
)
from compileci.protocol.processes import STARTUP_SECONDS
from compileci.protocol.saved import CallOnDisk
from compileci.running.service import Service, ServiceError

T = TypeVar("T")
_FACTS, _RUN, _COMPILED = TypeAdapter(CallFacts), TypeAdapter(TrialRun), TypeAdapter(CompiledCalls)
_TRIALS, _COMPARISONS = TypeAdapter(list[Trial]), TypeAdapter(list[TrialComparison])
#: A quick trial may take this long, and so many times as long as its test's own call. A careful one
#: may take ten times as long.
_TRIAL_SECONDS, _TIMES_ITS_CALL = 2, 50
OLD, NEW = 0, 1


@dataclass
class CallPair:
    """A call of the change's tests, in both trees. Each tuple has the base's first."""

    saved: CallOnDisk
    #: The same test's call with the base's code. Without one, the base loads the change's.
    counterpart: CallOnDisk | None
    to_load: tuple[CallToLoad, CallToLoad]
    facts: tuple[CallFacts, CallFacts] = dataclasses.field(init=False)

    def add_constants(self, constants: tuple[Constant, ...]) -> None:
        old, new = (dataclasses.replace(each, constants=constants) for each in self.to_load)
        self.to_load = old, new


class Sides:
    """The two services. Both work at the same time wherever they can."""

    def __init__(self, old: Service, new: Service, scratch: Path) -> None:
        self._services = old, new
        self._scratch = scratch
        self._pool = ThreadPoolExecutor(1)
        self._timeout = max(new.target.timeout, STARTUP_SECONDS)

    def __enter__(self) -> Sides:
        return self

    def __exit__(self, *_error: object) -> None:
        self._pool.shutdown()
        for service in self._services:
            service.close()

    def start(self, modules: Sequence[str]) -> None:
        """Have both processes import these modules, as far as they have them."""
        self._on_both(lambda side: self._ask(side, "start", modules=modules))

    def gather_facts(self, pairs: Sequence[CallPair]) -> None:
        """Set each pair's facts. The change goes first, as the base takes its plain arguments."""
        waiting = []
        for pair in pairs:
            new = self._gather_facts_on(NEW, pair)
            old = None if new.run.refused else self._pool.submit(self._gather_facts_on, OLD, pair)
            waiting.append((pair, old, new))
        for pair, old, new in waiting:
            pair.facts = (old.result() if old else new), new

    def _gather_facts_on(self, side: int, pair: CallPair) -> CallFacts:
        try:
            return _FACTS.validate_python(self._ask(side, "gather_facts", call=pair.to_load[side]))
        except ServiceError as error:
            return CallFacts(run=TrialRun(refused=f"it cannot be made outside its test: {error}"))

    def list_trials(self, pair: CallPair) -> list[Trial]:
        return _TRIALS.validate_python(self._ask(NEW, "list_trials", call=pair.to_load[NEW]))

    def run(
        self, pair: CallPair, trials: Sequence[Trial], care: Care = Care.QUICK
    ) -> list[tuple[TrialRun, TrialRun]]:
        """Make trials in both trees. Their files last until the next `forget_runs`."""
        return list(
            zip(*self._on_both(lambda side: self._run_on(side, pair, trials, care)), strict=True)
        )

    def compare(self, runs: Sequence[tuple[TrialRun, TrialRun]]) -> list[TrialComparison]:
        """Compare the values of pairs of runs. Where one has not returned, nothing is found."""
        returned = (n for n, pair in enumerate(runs) if all(r.file and not r.error for r in pair))
        numbers = [n for n in returned if runs[n][OLD].outcome != runs[n][NEW].outcome]
        files = [(runs[number][OLD].file, runs[number][NEW].file) for number in numbers]
        compared = _COMPARISONS.validate_python(self._ask(NEW, "compare", files=files))
        found = dict(zip(numbers, compared, strict=True))
        return [found.get(number, TrialComparison()) for number in range(len(runs))]

    def show_arguments(self, pair: CallPair, trial: Trial) -> list[str]:
        return list(self._ask(NEW, "show_arguments", call=pair.to_load[NEW], trial=trial))

    def write_script(self, pair: CallPair, trial: Trial, change: ValueChange, path: Path) -> bool:
        """Write the script of a change, and return whether it shows that change."""
        shared = {"trial": trial, "change": change, "file": str(self._new_folder() / "before")}
        try:
            self._ask(OLD, "observe", call=pair.to_load[OLD], **shared)
            call = pair.to_load[NEW]
            return bool(self._ask(NEW, "write_script", call=call, path=str(path), **shared))
        except ServiceError:
            return False

    def passes_on_base(self, pair: CallPair, script: Path) -> bool:
        try:
            return bool(self._ask(OLD, "run_script", call=pair.to_load[OLD], path=str(script)))
        except ServiceError:
            return False

    def compile(
        self, calls: Sequence[Sequence[CallToLoad]], *, with_ranges: bool
    ) -> tuple[CompiledCalls, CompiledCalls]:
        """Compile each tree's calls of one subject, and perhaps their other ranges of values."""

        def compile_on(side: int) -> CompiledCalls:
            try:
                found = self._ask(side, "compile", calls=calls[side], with_ranges=with_ranges)
                return _COMPILED.validate_python(found)
            except ServiceError as error:
                return CompiledCalls(failure=f"compiling has stopped: {error}")

        return self._on_both(compile_on)

    def list_origins_on_base(self) -> set[tuple[str, str]]:
        return set(self._ask(OLD, "list_origins").items())

    def forget_runs(self) -> None:
        for file in self._scratch.glob("runs-*/*"):
            file.unlink()

    def _run_on(
        self, side: int, pair: CallPair, trials: Sequence[Trial], care: Care
    ) -> list[TrialRun]:
        """Make trials in one tree, and go on in a new process after one that ends its own."""
        service, runs = self._services[side], list[TrialRun]()
        patience = _TRIAL_SECONDS + _TIMES_ITS_CALL * max(each.seconds for each in pair.facts)
        patience *= 1 if care == Care.QUICK else 10
        while len(runs) < len(trials):
            last = []
            self._ask(side, "load", call=pair.to_load[side])
            arguments = {"trials": trials[len(runs) :], "folder": str(self._new_folder())}
            try:
                service.call("run", patience, call=pair.to_load[side], care=care, **arguments)
            except ServiceError as error:
                last = [TrialRun(death=error.death, refused="" if error.death else str(error))]
            runs += [*map(_RUN.validate_python, service.told), *last]
        return runs[: len(trials)]

    def _ask(self, side: int, method: str, **arguments: Any) -> Any:
        return self._services[side].call(method, self._timeout, **arguments)

    def _on_both(self, work: Callable[[int], T]) -> tuple[T, T]:
        on_base = self._pool.submit(work, OLD)
        on_change = work(NEW)
        return on_base.result(), on_change

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="runs-", dir=self._scratch))
