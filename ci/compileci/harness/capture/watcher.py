"""See the calls that a test makes to chosen functions, and change nothing about them.

It is Python's profiling hook that sees them. A wrapper would be missed by `from x import f` and
by dispatch tables, and would be in the way of a test that scripts or compiles the function.
"""

from __future__ import annotations

import dis
import inspect
import sys
import types
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch._dynamo
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten

from compileci.harness.capture.patterns import Subject
from compileci.harness.spec import Call
from compileci.harness.tensors import Inputs, tensors_in

#: Calls with one signature that are compared. They cost no further compile.
_REPEATS = 2
_compiler_is_on = torch._C._dynamo.eval_frame.get_eval_frame_callback


@dataclass(frozen=True)
class Modes:
    """The global settings that a call was made under."""

    grad: bool
    inference: bool
    default_dtype: torch.dtype
    device: str
    autocast: torch.dtype | None

    @classmethod
    def now(cls, device: str) -> Modes:
        """Those in force."""
        autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        grad, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return cls(grad, inference, torch.get_default_dtype(), device, autocast)

    @contextmanager
    def again(self) -> Iterator[None]:
        """Put them in force."""
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.default_dtype)
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            if self.autocast:
                stack.enter_context(torch.autocast(self.device, self.autocast))
            yield


@dataclass(frozen=True)
class Recorded:
    """A call with a copy of its arguments, as they were when it began."""

    subject: Subject
    call: Call
    modes: Modes
    #: What a compiler always tells apart, and with it what it may: sizes and numbers.
    kind: Hashable
    signature: Hashable


class Budget:
    """Which of a function's calls are compared. No kind of call gets more than half the room."""

    def __init__(self, compiles: int) -> None:
        self._compiles = compiles
        self._seen: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)

    def admits(self, kind: Hashable, signature: Hashable) -> bool:
        """Whether there is room for such a call."""
        alike = self._seen.get(kind, Counter())
        if signature in alike:
            return alike[signature] < _REPEATS
        total = sum(map(len, self._seen.values()))
        return total < self._compiles and 2 * len(alike) < self._compiles

    def spend(self, kind: Hashable, signature: Hashable) -> None:
        """Count a call."""
        self._seen[kind][signature] += 1


class Watcher:
    """Counts every call of the subjects, and records those that are to be compared."""

    def __init__(self, subjects: list[Subject], device: str, compiles: int) -> None:
        self.device = device
        self._by_code: dict[int, list[Subject]] = defaultdict(list)
        for function in {s.function for s in subjects if s.function and s.function.__closure__}:
            function.__code__ = function.__code__.replace()  # a decorator's wrappers share theirs
        for subject in subjects:
            if function := subject.function:
                self._by_code[id(function.__code__)].append(subject)
        self._outermost: tuple[types.FrameType, Recorded | None] | None = None
        self.budgets: dict[Subject, Budget] = defaultdict(lambda: Budget(compiles))
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.recorded: list[Recorded] = []
        #: Whether a call is only counted, because `compile_check` is already comparing it.
        self.only_counts = False

    def forget_calls(self) -> None:
        """Before each test. The budgets stay."""
        self._outermost = None
        self.counts.clear()
        self.recorded.clear()

    @contextmanager
    def watching(self, *, on: bool = True) -> Iterator[None]:
        """Watch, or pause watching, in this thread."""
        before = sys.getprofile()
        sys.setprofile(self._event if on else None)
        try:
            yield
        finally:
            sys.setprofile(before)

    def _event(self, frame: types.FrameType, event: str, _: object) -> None:
        # This runs for every call of anything. While a test's own torch.compile is at work, it
        # must call no Python function, or dynamo would compile that.
        if id(frame.f_code) in self._by_code and not _compiler_is_on():
            if event == "call":
                self._called(frame)
            elif event == "return" and self._outermost and self._outermost[0] is frame:
                self._returned(frame)

    def _called(self, frame: types.FrameType) -> None:
        subject = _subject_of(self._by_code[id(frame.f_code)], frame)
        if subject is None or subject.function is None:
            return
        counts = self.counts[subject.name]
        counts["calls"] += 1
        if self._outermost or _is_being_transformed():  # an inner call is compiled with the outer
            return
        call = _call_of(subject.function, frame)
        tensors = tensors_in((call.args, call.kwargs))
        if not any(tensor.device.type == self.device for tensor in tensors):
            counts["elsewhere"] += bool(tensors)
            return
        counts["compared"] += self.only_counts
        self._outermost = frame, None if self.only_counts else self._record(subject, call, tensors)

    def _record(self, subject: Subject, call: Call, tensors: list[Any]) -> Recorded | None:
        try:
            modes = Modes.now(self.device)
            kind, signature = _signature(call, tensors)
            if self.budgets[subject].admits((kind, modes), signature):
                return Recorded(subject, Inputs(call).call, modes, (kind, modes), signature)
        except Exception:  # an argument cannot be copied; raising here would fail the test
            self.counts[subject.name]["uncopyable"] += 1
        return None

    def _returned(self, frame: types.FrameType) -> None:
        recorded = self._outermost[1] if self._outermost else None
        self._outermost = None
        raised = not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        if recorded and not raised:
            self.budgets[recorded.subject].spend(recorded.kind, recorded.signature)
            self.recorded.append(recorded)


