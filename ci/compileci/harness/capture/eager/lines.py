"""See which lines of the project one call runs, and the error that it ends with."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from compileci.harness.capture.context import PassContext

compiler_is_on = torch._C._dynamo.eval_frame.get_eval_frame_callback
NOT_A_LIBRARY = {"torch", "numpy", "compileci", "_pytest", "pluggy", *sys.stdlib_module_names}


class LineTracer:
    """Python's trace function, from a call's first instruction to its last.

    While a test's own torch.compile is at work, the two callbacks must call no Python function, or
    dynamo would compile that.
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
        sys.settrace(self._on_call)
        frame.f_trace = self._in_frame
        frame.f_trace_lines = self._on_call(frame, "call", None) is not None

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
        sys.settrace(self._on_call)
        try:
            with torch.autograd.set_multithreading_enabled(False):  # a GPU has a thread for it
                sys.call_tracing(backward, ())
        finally:
            sys.settrace(self._before)
            sys.setprofile(hook)

    def _on_call(self, frame: types.FrameType, _event: str, _arg: object) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        is_installed = package in NOT_A_LIBRARY or "-packages/" in file
        is_own = package in self._packages or not is_installed
        if not is_own or file.startswith("<"):
            return None
        if self._changes and not compiler_is_on():
            frame.f_trace_opcodes = self._changes.has_changed(frame.f_code)
        return self._in_frame

    def _in_frame(self, frame: types.FrameType, event: str, arg: Any) -> Any:
        if event == "line":
            self.lines.add((frame.f_code.co_filename, frame.f_lineno))
        elif event == "opcode":
            self.lines.add((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_lasti))
        elif event == "exception" and frame is self._outermost:
            self.error = arg[1]
        return self._in_frame


for _callback in (LineTracer._on_call, LineTracer._in_frame):
    torch._dynamo.eval_frame.skip_code(_callback.__code__)
