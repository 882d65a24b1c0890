"""See a test's calls in the eager pass, through Python's profile hook."""

from __future__ import annotations

import dis
import functools
import random
import sys
import threading
import types
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import torch._dynamo
import torch.utils.checkpoint
import torch.utils.hooks

from compileci.harness.capture import own_backward
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.eager.candidates import CallStart, CandidateRecorder
from compileci.harness.capture.eager.lines import compiler_is_on
from compileci.harness.capture.eager.note_taker import BEHAVIOUR_OF_BUILTINS, NoteTaker
from compileci.harness.capture.eager.own_graphs import OwnGraphs
from compileci.harness.capture.notes import (
    CallBehaviour,
    TestNotes,
)
from compileci.harness.capture.subjects import autograd_functions
from compileci.harness.capture.subjects.index import Subject, call_from_frame, is_being_transformed
from compileci.harness.runtime import isolation
from compileci.harness.spec import Call

#: After one of these, the test would notice a gradient that it has not asked for.
_HOOK_REGISTRARS = (torch.Tensor.register_hook, torch.utils.hooks.BackwardHook.__init__)
_UNSEEDED_DRAWS = (random.SystemRandom.random, random.SystemRandom.getrandbits, torch.seed)


class CallObserver:
    """Counts every call of the subjects, and records those that may be chosen.

    The counts are the test's ledger: each call goes to one field of `SubjectCounts`.
    """

    _start: CallStart

    def __init__(self, context: PassContext, *, keeps_notes: bool = True) -> None:
        self._context = context
        self.recorder = CandidateRecorder(context, keeps_notes=keeps_notes)
        #: What to do when a function is called, by the id of its code.
        self._handlers: dict[int, Callable[[types.FrameType], None]] = {}
        #: The names of those functions' modules.
        self._modules: set[object] = set()
        self._watch(_HOOK_REGISTRARS, self._on_hook_registered)
        self._watch(_UNSEEDED_DRAWS, functools.partial(self._on_behaviour, CallBehaviour.UNSEEDED))
        self._watch(
            [mock.CallableMixin.__call__],
            functools.partial(self._on_behaviour, CallBehaviour.CALLS_A_MOCK),
        )
        self._watch([torch._dynamo.convert_frame._compile], self._on_compile)
        self._watch(own_backward.FUNCTIONS, self._on_backward)
        #: While no call can be chosen, the field of `SubjectCounts` that calls are counted under.
        self.exclusion_reason: str | None = None
        #: The fixture of a wider scope that is being set up.
        self.fixture = ""
        #: The subject of each call that another thread has made, until it is counted.
        self._in_other_threads: deque[Subject] = deque()
        self.own_graphs = OwnGraphs()
        self.begin_group()
        self.begin_test()

    def watch_subjects(self, subjects: list[Subject]) -> None:
        functions = {function for subject in subjects for function in subject.functions}
        self._watch(functions, self._on_subject_call)
        for function in functions:
            autograd_functions.install(function, on=True)

    def watch_functions(self, functions: Any, handler: Callable[[types.FrameType], None]) -> None:
        """Have `handler` called at each call of these functions, before whatever is now."""

        def both(earlier: Any, frame: types.FrameType) -> None:
            handler(frame)
            if earlier:
                earlier(frame)

        for function in set(functions):
            earlier = self._handlers.get(id(function.__code__))
            self._watch([function], functools.partial(both, earlier))

    def begin_group(self) -> None:
        """Start new budgets, which all cases of a parametrised test share."""
        self.recorder.renew_budgets()
        if self.own_graphs.has_compiled:  # the cases of a group share what they compile
            isolation.begin_fresh_compiler()
        self.own_graphs = OwnGraphs()
        self._group_compiles_itself = False

    def begin_test(self) -> None:
        """Start empty notes."""
        self.notes = TestNotes()
        self.own_graphs.begin_test()
        self.recorder.begin_test(self.notes)
        #: The outermost calls so far by subject and fixture, and under None the test's backwards.
        self._numbers: Counter[tuple[str, str] | None] = Counter()
        #: The frame of the outermost call or backward that is running.
        self._outermost: types.FrameType | None = None
        #: Takes that frame's result, and whether it has raised.
        self._on_return: Callable[[Any, bool], None] | None = None
        self._taker: NoteTaker | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread, and count the calls of those that it starts."""
        before, for_threads = sys.getprofile(), threading.getprofile()
        threading.setprofile(self._profile_other_thread)
        sys.setprofile(self._profile)
        try:
            yield
        finally:
            self.notes.is_unwatched |= sys.getprofile() != self._profile
            sys.setprofile(before)
            threading.setprofile(for_threads)
            if self._taker:  # so its end was not seen
                self._taker.close()
                self.notes.counts[self._start.subject.name]["unreadable"] += 1
            self._outermost = self._on_return = self._taker = None
            while self._in_other_threads:
                name = self._in_other_threads.popleft().name
                self.notes.counts[name].update(calls=1, other_thread=1)

    def _watch(self, functions: Any, handler: Callable[[types.FrameType], None]) -> None:
        """Have the profile hook call `handler` with the frame of each call of these functions."""
        self._handlers |= {id(function.__code__): handler for function in functions}
        self._modules |= {function.__globals__.get("__name__") for function in functions}

    def _profile(self, frame: types.FrameType, event: str, arg: Any) -> None:
        # This runs for every call of anything. While a test's own torch.compile is at work, it
        # must call no Python function, or dynamo would compile that. `id` and `f_code` are slow,
        # since each runs the audit hooks.
        taker = self._taker
        if event == "call":
            module = frame.f_globals.get("__name__")
            if taker and module not in taker.modules and not compiler_is_on():
                taker.enter_module(module)
            handler = module in self._modules and self._handlers.get(id(frame.f_code))
            if handler and not compiler_is_on():
                handler(frame)
        elif event == "return":
            if frame is self._outermost:
                self._on_outermost_return(frame, arg)
        elif taker and event == "c_call":
            is_of_interest = arg.__name__ in BEHAVIOUR_OF_BUILTINS
            if is_of_interest and not compiler_is_on():
                taker.record_builtin(arg, frame.f_globals.get("__name__"))

    def _profile_other_thread(self, frame: types.FrameType, event: str, _arg: Any) -> None:
        index = self._context.index
        if event == "call" and id(frame.f_code) in index.functions and not compiler_is_on():
            function = index.functions[id(frame.f_code)]
            subject = index.subject_of(function, call_from_frame(function, frame))
            if subject and not _is_its_own_forward(subject, function, frame):
                self._in_other_threads.append(subject)

    def _on_hook_registered(self, _frame: types.FrameType) -> None:
        self.recorder.has_hooks = True

    def _on_behaviour(self, behaviour: CallBehaviour, _frame: types.FrameType) -> None:
        if self._taker:
            self._taker.behaviour |= behaviour

    def _on_compile(self, frame: types.FrameType) -> None:
        self.own_graphs.add(frame)
        self.notes.compiles_itself = True
        self._group_compiles_itself |= self._outermost is None

    def _on_outermost_return(self, frame: types.FrameType, result: Any) -> None:
        """Finish the outermost call, which has raised unless its last instruction is a return."""
        on_return, self._on_return, self._outermost = self._on_return, None, None
        if on_return:
            last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            on_return(result, "RETURN" not in last)

    def _on_backward(self, frame: types.FrameType) -> None:
        """Number a backward of the test's own, and note it if it follows a noted call closely."""
        self.notes.reuses_graphs = True
        if self._outermost or self.exclusion_reason or self.fixture or is_being_transformed():
            return
        self.notes.second_order |= bool(frame.f_locals.get("create_graph"))
        self._outermost = frame
        self._numbers[None] += 1
        if self._group_compiles_itself:
            return
        call = given = None
        if self.recorder.backwards_due:
            self.recorder.backwards_due -= 1
            function = next(f for f in own_backward.FUNCTIONS if f.__code__ is frame.f_code)
            call = call_from_frame(function, frame)
            given = own_backward.digest_arguments(call)
        self._on_return = functools.partial(self._note_backward, given, call)

    def _note_backward(self, given: Any, call: Call | None, result: Any, raised: bool) -> None:
        store = self._context.store
        if raised:
            return
        self.notes.last_backward = self._numbers[None]
        if call is None:
            return
        try:
            note = own_backward.take_note(given, call, result, store)
            self.notes.backwards[self._numbers[None]] = store.put_record(note)
        except Exception as error:  # it counts as one more call of the subject
            name = self.notes.candidates[-1].subject
            self.notes.counts[name].update(["calls", _reason_for_error(error)])

    def _on_subject_call(self, frame: types.FrameType) -> None:
        """Count a call of a subject, and begin its note if it may be chosen."""
        function = self._context.index.functions[id(frame.f_code)]
        call = call_from_frame(function, frame)
        subject = self._context.index.subject_of(function, call)
        if subject is None or _is_its_own_forward(subject, function, frame):
            return
        counts = self.notes.counts[subject.name]
        counts["calls"] += 1
        if self._outermost:  # it is compiled as part of the outer call
            counts["inside"] += 1
            if self._taker:
                self._taker.inner_subjects.add(subject.name)
        elif is_being_transformed():
            counts["own_compiler"] += 1
        elif self.exclusion_reason:
            self._outermost = frame
            counts[self.exclusion_reason] += 1
        else:
            self._outermost = frame
            self._numbers[subject.name, self.fixture] += 1
            self.notes.outermost[subject.name] += 1
            try:
                reason = self._begin_note(subject, function, call, frame)
            except Exception as error:  # raising here would fail the test
                reason = _reason_for_error(error)
            counts.update([reason] if reason else [])

    def _begin_note(
        self, subject: Subject, function: Any, call: Call, frame: types.FrameType
    ) -> str | None:
        """Begin to record a call, or return the field of the ledger that says why not.

        Whether the record is needed shows only at the end, by the lines that the call has run.
        """
        if self._group_compiles_itself or _is_checkpointed(frame):
            return "own_compiler"
        if _is_under_construction(call, frame):
            return "inside"
        number = self._numbers[subject.name, self.fixture]
        observation, self._start = self.recorder.begin(
            subject, function, call, number, self.fixture
        )
        self._taker = NoteTaker(function, call, observation, frame, self._context)
        self._on_return = functools.partial(self._end_note, self._start, self._taker)
        return None

    def _end_note(self, start: CallStart, taker: NoteTaker, result: Any, raised: bool) -> None:
        self._taker = None
        taker.close()
        try:
            reason = self.recorder.record(start, taker, result, raised=raised)
        except Exception as error:
            reason = _reason_for_error(error)
        self.notes.counts[start.subject.name].update([reason] if reason else [])


