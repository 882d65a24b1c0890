"""Find the guard that has made dynamo compile a frame again."""

from __future__ import annotations

import re
from collections.abc import Collection
from traceback import FrameSummary
from typing import NamedTuple

from torch._dynamo import utils as dynamo_utils

from compileci.harness.runners import graph_breaks
from compileci.harness.runners.dynamo_hooks import CompilerActivity

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
#: A place in the comment after a guard. Dynamo cuts off the start of the path.
_COMMENT = re.compile(r"# (\S+):(\d+) in (\S+)")
_CHILD = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")
_GLOBAL = re.compile(r"\bG\['(?:__import_)?(\w+)'\]")


class FailedGuard(NamedTuple):
    """A condition that was true when a frame was compiled, and is no longer."""

    text: str
    #: `file:line in function`, or nothing.
    where: str


def find_failed_guard(activity: CompilerActivity, served: Collection[str]) -> FailedGuard | None:
    """Return the guard behind a recompile since `watching` began, or None if there was none.

    Each graph of the frame has its own. The one that counts is that of a graph which has `served`
    the previous call, since the others may be for other sizes.
    """
    reasons = [str(reason) for each in dynamo_utils.guard_failures.values() for reason in each]
    if not reasons:
        frames = dynamo_utils.get_compilation_metrics()
        reasons = [reason for frame in frames if (reason := getattr(frame, "recompile_reason", ""))]
    own = [reason for reason in reasons if reason.partition(": ")[0] in served]
    if not reasons:
        return None
    reason = (own or reasons)[0]
    return FailedGuard(_readable_condition(reason), _place_of_guard(reason, activity.traced))


def _readable_condition(reason: str) -> str:
    """Return a guard as the user would write it, such as `self.block.calls == 1`.

    Under `call_module`, dynamo's text has `module` in place of `self`.
    """
    text = re.sub(r"^[\d/!_]+: ", "", reason.partition("\n")[0])
    text = re.split(r"\s+# | \(HINT", text)[0]
    text = re.sub(r"(?<![\w.])module\b", "self", _CHILD.sub(r".\1", text))
    text = re.sub(r"(?<=[A-Za-z_\]])\.(\d+)\b", r"[\1]", text)
    return _GLOBAL.sub(lambda name: name[1].replace("_dot_", "."), text)[:500]


def _place_of_guard(reason: str, traced: Collection[str]) -> str:
    frames = _FRAME.findall(reason) or [
        (file, line, function)
        for end, line, function in _COMMENT.findall(reason)
        for file in sorted(traced)
        if file.endswith(end)
    ]
    stack = [FrameSummary(file, int(line), name, lookup_line=False) for file, line, name in frames]
    frame = graph_breaks.find_user_frame(stack)
    return f"{frame.filename}:{frame.lineno} in {frame.name}" if frame else ""
