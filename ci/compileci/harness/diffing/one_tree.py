"""Make the trials of a saved call in one tree, and describe each for the controller."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
import time
import types
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import torch

from compileci.harness.calls import records
from compileci.harness.calls.outcome import RESULT, brief
from compileci.harness.diffing import loading
from compileci.harness.diffing.tracing import (
    CodeTrace,
    digest_code,
    is_deliberate,
    list_compared_strings,
)
from compileci.harness.diffing.varied_call import (
    EagerRun,
    KeptRun,
    VariedCall,
    shield_objects,
    unshield_objects,
)
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.values.arrays import Array
from compileci.harness.values.contents import Label, Scope
from compileci.harness.values.objects import is_a
from compileci.harness.values.plain import is_plain_data
from compileci.harness.values.replacing import given_tensors
from compileci.harness.values.walking import tensors_in
from compileci.harness.variations.catalogue import AFTER_ITS_OWN, Catalogue
from compileci.harness.variations.changes import MisfitError, Variation
from compileci.protocol.changes import CONSTRUCTORS, find_changed_file
from compileci.protocol.config import CompileConfig
from compileci.protocol.diffing import CallFacts, CallToLoad, Rank, Trial, TrialRun

#: A constant or a table with more parts is no part of a call's `CallFacts`.
_MAX_PARTS = 5000
#: A variation may have so many elements, or four times as many as the test's call.
_MAX_SIZE = 500_000
_IS_COMPILING = ("is_compiling", "is_dynamo_compiling")


class CallInTree:
    """A saved call, loaded in the process of one tree."""

    def __init__(self, wanted: CallToLoad, config: CompileConfig) -> None:
        self.wanted = wanted
        self.request, self.config = loading.load(wanted, config)
        self.globals = Snapshot(wanted.modules, self.request.function)
        self._scope = Scope(re.compile(re.escape(str(Path.cwd()))), opens_the_class_of_self=True)
        self._changed_file = functools.cache(functools.partial(find_changed_file, wanted.files))
        #: The module that defines the test's own classes and functions, if the call has any.
        self.main = sys.modules["__main__"]
        self._shielded = shield_objects(self.request.calls[0])
        tensors = tensors_in(vars(self._shielded))
        self._floats = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
        self._size = sum(tensor.numel() for tensor in tensors)

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        request = dataclasses.replace(self.request, calls=[self._shielded])
        return Catalogue(request, self.wanted.seed, self.wanted.constants)

    def vary(self, trial: Trial) -> tuple[VariedCall, list[torch.Tensor]]:
        """Return a trial's call, and the tensors that it is given outside any object."""
        assert self.request.modes
        variation = Variation(self._shielded, self.request.modes)
        if trial.changes or trial.cuts:
            variation = variation.with_changes(*self.catalogue.changes_of(trial))
        shielded = variation.make_call()
        if sum(map(torch.Tensor.numel, given_tensors(shielded))) > max(4 * self._size, _MAX_SIZE):
            raise MisfitError("it is too large")
        call = VariedCall(
            self.request.function,
            unshield_objects(shielded),
            variation.modes,
            variation.times,
            trial.seed,
            self.globals,
            self._scope,
            loading.plain_arguments(self.request.calls[0])
            if AFTER_ITS_OWN.name in trial.changes
            else None,
        )
        return call, given_tensors(shielded)

    def run(self, trial: Trial) -> tuple[VariedCall, KeptRun, TrialRun]:
        """Make a trial. Return its call, its values and its description."""
        call, given = self.vary(trial)
        trace = CodeTrace()
        run = call.run(around=trace.tracing)
        kept = run.keep(
            given_floats=self._floats,
            is_a_variation=bool(trial.changes or trial.cuts),
            has_finite_inputs=all(tensor.isfinite().all() for tensor in given),
            is_ordinary=trial.rank <= Rank.ORDINARY,
        )
        has_other_lines = trial.rank == Rank.FOREIGN and not trace.lines <= self._own_lines
        described = self._describe(run, trace, given)
        return call, kept, dataclasses.replace(described, has_other_lines=has_other_lines)

    def gather_facts(self) -> CallFacts:
        """Make the test's own call, and return what it rests on."""
        call, given = self.vary(Trial())
        trace = CodeTrace(dataclasses.replace(self._scope, max_leaves=_MAX_PARTS))
        start = time.monotonic()
        run = call.run(around=trace.tracing)
        contents, before = run.observation.contents, run.observation.before
        held = [v for p, v in before.items() if p in contents.state and not isinstance(v, Label)]
        weights = {p: t for p, t in run.observation.given.items() if is_a(t, torch.nn.Parameter)}
        classes = {type(n.value) for p, n in contents.nodes.items() if not p.startswith(RESULT)}
        methods = (
            vars(base).get(n, "") for c in classes for base in c.__mro__ for n in CONSTRUCTORS
        )
        scalars = [v for p, v in before.items() if p not in contents.state]
        in_changed_files = [c for c in trace.functions if self._changed_file(c.co_filename)]
        return CallFacts(
            run=self._describe(run, trace, given),
            seconds=time.monotonic() - start,
            values=_digest_in_no_order(trace.values),
            named=self._places(trace.named),
            objects=_digest_in_no_order(getattr(each, "digest", each) for each in held),
            has_objects=not is_plain_data((call.call.args, call.call.kwargs)),
            weights={path: text for path, t in weights.items() if (text := _sketch_weights(t))},
            constructors=self._places(m.__code__ for m in methods if is_a(m, types.FunctionType)),
            constants={"": _numbers_among(scalars)}
            | {
                digest_code(code): (*_numbers_among(code.co_consts), *list_compared_strings(code))
                for code in in_changed_files
            },
            asks_if_compiling=any(n in c.co_names for c in in_changed_files for n in _IS_COMPILING),
            size=self._size,
        )

    def list_lines_if_compiling(self, trial: Trial) -> frozenset[str]:
        """Return the changed files' lines that a trial runs if it is told that it is compiled."""
        with ExitStack() as restoring:
            # Swapping the code also reaches a library that has imported the function by name.
            for function in (getattr(torch.compiler, name) for name in _IS_COMPILING):
                restoring.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = (lambda: True).__code__
            return self.run(trial)[2].lines

    @functools.cached_property
    def _own_lines(self) -> set[tuple[str, int]]:
        """Return the lines that the test's own call runs."""
        trace = CodeTrace()
        self.vary(Trial())[0].run(around=trace.tracing)
        return trace.lines

    def _describe(self, run: EagerRun, trace: CodeTrace, given: list[torch.Tensor]) -> TrialRun:
        outcome, state = run.outcome, run.observation.contents.state
        results = [v for p, v in outcome.values.items() if p.startswith(RESULT)]
        arrays = [each for each in results if isinstance(each, Array)]
        tensors = [tensor for each in arrays if (tensor := each.values()) is not None]
        lines = ((self._changed_file(file), line) for file, line in trace.lines)
        compared = {p: getattr(v, "digest", v) for p, v in outcome.values.items()}
        kinds = [
            (v.type_name, v.brief, v.device) for v in outcome.values.values() if type(v) is Array
        ]
        return TrialRun(
            outcome=records.short_digest(
                (compared, kinds, sorted(outcome.aliases), outcome.switched)
            ),
            given=records.short_digest([(t.shape, Array.from_value(t).digest) for t in given]),
            shape=tuple(max(given, key=torch.Tensor.numel).shape) if given else (),
            code=_digest_in_no_order(trace.functions.values()),
            lines=frozenset(f"{file}:{line}" for file, line in lines if file),
            error_types=tuple(c.__name__ for c in type(run.error).__mro__) if run.error else (),
            error=(outcome.error or "").strip().partition("\n")[0][:200],
            is_deliberate=bool(run.error and is_deliberate(run.error)),
            form=records.short_digest([each.brief for each in arrays]),
            result=records.short_digest([getattr(each, "digest", each) for each in results]),
            writes=records.short_digest(len(outcome.changed - state)),
            summary=brief(results[0]) if results else "",
            shares_memory=any(not given.startswith(RESULT) for _, given in outcome.aliases),
            is_finite=all(t.isfinite().all() for t in tensors),
            has_drawn=outcome.has_drawn,
        )

    def _places(self, codes: Iterable[types.CodeType]) -> frozenset[str]:
        """Return the `file:line` of those functions that are in the changed files."""
        places = ((self._changed_file(code.co_filename), code.co_firstlineno) for code in codes)
        return frozenset(f"{file}:{line}" for file, line in places if file)


def _digest_in_no_order(values: Iterable[object]) -> str:
    return records.short_digest(sorted(set(map(ascii, values))))


def _numbers_among(values: Iterable[object]) -> tuple[float, ...]:
    numbers = (each for each in values if type(each) in (int, float))
    return tuple(each for each in numbers if 0 < abs(each) < 1e15)  # type: ignore[arg-type, misc]


def _sketch_weights(tensor: torch.Tensor) -> str | None:
    """Describe weights without their rounding, or return None if they are all equal."""
    values = Array.from_value(tensor).values()
    if values is None or not values.numel() or (values == values.flatten()[0]).all():
        return None
    return f"{values.abs().double().sum():.4g}"