for _hook in (CallObserver._profile, CallObserver._profile_other_thread):
    torch._dynamo.eval_frame.skip_code(_hook.__code__)


def _reason_for_error(error: Exception) -> str:
    """Return the field of the ledger for a call that recording has failed on.

    A lack of disk or memory is told from a call that no machine could record.
    """
    return "not_recorded" if isinstance(error, (OSError, MemoryError)) else "unreadable"


def _is_its_own_forward(subject: Subject, function: Any, frame: types.FrameType) -> bool:
    """Return whether a frame is the `forward` that its subject's own `__call__` runs.

    Calling a module counts as one call, though it runs both functions.
    """
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    if function is subject.functions[0] or caller != "torch.nn.modules.module":
        return False
    module: Any = frame.f_back.f_locals.get("self") if frame.f_back else None
    owner: Any = subject.owner
    return type(module).__call__ is subject.functions[0] and type(module).forward is owner.forward


def _is_checkpointed(frame: types.FrameType) -> bool:
    """Return whether a frame runs under activation checkpointing.

    The backward would run such a call again, eagerly, and expect the same saved tensors.
    """
    checkpointing = vars(torch.utils.checkpoint)
    while frame.f_back and frame.f_globals is not checkpointing:
        frame = frame.f_back
    return frame.f_globals is checkpointing


def _is_under_construction(call: Call, frame: types.FrameType) -> bool:
    """Return whether a constructor calls a method of its object, such as `reset_parameters`."""
    caller = frame.f_back
    if not (call.args and caller and caller.f_code.co_name in ("__init__", "__post_init__")):
        return False
    return caller.f_locals.get("self", frame) is call.args[0]
