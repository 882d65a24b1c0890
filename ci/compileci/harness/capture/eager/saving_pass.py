"""The plugin by which `compileci diff` runs the tests once, eagerly, to save their calls."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import sys
import types
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest
import torch

from compileci.harness import stash_keys
from compileci.harness.calls import records
from compileci.harness.calls.observation import Observation
from compileci.harness.capture.choice import CallProfile
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.eager.candidates import CallStart, CandidateRecorder, list_homes
from compileci.harness.capture.eager.inner_calls import InnerCalls
from compileci.harness.capture.eager.note_taker import NoteTaker
from compileci.harness.capture.eager.observer import CallObserver
from compileci.harness.capture.eager.plugin import ObservingPlugin
from compileci.harness.capture.notes import BudgetKey, CallBehaviour
from compileci.harness.capture.subjects.index import Subject, function_to_compile
from compileci.harness.capture.subjects.patterns import SubjectSearch
from compileci.harness.checks import per_test, results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runtime import randomness
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.standalone.saving import CallSaver
from compileci.harness.values.arrays import Store, raw_access
from compileci.harness.values.copying import Inputs
from compileci.harness.values.objects import is_a, own_dict
from compileci.protocol.changes import CONSTRUCTORS, find_changed_file
from compileci.protocol.diffing import SavingOrder
from compileci.protocol.groups import group_of
from compileci.protocol.saved import CallOnDisk


class SavingPass(ObservingPlugin):
    """Saves the calls that a `SavingOrder` asks for, also those that raise."""

    def __init__(self, config: pytest.Config, search: SubjectSearch) -> None:
        context = PassContext.from_options(config, search, Store(-1))
        observer = CallObserver(context, keeps_notes=False)
        self._saver = config.stash[stash_keys.SAVER]
        self._recorder = observer.recorder = _SavingRecorder(context, self._saver)
        super().__init__(config, context, observer)
        self._group = ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._group:  # the base's order is written while it collects
            order = SavingOrder(**json.loads((self._saver.folder / "order.json").read_bytes()))
            self._recorder.take_order(order)
            self._observer.watch_functions(_functions_in(order.files), self._recorder.note_call)
        if (group := group_of(item.nodeid, item.config.stash[stash_keys.GROUPS])) != self._group:
            self._observer.begin_group()
        self._group, self._recorder.test = group, item
        self._observer.begin_test()
        return (yield)

    def begin_test(self, item: pytest.Item) -> None:
        per_test.get_checker(item).around_request = self.around_check  # the saver takes its calls


class _SavingRecorder(CandidateRecorder):
    """Copies each outermost call before it runs, and has it saved if it turns out to be wanted."""

    test: pytest.Item
    _order: SavingOrder
    #: The copy of the running call or why it has none, and a digest of the generators' states.
    _copy: Call | str = ""
    _generators: str

    def __init__(self, context: PassContext, saver: CallSaver) -> None:
        super().__init__(context, keeps_notes=False)
        self._saver = saver
        #: The `file:line` of the changed files' functions that have run for a constructor.
        self._helpers: set[str] = set()
        #: The `CallOnDisk.code` of each subject's calls that have been saved.
        self._sampled: set[tuple[str, str]] = set()
        self._inner_calls = InnerCalls(context, self._place_if_edited)

    def take_order(self, order: SavingOrder) -> None:
        self._order, self._keys = order, set(order.keys or ())
        self._changed_file = functools.cache(functools.partial(find_changed_file, order.files))

    def note_call(self, frame: types.FrameType) -> None:
        """Note a changed file's function that runs inside a subject, or for a constructor."""
        if self._copy:
            self._inner_calls.note(frame)
        caller: types.FrameType | None = frame
        while caller and caller.f_code.co_name not in CONSTRUCTORS:
            caller = caller.f_back
        if caller and (file := self._changed_file(frame.f_code.co_filename)):
            self._helpers.add(f"{file}:{frame.f_code.co_firstlineno}")

    def begin_test(self, notes: Any) -> None:
        super().begin_test(notes)
        self._helpers, self._copy = set(), ""

    def begin(
        self, subject: Subject, function: Any, call: Call, number: int, fixture: str
    ) -> tuple[Observation, CallStart]:
        observation = Observation(function, call, self._context.scope)
        start = self.describe_start(observation, subject, function, number, fixture)
        self._copy = ""
        if self._order.keys is None or self._record_of(start).key in self._keys:
            self._copy = _copy_but_weights(call, observation)
            states = randomness.states(randomness.default_generators())
            self._generators = records.short_digest(states)
        return observation, start

    def record(self, start: CallStart, taker: NoteTaker, result: Any, *, raised: bool) -> None:
        copy, self._copy, inner_calls = self._copy, "", self._inner_calls.take()
        if not copy:
            return
        places = ((self._changed_file(line[0]), line[1]) for line in taker.tracer.lines)
        record = self._record_of(
            start,
            kind=start.tensors.hex(),
            code=records.short_digest((start.tensors, sorted(taker.tracer.lines))),
            lines=tuple(sorted(f"{file}:{line}" for file, line in places if file)),
            helpers=tuple(sorted(self._helpers)),
            generators=self._generators,
        )
        is_wanted = self._order.keys is not None or (
            self._may_be_affected(record, start, taker) and self._has_room(start, taker, raised)
        )
        if not (is_wanted or inner_calls):
            return
        self._sampled.add((record.subject, record.code))
        note = taker.make_note(result, raised=raised, may_differentiate=False)
        if CallBehaviour.EFFECTS in note.behaviour:
            copy = "it has an effect, such as writing a file"
        elif CallBehaviour.CALLS_A_MOCK in note.behaviour:
            copy = "it calls a mock"
        record = dataclasses.replace(record, modules=tuple(note.modules))
        if isinstance(copy, str):
            self._saver.keep(record, copy)
            return
        self._save(record, start.subject, taker.function, copy, Modes.current(self._context.device))
        for subject, function, call, modes, kind, place in inner_calls:
            inner = CallOnDisk(subject.name, record.test, kind, code=kind, is_inner=True)
            inner = dataclasses.replace(inner, lines=(place,), modules=record.modules)
            self._save(inner, subject, function, call, modes)

    def _save(
        self, record: CallOnDisk, subject: Subject, function: Any, call: Call, modes: Modes
    ) -> None:
        tolerance = per_test.get_checker(self.test).matrix_tolerance(subject.names, call)
        function = function_to_compile(function)
        self._saver.keep(
            record, CheckRequest(results.VALUES, function, [call], "", tolerance, modes=modes)
        )

    def _place_if_edited(self, code: types.CodeType) -> str:
        """Return the `file:line` of a changed function, or nothing for any other."""
        file, line = self._changed_file(code.co_filename), code.co_firstlineno
        return f"{file}:{line}" if file and self._is_edited(file, line) else ""

    def _is_edited(self, file: str, line: int) -> bool:
        return any(first <= line <= last for first, last in self._order.files[file])

    def _record_of(self, start: CallStart, **fields: Any) -> CallOnDisk:
        number = f"{start.fixture} {start.number}".strip()
        return CallOnDisk(start.subject.name, self.test.nodeid, number=number, **fields)

    def _may_be_affected(self, record: CallOnDisk, start: CallStart, taker: NoteTaker) -> bool:
        """Return whether a call has met a changed function, or is a new sample of its file."""
        places = (place.rpartition(":") for place in (*record.lines, *record.helpers))
        if self._order.saves_all or any(self._is_edited(file, int(n)) for file, _, n in places):
            return True
        if (record.subject, record.code) in self._sampled:
            return False
        classes = {type(node.value) for node in taker.observation.contents.nodes.values()}
        homes = (sys.modules.get(base.__module__) for each in classes for base in each.__mro__)
        files = {own_dict(module).get("__file__") for module in homes}
        files |= {file for file, _ in list_homes(start.subject)}
        return bool(record.lines) or any(map(self._changed_file, filter(None, files)))

    def _has_room(self, start: CallStart, taker: NoteTaker, raised: bool) -> bool:
        """Count a call against its test group's budget, and return whether that has room for it."""
        features = frozenset({start.tensors, *taker.tracer.lines})
        profile = CallProfile(features, (start.kind, features), start.signature)
        budget = self._budgets[BudgetKey(start.subject.name, raised, start.has_a_tensor)]
        if is_admitted := budget.admits(profile):
            budget.add(profile)
        return is_admitted


def _copy_but_weights(call: Call, observation: Observation) -> Call | str:
    """Return a copy of a call that shares large weights with it, or else why there is none."""
    with raw_access():
        given = observation.contents.tensors.values()
        weights = [t for t in given if is_a(t, torch.nn.Parameter) and t.layout == torch.strided]
        large = {t.untyped_storage()._cdata for t in weights if t.nbytes > 1 << 16}
    with suppress(Exception):
        return Inputs(call, is_strict=True, may_share=lambda each: each._cdata in large).call
    return "its arguments cannot be copied"


def _functions_in(files: Iterable[str]) -> list[types.FunctionType]:
    """Return the functions and methods that the imported ones among these files define."""
    wanted = {Path(file).name for file in files}
    found = []
    for module in list(sys.modules.values()):
        if Path(own_dict(module).get("__file__") or "").name in wanted:
            members = list(own_dict(module).values())
            members += [m for each in members if is_a(each, type) for m in vars(each).values()]
            wrappers = (types.FunctionType, staticmethod, classmethod)
            found += [inspect.unwrap(each) for each in members if is_a(each, wrappers)]
    return [each for each in found if is_a(each, types.FunctionType)]