torch._dynamo.eval_frame.skip_code(Watcher._event.__code__)


def _is_being_transformed() -> bool:
    """Under a tracer, vmap or the like, the arguments mean nothing once the call is over."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._functorch.peek_interpreter_stack() is not None
        or forward_ad._current_level >= 0
    )


def _subject_of(candidates: list[Subject], frame: types.FrameType) -> Subject | None:
    """Several classes may share one `forward`; the instance's nearest is meant."""
    if not candidates[0].is_module or not (function := candidates[0].function):
        return candidates[0]
    lineage = type(next(iter(_call_of(function, frame).args), None)).__mro__
    return next((s for kind in lineage for s in candidates if s.target is kind), None)


def _call_of(function: types.FunctionType, frame: types.FrameType) -> Call:
    """The call that gives a frame these arguments, without those that have their default."""
    code, values = frame.f_code, frame.f_locals
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    more = values[next(names)] if code.co_flags & inspect.CO_VARARGS else ()
    named = dict(values[next(names)]) if code.co_flags & inspect.CO_VARKEYWORDS else {}
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    defaults |= function.__kwdefaults__ or {}
    by_position = [
        name
        for index, name in enumerate(positional)
        if more or index < code.co_posonlyargcount or name not in defaults
    ]
    for name in [*positional, *keywords]:
        if name not in by_position and (name not in defaults or values[name] is not defaults[name]):
            named[name] = values[name]
    return Call(*(values[name] for name in by_position), *more, **named)


def _signature(call: Call, tensors: list[Any]) -> tuple[Any, Any]:
    leaves, spec = tree_flatten((call.args, call.kwargs))
    plain = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
    kind = (
        str(spec),
        tuple((type(t), t.dtype, t.ndim, t.requires_grad) for t in tensors),
        tuple(leaf if isinstance(leaf, (str, bool, torch.dtype)) else type(leaf) for leaf in plain),
        tuple(leaf.training for leaf in plain if isinstance(leaf, torch.nn.Module)),
    )
    sizes = tuple((t.shape, t.layout == torch.strided and t.stride()) for t in tensors)
    return kind, (sizes, tuple(map(_settings, plain)))


def _settings(value: object) -> str:
    """What tells a value from another of its type. An address would make each one new."""
    if isinstance(value, torch.nn.Module):
        held = [v for part in value.modules() for k, v in vars(part).items() if k[0] != "_"]
        return str([_settings(v) for v in held if not tensors_in(v)])
    return type(value).__name__ if type(value).__repr__ is object.__repr__ else repr(value)[:200]
