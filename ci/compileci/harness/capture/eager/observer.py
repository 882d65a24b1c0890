"""See a test's calls in the eager pass, through Python's profile hook."""

from __future__ import annotations

import dis
import functools
import itertools
import random
import sys
import threading
import traceback
import types
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch._dynamo
import torch.utils.checkpoint
import torch.utils.hooks

from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import RESULT
from compileci.harness.calls.signatures import digest
from compileci.harness.capture import own_backward
from compileci.harness.capture.choice import Profile, RecordingBudget
from compileci.harness.capture.eager import noting
from compileci.harness.capture.eager.noting import TRAITS_OF_BUILTINS, Noting
from compileci.harness.capture.eager.repeating import Repeating
from compileci.harness.capture.notes import CallNote, Candidate, Pool, TestNotes, Trait
from compileci.harness.capture.setting import Setting
from compileci.harness.capture.subjects import autograd_functions
from compileci.harness.capture.subjects.index import Subject, call_of, is_being_transformed
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.arrays import Array, raw_access
from compileci.harness.values.objects import is_a

#: Of the test's own backwards after a noted call, these many are noted too.
_BACKWARDS = 2
_compiler_is_on = torch._C._dynamo.eval_frame.get_eval_frame_callback
#: After one of these, the test would notice a gradient that it has not asked for.
_HOOKING = (torch.Tensor.register_hook, torch.utils.hooks.BackwardHook.__init__)
_UNSEEDED = (random.SystemRandom.random, random.SystemRandom.getrandbits, torch.seed)


class _Begun(NamedTuple):
    """What is known of an outermost call as it begins."""

    subject: Subject
    #: What a compiler tells apart in its tensors and modes; in those, its flags and its strings.
    tensors: bytes
    kind: bytes
    signature: bytes
    #: See `Candidate.call`.
    call: bytes
    has_a_tensor: bool
    #: Whether it is needed for counting recompiles, whatever the budget.
    is_a_repeat: bool


