"""See a test's calls in the eager pass, through Python's profile hook."""

from __future__ import annotations

import dis
import functools
import random
import sys
import traceback
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch._dynamo
import torch.utils.checkpoint
import torch.utils.hooks

from compileci.harness.capture import autograd_functions, noting, own_backward
from compileci.harness.capture.arrays import Array, plainly
from compileci.harness.capture.choice import Room
from compileci.harness.capture.notes import CallNote, Candidate, TestNotes, Trait
from compileci.harness.capture.noting import TRAITS_OF_BUILTINS, Noting
from compileci.harness.capture.observation import RESULT, Observation, digest
from compileci.harness.capture.repeating import Repeating
from compileci.harness.capture.setting import Setting
from compileci.harness.capture.subjects import Subject, call_of, is_being_transformed
from compileci.harness.modes import Modes
from compileci.harness.objects import is_a
from compileci.harness.spec import Call

#: Of the test's own backwards after a noted call, these many are noted too.
_BACKWARDS = 2
#: The notes of one test group may fill this much of the disk.
MAX_STORED_BYTES = 8 << 30
_compiler_is_on = torch._C._dynamo.eval_frame.get_eval_frame_callback
#: After one of these, the test would notice a gradient that it has not asked for.
_HOOKING = (torch.Tensor.register_hook, torch.utils.hooks.BackwardHook.__init__)
_UNSEEDED = (random.SystemRandom.random, random.SystemRandom.getrandbits, torch.seed)


class _Keys(NamedTuple):
    """Digests by which calls are told apart. See `Candidate`."""

    kind: bytes
    signature: bytes
    call: bytes


class Observer:
    """Counts every call of the subjects, and notes those that may be chosen."""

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
        self.begin_group()
        self.begin_test()

    def begin_group(self) -> None:
        """The cases of a parametrised test share their budgets."""
        self._rooms: dict[Subject, Room] = defaultdict(lambda: Room(self._setting.max_compiles))
        self._repeating: dict[Subject, Repeating] = defaultdict(
            lambda: Repeating(2 * self._setting.max_compiles)
        )
        self._group_compiles_itself = False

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
        """In this thread."""
        before = sys.getprofile()
        sys.setprofile(self._event)
        try:
            yield
        finally:
            sys.setprofile(before)
            if self._noting:  # the test has put a profiler of its own in place
                self._noting.close()
            self._outermost = self._at_its_end = self._noting = None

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
        if call and store.size < MAX_STORED_BYTES:
            note = own_backward.note(given, call, result, store)
            self.notes.backwards[self._numbers[None]] = store.put_record(note)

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
            except Exception:  # raising here would fail the test
                reason = "unreadable"
            counts.update([reason] if reason else [])

    def _begin_note(
        self, subject: Subject, function: Any, call: Call, frame: types.FrameType
    ) -> str | None:
        """If it is not noted for another reason than the budget, the count that says why."""
        if self._group_compiles_itself:
            return "own_compiler"
        if _is_under_construction(call, frame):
            return "inside"
        if self._setting.store.size > MAX_STORED_BYTES:
            return "unreadable"
        observation = Observation(function, call, self._setting.temporary)
        setting = Modes.now(self._setting.device), function.__name__
        kind, signature = digest((observation.kind(), *setting)), observation.signature()
        keys = _Keys(kind, signature, digest((observation.without_state(), *setting)))
        is_a_repeat = self._repeating[subject].wants(observation, keys.call)
        if self._rooms[subject].admits(kind, signature) or is_a_repeat:
            if _is_checkpointed(frame):
                return "own_compiler"
            with plainly():
                given = list(observation.contents.tensors.values())
                self.notes.reuses_graphs |= not all(tensor.is_leaf for tensor in given)
            noted = self._noting = Noting(function, observation)
            noted.catch_errors(frame)
            self._at_its_end = functools.partial(self._end_note, subject, noted, keys)
        return None

    def _end_note(
        self,
        subject: Subject,
        noted: Noting,
        keys: _Keys,
        result: Any,
        raised: bool,
    ) -> None:
        self._noting = None
        noted.close()
        store, counts = self._setting.store, self.notes.counts[subject.name]
        try:
            note = noted.note(result, raised=raised, may_differentiate=not self._has_hooks)
            if reason := self._why_not(note, result, noted.error if raised else None):
                counts[reason] += 1
                return
            with plainly():
                tensors = noted.observation.contents.tensors.values()
                requires_grad = any(t.grad_fn is not None for t in tensors)
            series = 0 if raised else self._repeating[subject].add(noted.observation, keys.call)
            span = store.put_record(noting.stored(note, store))
        except Exception:
            counts["unreadable"] += 1
            return
        number = self._numbers[subject]
        # A subject that is only called inside others is compiled only if such a call is chosen.
        kind = digest((keys.kind, sorted(self._inner)))
        self.notes.candidates.append(
            Candidate(
                subject.name,
                number,
                kind,
                keys.signature,
                raised,
                requires_grad,
                span,
                series,
                keys.call,
            )
        )
        self._backwards_due = _BACKWARDS if requires_grad else self._backwards_due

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


torch._dynamo.eval_frame.skip_code(Observer._event.__code__)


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
