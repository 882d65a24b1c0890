"""Meet a test's calls in the compiled pass, and number them as the eager pass did."""

from __future__ import annotations

import os
import threading
import types
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from compileci.harness.capture import own_backward
from compileci.harness.capture.compiled.findings import Findings
from compileci.harness.capture.compiled.stand_ins import StandIns
from compileci.harness.capture.notes import BackwardNote, Candidate
from compileci.harness.capture.setting import Setting
from compileci.harness.capture.subjects.index import Subject, is_being_transformed
from compileci.harness.spec import Call
from compileci.protocol.differences import DifferingCall

#: Makes a chosen call, and gives its result.
Run = Callable[[Candidate, Subject, types.FunctionType, Call], Any]
_BACKWARD = "the test's own backward"
# The real one: a test may replace it.
_getpid = os.getpid


class Interceptor:
    """For one test. Its stand-ins are gone as soon as nothing more is due."""

    def __init__(
        self,
        setting: Setting,
        findings: Findings,
        chosen: list[Candidate],
        run: Run,
        compiling: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._setting = setting
        self._findings = findings
        self._run = run
        self._compiling = compiling
        self._due = {(each.subject, each.number): each for each in chosen}
        self._numbers: Counter[str | None] = Counter()
        self._home = _getpid(), threading.get_ident()
        #: The last subject whose compiled graph the test's own backward can reach.
        self._differentiable: Subject | None = None
        subjects = [setting.index.by_name[name] for name in findings.notes.outermost]
        functions = {*own_backward.FUNCTIONS, *(f for each in subjects for f in each.functions)}
        self.stand_ins = StandIns(functions if chosen else (), self._called)

    def end(self) -> None:
        """A chosen call that has not come is lost."""
        self.stand_ins.retire()
        for subject, _ in self._due:
            self._findings.count(subject, lost=1)
        self._due.clear()

    def _called(self, function: types.FunctionType, call: Call, twin: types.FunctionType) -> Any:
        __tracebackhide__ = True
        is_backward = function in own_backward.FUNCTIONS
        subject = None if is_backward else self._setting.index.subject_of(function, call)
        is_at_home = (_getpid(), threading.get_ident()) == self._home
        if not (is_at_home and (is_backward or subject)) or is_being_transformed():
            return twin(*call.args, **call.kwargs)
        name = subject.name if subject else None
        self._numbers[name] += 1
        try:
            with self.stand_ins.in_place(on=False):
                if subject is None:
                    return self._backward(function, call)
                candidate = self._due.pop((subject.name, self._numbers[name]), None)
                if candidate is None:
                    return function(*call.args, **call.kwargs)
                if candidate.requires_grad:
                    self._differentiable = subject
                return self._run(candidate, subject, function, call)
        finally:
            notes = self._findings.notes
            awaits_backward = self._differentiable and self._numbers[None] < notes.last_backward
            if not (self._due or awaits_backward):
                self.stand_ins.retire()

    def _backward(self, function: types.FunctionType, call: Call) -> Any:
        __tracebackhide__ = True
        findings, store, number = self._findings, self._setting.store, self._numbers[None]
        if self._differentiable is None:
            return function(*call.args, **call.kwargs)
        span = findings.notes.backwards.get(number)
        noted: BackwardNote | None = store.record(span) if span else None
        given = own_backward.digest_of(call) if noted else None
        # A compiled call is one node, where eager may have a separate graph for each result.
        retains = {"retain_graph": True} if number < findings.notes.last_backward else {}
        if findings.checker.keys:
            gradients = [each.digest for _, each in noted.gradients] if noted else None
            flags = {name: each for name, each in call.kwargs.items() if type(each) is bool}
            findings.checker.add_to_key(given, gradients, flags | retains)
        with self._compiling():
            result = function(*call.args, **call.kwargs | retains)
        if noted and findings.is_in_step and noted.given == given:
            subject = self._differentiable
            tolerance = findings.checker.tolerance_for(subject.names, call)
            found = own_backward.compare_and_hand_over(call, result, noted, store, tolerance)
            if found and subject.name not in findings.differing:
                record = DifferingCall(differences=tuple(found), number=number, runner=_BACKWARD)
                findings.differing[subject.name].append(record)
        return result
