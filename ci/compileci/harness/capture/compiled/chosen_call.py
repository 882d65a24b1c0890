"""Hold a call that the compiled pass has chosen, from just before the test makes it."""

from __future__ import annotations

import dataclasses
import re
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import Unsupported, UserError

from compileci.harness.calls import origins, records, tracebacks
from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import brief
from compileci.harness.calls.records import CallLabel
from compileci.harness.capture.compiled.compiler import GroupCompiler
from compileci.harness.capture.compiled.findings import PendingFindings
from compileci.harness.capture.compiled.saved_calls import NotSavedError, SavedCall
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.notes import CallBehaviour, CallNote
from compileci.harness.capture.subjects.index import Subject, function_to_compile
from compileci.harness.checks import graph_counter, results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import graph_breaks
from compileci.harness.runtime import effects, mocks
from compileci.harness.spec import Call
from compileci.harness.standalone.saving import CANNOT_BE_SAVED, CallSaver
from compileci.harness.values.arrays import Array
from compileci.harness.values.contents import Label
from compileci.harness.values.resizing import Shapes
from compileci.protocol import sentences
from compileci.protocol.counts import GraphBreak
from compileci.protocol.differences import Difference

_TEST_FOLDERS = ("test", "tests")
_CALLS_OF_A_MODULE = (torch.nn.Module.__call__.__name__, "__call__", "forward")
_MOCK = re.compile(r"\bunittest[./]mock\b")


