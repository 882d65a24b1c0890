"""The lines that an error has passed through. The report names the user's innermost one."""

from __future__ import annotations

import os
import traceback
import types

import compileci

_HARNESS = f"{compileci.__path__[0]}/harness/"
_TOOLS = ("torch", "_pytest", "pluggy", "xdist")
_MOST = 20


def of(error: BaseException, *, only_in_the_call: bool) -> list[str]:
    """Each as `file:line in function`, the outermost first.

    For an error of a compiled call, the test's own lines would only say who made the call.
    """
    found: list[str] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if code.co_filename.startswith(_HARNESS):
            found = [] if only_in_the_call else found
        elif not _is_a_tools(frame):
            found.append(f"{code.co_filename}:{line} in {code.co_name}")
    return list(dict.fromkeys(reversed(found)))[:_MOST][::-1]


def _is_a_tools(frame: types.FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    return package in _TOOLS or bool(generated and frame.f_code.co_filename.startswith(generated))
