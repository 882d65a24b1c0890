"""List the lines that an error has passed through. The report names the user's innermost one."""

from __future__ import annotations

import os
import traceback
import types

import compileci

_HARNESS = f"{compileci.__path__[0]}/harness/"
_TOOLS = ("torch", "_pytest", "pluggy", "xdist")
_MAX_FRAMES = 20


def list_frames(error: BaseException, *, only_in_the_call: bool) -> list[str]:
    """Return an error's frames as `file:line in function`, the outermost first.

    `only_in_the_call` leaves out all up to the harness's last frame. For an error of a compiled
    call, the test's own lines would only say who made the call.
    """
    found: list[str] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if code.co_filename.startswith(_HARNESS):
            found = [] if only_in_the_call else found
        elif not _is_tool_code(frame):
            found.append(f"{code.co_filename}:{line} in {code.co_name}")
    innermost_first = list(dict.fromkeys(reversed(found)))
    return innermost_first[:_MAX_FRAMES][::-1]


def _is_tool_code(frame: types.FrameType) -> bool:
    """Return whether a frame is torch's or pytest's, or in code that inductor has generated."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    return package in _TOOLS or bool(generated and frame.f_code.co_filename.startswith(generated))