@dataclass
class ChosenCall:
    """A call that is to be compiled. It holds its digests and its copy, and records its result."""

    subject: Subject
    function: types.FunctionType
    call: Call
    #: The call's place among the chosen calls of its subject in its test group, from 1.
    number: int
    note: CallNote
    context: PassContext
    compiler: GroupCompiler
    findings: PendingFindings
    #: Pauses the project's own timeout.
    compiling: Callable[[], AbstractContextManager[object]]
    #: The subject's saved calls in this group, which a reproducer may need.
    history: list[SavedCall] = field(default_factory=list)
    saved: SavedCall | None = None
    #: The call's number among those of its subject in its test, after the name of any fixture.
    place: str = ""

    def __post_init__(self) -> None:
        self.observation = Observation(self.function, self.call, self.context.scope)
        self.observation.begin()
        kind, arguments = self.observation.signature.kind(), self.observation.arguments(self.call)
        self._label = CallLabel(self.subject.name, kind, arguments, self.number)
        self.signature = records.short_digest((kind, self.observation.signature.of_details()))
        #: A digest without the state of the call's objects, which a change may alter.
        self.digest = records.short_digest(self.observation.signature.without_state())
        tensors = Call(*self.observation.contents.tensors.values())
        self.has_failed = False
        self._callers = tracebacks.list_callers()
        self.findings.checker.tally.count_call(self._label)
        if self.subject.name not in self.findings.checker.first_calls:
            self.findings.checker.first_calls[self.subject.name] = self._digest_without_names()
        self.tolerance = self.findings.checker.matrix_tolerance(self.subject.names, tensors)
        if self.findings.checker.keys:
            self.findings.checker.add_to_key(
                self.subject.name, self.digest, self.tolerance, self.note.outcome.summary()
            )

    def _digest_without_names(self) -> list[str]:
        """Digest the call, eager's result and the code so that a rename changes none of them."""
        given = [each for each in self.note.before.values() if not isinstance(each, Label)]
        after = [each for each in self.note.outcome.values.values() if not isinstance(each, Label)]
        contents = [value.digest if isinstance(value, Array) else value for value in after]
        code = self.function.__code__
        parts = (list(map(brief, given)), contents, (code.co_code, code.co_names))
        return list(map(records.short_digest, parts))

    def save(self) -> None:
        """Keep a copy of the call in `saved`, if it can be copied and has no effects."""
        with suppress(NotSavedError):
            self.saved = SavedCall(
                self.function, self.call, self.observation, self.note, self.context
            )
            self.history.append(self.saved)
            if (note := self.findings.checker.note_request) and not self.note.outcome.error:
                note(self._as_request([c for c in self.history if c.function is self.function]))

    @property
    def in_its_test(self) -> str:
        return self.findings.checker.digest_place(self.place)

    def release(self) -> None:
        """Let go of the test's own objects, which it may expect to be freed."""
        del self.call, self.observation

    @contextmanager
    def recording(self, name: str, label: str = "") -> Iterator[None]:
        """Add the graphs, breaks and work that arise inside to the test's counts."""
        checker, place = self.findings.checker, self.place
        if graph_counter.makes_up_its_arguments(self.findings.test):
            place = f"{place} {self.digest}"
        keys = [(checker.test_code, self.digest), (self.signature, self.note.surroundings)]
        with (
            checker.recording(name, self.digest + label, self.graph_breaks),
            self.compiler.counter.counting(
                checker.stats, name, place, list(map(records.short_digest, keys))
            ),
        ):
            yield

    def run_eagerly(self) -> Any:
        """Make the call as the test would have made it."""
        __tracebackhide__ = True
        return self.function(*self.call.args, **self.call.kwargs)

    def count(self, **counts: int) -> None:
        """Add to fields of the subject's `SubjectCounts`."""
        self.findings.count(self.subject.name, **counts)
        if counts.get("compared") and self.note.outcome.made_values:
            self.findings.checker.record_comparison(self._label)

    def graph_breaks(self, name: str) -> list[GraphBreak]:
        """Return the library's graph breaks in the compiling that has just ended."""
        warms_up = CallBehaviour.WARMS_UP in self.note.behaviour
        # People do compile a module, and a function that only reads a table at its first call.
        is_compiled_anyway = warms_up or self.function.__name__ in _CALLS_OF_A_MODULE
        uses_files = CallBehaviour.USES_FILES in self.note.behaviour and not is_compiled_anyway
        found = graph_breaks.make_records(name, warms_up=warms_up, uses_files=uses_files)
        return [
            each for each in found if not self._is_break_in_test_code(each["reason"], each["where"])
        ]

    def _is_break_in_test_code(self, reason: str, place: str) -> bool:
        """Return whether a graph break is in a callback or a mock of the test."""
        file, library = (Path(each.rpartition(":")[0]) for each in (place, self.subject.place))
        test = self.findings.test.path
        folders = [each for each in test.parents if each.name in _TEST_FOLDERS][:1]
        is_a_helper = any(file.is_relative_to(f) and not library.is_relative_to(f) for f in folders)
        is_the_tests = file == test or file.name == "conftest.py" or is_a_helper
        return bool(_MOCK.search(reason)) or (is_the_tests and file != library)

    def is_caused_by_test_code(self, error: Exception) -> bool:
        """Return whether a callback or a mock of the test has made the compiler raise this."""
        if not self.compiler.config.traits.uses_dynamo:
            return False
        is_a_break = isinstance(error, (Unsupported, UserError))
        is_the_tests = is_a_break and self._is_break_in_test_code(
            *graph_breaks.reason_and_place(error)
        )
        return is_the_tests or mocks.tripped_dynamo(error)

    def record_signature(self, *, is_whole: bool) -> None:
        """Record whether the call has compiled without a graph break.

        It goes under two signatures, since a change may rename the test or alter `self`'s state.
        """
        label = self._label
        in_its_test = records.short_digest((self.findings.test.nodeid, label.kind, label.arguments))
        for signature in (self.signature, in_its_test):
            self.findings.checker.record_signature(self.subject.name, signature, is_whole=is_whole)

    def record_differences(
        self, found: list[Difference], runner: str = "", other_shapes: Shapes = ()
    ) -> None:
        """Record a wrong result."""
        record = self._label.differing(found, runner)
        self.findings.differing[self.subject.name].append(record)
        self._note_failure(tuple(found), "", other_shapes)

    def record_error(
        self, error: BaseException, runner: str = "", other_shapes: Shapes = ()
    ) -> None:
        """Record an error that eager does not raise."""
        origins.note(error, self._label.origin | {"signature": self.signature, "runner": runner})
        self.findings.errors.append(
            (error, sentences.describe_call(self.subject.name, self._label.arguments))
        )
        self._note_failure((), type(error).__name__, other_shapes)

    def offer_to(self, saver: CallSaver) -> None:
        """Offer the saved copy for writing to disk, in place of compiling the call."""
        if self.note.outcome.error:
            return
        if self.saved and self.saved.repeats_its_note:
            saver.offer(self._as_request([self.saved]))
        else:
            saver.refuse(self.subject.name, CANNOT_BE_SAVED)

    def _note_failure(
        self, differences: tuple[Difference, ...], error: str, other_shapes: Shapes
    ) -> None:
        """Count the call as failed, and keep the test's first failure for `compileci repro`."""
        checker = self.findings.checker
        checker.prevent_carrying_over()
        if not self.has_failed:
            checker.tally.count_failure(self._label)
            self._note_lines()
        self.has_failed = True
        if checker.failed_request or checker.wanted_arguments not in ((), self._label.arguments):
            return
        if checker.stats:  # a call that raises adds none
            checker.stats["function"] = self.subject.name
        if self.saved and not self.note.outcome.error and self.saved.repeats_its_note:
            alike = (each for each in self.history if each.function is self.function)
            request = self._as_request([each for each in alike if each.repeats_its_note])
            checker.failed_request = dataclasses.replace(
                request, differences=differences, error=error, other_shapes=other_shapes
            )

    def _note_lines(self) -> None:
        """Note the lines that have made a failed call, and those that it has run in eager."""
        name, code, stats = self.subject.name, self.function.__code__, self.findings.checker.stats
        definition = tracebacks.Line(code.co_filename, code.co_firstlineno, code.co_name)
        callers = (each for each in self._callers if each != definition)  # as its stand-in is
        self.findings.lines.setdefault(name, [*callers, definition])
        for file, lines in self.note.lines.items() if stats else ():
            ran = stats.setdefault("ran", {}).setdefault(name, {})
            ran[file] = sorted({*lines, *ran.get(file, ())})

    def _as_request(self, calls: list[SavedCall]) -> CheckRequest:
        return CheckRequest(
            results.VALUES,
            function_to_compile(self.function),
            [each.copy().call for each in calls],
            self.subject.name,
            self.tolerance,
            mutates=True,
            guard=effects.forbidden,
            modes=calls[-1].modes,
        )