class Observer:
    """Enters every call of the subjects in the ledger, and records those that may be chosen."""

    _begun: _Begun

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._on_call: dict[int, Callable[[types.FrameType], None]] = {}
        self._watch(_HOOKING, self._hooked)
        self._watch(_UNSEEDED, functools.partial(self._did, Trait.UNSEEDED))
        self._watch([mock.CallableMixin.__call__], functools.partial(self._did, Trait.CALLS_A_MOCK))
        self._watch([torch._dynamo.convert_frame._compile], self._compiled)
        self._watch(own_backward.FUNCTIONS, self._backward)
        self._watch(setting.index.functions.values(), self._called)
        for function in setting.index.functions.values():
            autograd_functions.put(function, on=True)
        #: The count that calls go to while none of them can be chosen.
        self.aside: str | None = None
        #: The subject of each call that another thread has made, until it is counted.
        self._in_other_threads: deque[Subject] = deque()
        self.begin_group()
        self.begin_test()

    def begin_group(self) -> None:
        """The cases of a parametrised test share their budgets."""
        self.renew_budgets()
        self._repeating: dict[Subject, Repeating] = defaultdict(
            lambda: Repeating(2 * self._setting.max_compiles)
        )
        self._group_compiles_itself = False

    def renew_budgets(self) -> None:
        """Forget what has been recorded, because it will not be compiled."""
        self._budgets: dict[Pool, RecordingBudget] = defaultdict(
            lambda: RecordingBudget(self._setting.max_compiles)
        )

    def begin_test(self) -> None:
        """Its notes begin empty."""
        self.notes = TestNotes()
        for each in self._repeating.values():
            each.begin_test()
        self._numbers: Counter[Subject | None] = Counter()
        self._outermost: types.FrameType | None = None
        self._at_its_end: Callable[[Any, bool], None] | None = None
        #: The subjects that the outermost call has called.
        self._inner: set[str] = set()
        self._noting: Noting | None = None
        self._has_hooks = False
        self._backwards_due = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread, and count the calls of those that it starts."""
        before, for_threads = sys.getprofile(), threading.getprofile()
        threading.setprofile(self._event_in_another_thread)
        sys.setprofile(self._event)
        try:
            yield
        finally:
            self.notes.is_unwatched |= sys.getprofile() != self._event
            sys.setprofile(before)
            threading.setprofile(for_threads)
            if self._noting:  # so its end was not seen
                self._noting.close()
                self.notes.counts[self._begun.subject.name]["unreadable"] += 1
            self._outermost = self._at_its_end = self._noting = None
            while self._in_other_threads:
                name = self._in_other_threads.popleft().name
                self.notes.counts[name].update(calls=1, other_thread=1)

    def _watch(self, functions: Any, handler: Callable[[types.FrameType], None]) -> None:
        self._on_call |= {id(function.__code__): handler for function in functions}

    def _event(self, frame: types.FrameType, event: str, arg: Any) -> None:
        # This runs for every call of anything. While a test's own torch.compile is at work, it
        # must call no Python function, or dynamo would compile that.
        noted = self._noting
        if event == "call":
            handler = self._on_call.get(id(frame.f_code))
            is_new = noted and frame.f_globals.get("__name__") not in noted.modules
            if noted and is_new and not _compiler_is_on():
                noted.meet(frame.f_globals.get("__name__"))
            if handler and not _compiler_is_on():
                handler(frame)
        elif event == "return":
            if frame is self._outermost:
                self._returned(frame, arg)
        elif noted and event == "c_call":
            is_telling = arg.__name__ in TRAITS_OF_BUILTINS
            if is_telling and not _compiler_is_on():
                noted.saw_builtin(arg)

    def _event_in_another_thread(self, frame: types.FrameType, event: str, _arg: Any) -> None:
        index = self._setting.index
        if event == "call" and id(frame.f_code) in index.functions and not _compiler_is_on():
            function = index.functions[id(frame.f_code)]
            subject = index.subject_of(function, call_of(function, frame))
            if subject and not _is_its_own_forward(subject, function, frame):
                self._in_other_threads.append(subject)

    def _hooked(self, _frame: types.FrameType) -> None:
        self._has_hooks = True

    def _did(self, trait: Trait, _frame: types.FrameType) -> None:
        if self._noting:
            self._noting.traits |= trait

    def _compiled(self, _frame: types.FrameType) -> None:
        self.notes.compiles_itself = True
        self._group_compiles_itself |= self._outermost is None

    def _returned(self, frame: types.FrameType, result: Any) -> None:
        at_its_end, self._at_its_end, self._outermost = self._at_its_end, None, None
        if at_its_end:
            last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            at_its_end(result, "RETURN" not in last)

    def _backward(self, frame: types.FrameType) -> None:
        self.notes.reuses_graphs = True
        if self._outermost or self.aside or is_being_transformed():
            return
        self.notes.second_order |= bool(frame.f_locals.get("create_graph"))
        self._outermost = frame
        self._numbers[None] += 1
        if self._group_compiles_itself:
            return
        call = given = None
        if self._backwards_due:
            self._backwards_due -= 1
            function = next(f for f in own_backward.FUNCTIONS if f.__code__ is frame.f_code)
            call = call_of(function, frame)
            given = own_backward.digest_of(call)
        self._at_its_end = functools.partial(self._note_backward, given, call)

    def _note_backward(self, given: Any, call: Call | None, result: Any, raised: bool) -> None:
        store = self._setting.store
        if raised:
            return
        self.notes.last_backward = self._numbers[None]
        if call is None:
            return
        try:
            note = own_backward.note(given, call, result, store)
            self.notes.backwards[self._numbers[None]] = store.put_record(note)
        except Exception as error:  # it counts as one more call of the subject
            name = self.notes.candidates[-1].subject
            self.notes.counts[name].update(["calls", _reason_for(error)])

    def _called(self, frame: types.FrameType) -> None:
        function = self._setting.index.functions[id(frame.f_code)]
        call = call_of(function, frame)
        subject = self._setting.index.subject_of(function, call)
        if subject is None or _is_its_own_forward(subject, function, frame):
            return
        counts = self.notes.counts[subject.name]
        counts["calls"] += 1
        if self._outermost:  # it is compiled as part of the outer call
            counts["inside"] += 1
            self._inner.add(subject.name)
        elif is_being_transformed():
            counts["own_compiler"] += 1
        elif self.aside:
            self._outermost = frame
            counts[self.aside] += 1
        else:
            self._outermost = frame
            self._inner.clear()
            self._numbers[subject] += 1
            self.notes.outermost.add(subject.name)
            try:
                reason = self._begin_note(subject, function, call, frame)
            except Exception as error:  # raising here would fail the test
                reason = _reason_for(error)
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
        observation = Observation(function, call, self._setting.scope)
        kind, setting = (
            observation.signature.kind(),
            (Modes.current(self._setting.device), function.__name__),
        )
        tensors = [each for each, _ in itertools.groupby(kind.tensors)]  # of a list of any length
        same_call = digest((observation.signature.without_state(), *setting))
        with raw_access():
            given = observation.contents.tensors.values()
            self.notes.reuses_graphs |= not all(tensor.is_leaf for tensor in given)
        self._begun = _Begun(
            subject,
            tensors=digest((tensors, *setting)),
            kind=digest((kind, *setting)),
            signature=observation.signature.of_details(),
            call=same_call,
            has_a_tensor=bool(tensors),
            is_a_repeat=self._repeating[subject].wants(observation, same_call),
        )
        self._noting = Noting(function, observation, frame, self._setting.index.packages)
        self._at_its_end = functools.partial(self._end_note, self._begun, self._noting)
        return None

    def _end_note(self, begun: _Begun, noted: Noting, result: Any, raised: bool) -> None:
        self._noting = None
        noted.close()
        try:
            reason = self._record(begun, noted, result, raised)
        except Exception as error:
            reason = _reason_for(error)
        self.notes.counts[begun.subject.name].update([reason] if reason else [])

    def _record(self, begun: _Begun, noted: Noting, result: Any, raised: bool) -> str | None:
        """Make a call that has ended a candidate, if the budget has room for it."""
        subject, store = begun.subject, self._setting.store
        take_note = functools.cache(
            lambda: noted.note(result, raised=raised, may_differentiate=not self._has_hooks)
        )
        if noted.observation.has_a_backward_in_python(result):
            take_note()  # the lines of a backward show only as the gradients are taken
        # A subject that is only called inside others is compiled only if such a call is chosen.
        features = frozenset({begun.tensors, *noted.tracer.lines, *self._inner})
        profile = Profile(features, (begun.kind, features), begun.signature)
        pool = Pool(subject.name, raised, begun.has_a_tensor)
        if not (self._budgets[pool].admits(profile) or begun.is_a_repeat):
            self.notes.passed_over[pool, features] += 1
            return None
        note = take_note()
        if reason := self._why_not(note, result, noted.tracer.error if raised else None):
            return reason
        with raw_access():
            tensors = noted.observation.contents.tensors.values()
            requires_grad = any(t.grad_fn is not None for t in tensors)
        series = 0 if raised else self._repeating[subject].add(noted.observation, begun.call)
        span = store.put_record(noting.stored(note, store))
        self._budgets[pool].add(profile)
        self.notes.candidates.append(
            Candidate(
                pool, self._numbers[subject], profile, requires_grad, span, series, begun.call
            )
        )
        self._backwards_due = _BACKWARDS if requires_grad else self._backwards_due
        return None

    def _why_not(self, note: CallNote, result: Any, error: BaseException | None) -> str | None:
        values = note.outcome.values
        tensors = {p: v for p, v in values.items() if isinstance(v, Array) and v.is_tensor}
        devices = {value.device.partition(":")[0] for value in tensors.values()}
        if devices and self._setting.device not in devices:
            return "elsewhere"
        if any(getattr(value, "text", "").endswith(" on meta") for value in values.values()):
            return "elsewhere"
        if error:
            # The test needs eager's own error, for which the call may have to be made again.
            is_usual = isinstance(error, Exception) and not isinstance(error, Warning)
            return None if is_usual and Trait.EFFECTS not in note.traits else "raised"
        takes_a_tensor = any(not path.startswith(RESULT) for path in tensors)
        if not takes_a_tensor and is_a(result, torch.nn.Module):
            return "no_operator"  # a factory of models
        return None if tensors or note.outcome.changed else "no_operator"


for _hook in (Observer._event, Observer._event_in_another_thread):
    torch._dynamo.eval_frame.skip_code(_hook.__code__)


def _reason_for(error: Exception) -> str:
    """Tell a call that the machine had no room for from one that no machine could record."""
    return "not_recorded" if isinstance(error, (OSError, MemoryError)) else "unreadable"


def _is_its_own_forward(subject: Subject, function: Any, frame: types.FrameType) -> bool:
    """Calling a module is one call, though it runs both functions of its subject."""
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    if function is subject.functions[0] or caller != "torch.nn.modules.module":
        return False
    module: Any = frame.f_back.f_locals.get("self") if frame.f_back else None
    owner: Any = subject.owner
    return type(module).__call__ is subject.functions[0] and type(module).forward is owner.forward


def _is_checkpointed(frame: types.FrameType) -> bool:
    """The backward would run the call again, eagerly, and expect the same saved tensors."""
    callers = (caller for caller, _ in traceback.walk_stack(frame))
    return any(caller.f_globals is vars(torch.utils.checkpoint) for caller in callers)


def _is_under_construction(call: Call, frame: types.FrameType) -> bool:
    """A method that its own object's constructor calls, such as `reset_parameters`."""
    caller = frame.f_back
    if not (call.args and caller and caller.f_code.co_name in ("__init__", "__post_init__")):
        return False
    return caller.f_locals.get("self", frame) is call.args[0]
