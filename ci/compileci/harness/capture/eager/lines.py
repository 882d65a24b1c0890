"""See which lines of the project one call runs, and the error that it ends with."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from compileci.harness.capture.context import PassContext

_eval_frame = torch._C._dynamo.eval_frame
NOT_A_LIBRARY = {"torch", "numpy", "compileci", "_pytest", "pluggy", *sys.stdlib_module_names}


def _swap_for_the_callback() -> Any:
    _eval_frame.set_eval_frame(callback := _eval_frame.set_eval_frame(None))
    return callback


torch._dynamo.eval_frame.skip_code(_swap_for_the_callback.__code__)
# In torch 2.6 each call of the getter drops a reference to its result, until Python aborts.
compiler_is_on = (
    _swap_for_the_callback if torch.__version__ < "2.8" else _eval_frame.get_eval_frame_callback
)


class LineTracer:
    """Python's trace function, from a call's first instruction to its last.

    While a test's own torch.compile is at work, the callbacks must call no other Python function,
    or dynamo would compile that.
    """

    def __init__(self, frame: types.FrameType, context: PassContext) -> None:
        """Start tracing the subjects' packages, and all code that is not installed."""
        #: Each file and line. Changed code adds its instructions, as a line may branch.
        self.lines: set[tuple[Any, ...]] = set()
        #: The profile hook is told that a frame has ended, but not with which error.
        self.error: BaseException | None = None
        self._packages = context.index.packages
        self._changes = context.changes
        self._outermost: types.FrameType | None = frame
        self._before = sys.gettrace()
        self._hook, theirs = self._on_call, frame.f_trace
        sys.settrace(self._hook)
        tracer = self._on_call(frame, "call", None)
        frame.f_trace = tracer or self._tracer_of("", theirs)
        frame.f_trace_lines = tracer is not None

    def close(self) -> None:
        """Put the earlier trace function back."""
        sys.settrace(self._before)
        self._outermost = None

    def trace_backward(self, backward: Callable[[], object]) -> None:
        """Run the call's backward after `close`, and add the lines that it runs.

        This is called from within the profile hook, where Python would otherwise trace nothing.
        """
        hook = sys.getprofile()
        sys.setprofile(None)
        sys.settrace(self._hook)
        try:
            with torch.autograd.set_multithreading_enabled(False):  # a GPU has a thread for it
                sys.call_tracing(backward, ())
        finally:
            sys.settrace(self._before)
            sys.setprofile(hook)

    def _on_call(self, frame: types.FrameType, _event: str, _arg: object) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in NOT_A_LIBRARY and package not in self._packages:
            return None
        code = frame.f_code
        file = code.co_filename
        is_own = package in self._packages or "-packages/" not in file
        if not is_own or file.startswith("<"):
            return None
        if self._changes and not compiler_is_on():
            frame.f_trace_opcodes = self._changes.has_changed(code)
        theirs: Any = frame.f_trace
        if self._before and frame is not self._outermost:
            theirs = self._before(frame, "call", None)
            sys.settrace(self._hook)  # coverage.py has just put itself back
        return self._tracer_of(file, theirs)

    def _tracer_of(self, file: str, theirs: Any) -> Any:
        """Return a frame's trace function. It is told the file, as `f_code` is slow to read.

        `theirs` is that of the earlier tracer, such as coverage.py's, which goes on seeing lines.
        """

        def in_frame(frame: types.FrameType, event: str, arg: Any) -> Any:
            if theirs and event != "opcode":
                theirs(frame, event, arg)
            if event == "line":
                self.lines.add((file, frame.f_lineno))
            elif event == "opcode":
                self.lines.add((file, frame.f_lineno or 0, frame.f_lasti))
            elif event == "exception" and frame is self._outermost:
                self.error = arg[1]
            return frame.f_trace

        return in_frame


_IN_FRAME = next(filter(inspect.iscode, LineTracer._tracer_of.__code__.co_consts))
for _code in (LineTracer._on_call.__code__, LineTracer._tracer_of.__code__, _IN_FRAME):
    torch._dynamo.eval_frame.skip_code(_code)
