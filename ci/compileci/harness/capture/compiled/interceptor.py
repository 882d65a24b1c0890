"""Intercept a test's calls in the compiled pass, and number them as the eager pass did."""

from __future__ import annotations

import os
import threading
import types
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from compileci.harness.capture import own_backward
from compileci.harness.capture.compiled.findings import PendingFindings
from compileci.harness.capture.compiled.stand_ins import StandIns
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.notes import BackwardNote, CandidateCall
from compileci.harness.capture.subjects.index import Subject, is_being_transformed
from compileci.harness.spec import Call
from compileci.protocol.differences import DifferingCall

#: Makes a chosen call, and gives its result.
RunChosenCall = Callable[[CandidateCall, Subject, types.FunctionType, Call], Any]
_BACKWARD_LABEL = "the test's own backward"
# Bound at import, since a test may replace it.
_getpid = os.getpid


class Interceptor:
    """Passes one test's chosen calls on to be compiled, and compares the test's own backwards.

    The stand-ins are removed as soon as nothing more is due.
    """

    def __init__(
        self,
        context: PassContext,
        findings: PendingFindings,
        chosen: list[CandidateCall],
        run: RunChosenCall,
        compiling: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._context = context
        self._findings = findings
        self._run = run
        self._compiling = compiling
        #: The chosen calls that have not come yet, by subject, fixture and number.
        self._due = {(each.subject, each.fixture, each.number): each for each in chosen}
        #: The fixture of a wider scope that is being set up.
        self.fixture = ""
        #: The outermost calls so far by subject and fixture, and under None the test's backwards.
        self._numbers: Counter[tuple[str, str] | None] = Counter()
        self._own_thread = _getpid(), threading.get_ident()
        #: The last subject whose compiled graph the test's own backward can reach.
        self._differentiable: Subject | None = None
        self.stand_ins = StandIns(self._on_call)
        self.stand_ins.add(own_backward.FUNCTIONS if chosen else ())
        for name in findings.notes.outermost:
            self.intercept(context.index.by_name[name])

    def intercept(self, subjects: list[Subject]) -> None:
        """Take over those of these subjects that the test calls, while a chosen call is due."""
        for subject in subjects if self._due else ():
            if subject.name in self._findings.notes.outermost:
                self.stand_ins.add(subject.functions)

    def end(self) -> None:
        """Remove the stand-ins, and count each chosen call that has not come as lost."""
        self.stand_ins.retire()
        for subject, _, _ in self._due:
            self._findings.count(subject, lost=1)
        self._due.clear()

    def _on_call(
        self, function: types.FunctionType, call: Call, original: types.FunctionType
    ) -> Any:
        """Make an intercepted call: compiled if it is a chosen one, and else as it is."""
        __tracebackhide__ = True
        is_backward = function in own_backward.FUNCTIONS
        subject = None if is_backward else self._context.index.subject_of(function, call)
        is_own_thread = (_getpid(), threading.get_ident()) == self._own_thread
        if not (is_own_thread and (is_backward or subject)) or is_being_transformed():
            return original(*call.args, **call.kwargs)
        if is_backward and self.fixture:
            with self.stand_ins.installed(on=False):
                return function(*call.args, **call.kwargs)
        name = (subject.name, self.fixture) if subject else None
        self._numbers[name] += 1
        try:
            with self.stand_ins.installed(on=False):
                if subject is None:
                    return self._run_backward(function, call)
                candidate = self._due.pop((subject.name, self.fixture, self._numbers[name]), None)
                if candidate is None:
                    return function(*call.args, **call.kwargs)
                if candidate.requires_grad and not self.fixture:
                    self._differentiable = subject
                return self._run(candidate, subject, function, call)
        finally:
            notes = self._findings.notes
            awaits_backward = self._differentiable and self._numbers[None] < notes.last_backward
            if not (self._due or awaits_backward):
                self.stand_ins.retire()

    def _run_backward(self, function: types.FunctionType, call: Call) -> Any:
        """Run a backward of the test's own, and compare its gradients if they were noted."""
        __tracebackhide__ = True
        findings, store, number = self._findings, self._context.store, self._numbers[None]
        if self._differentiable is None:
            return function(*call.args, **call.kwargs)
        span = findings.notes.backwards.get(number)
        noted: BackwardNote | None = store.record(span) if span else None
        given = own_backward.digest_arguments(call) if noted else None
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
            tolerance = findings.checker.matrix_tolerance(subject.names, call)
            found = own_backward.compare_and_hand_over(call, result, noted, store, tolerance)
            if found and subject.name not in findings.differing:
                record = DifferingCall(
                    differences=tuple(found), number=number, runner=_BACKWARD_LABEL
                )
                findings.differing[subject.name].append(record)
        return result
