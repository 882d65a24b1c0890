"""Find the guard that has made dynamo compile a frame again."""

from __future__ import annotations

import re
import types
from collections.abc import Collection
from traceback import FrameSummary
from typing import NamedTuple

from torch._dynamo import utils as dynamo_utils

from compileci.harness.runners import constant_sizes, dynamo_hooks, graph_breaks
from compileci.harness.runners.dynamo_hooks import CompilerActivity

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
#: A place in the comment after a guard. Dynamo cuts off the start of the path.
_COMMENT = re.compile(r"# (\S+):(\d+) in (\S+)")
_CHILD = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")
_SIZE_MISMATCH = re.compile(r"tensor '(.+)' size mismatch at index (\d+)")
_GLOBAL = re.compile(r"\bG\['(?:__import_)?(\w+)'\]")


class FailedGuard(NamedTuple):
    """A condition that was true when a frame was compiled, and is no longer."""

    text: str
    #: `file:line in function`, or nothing.
    where: str
    #: Whether it is on a dynamic size that has become a constant.
    is_on_a_constant: bool = False
    is_on_a_global: bool = False


def find_failed_guard(activity: CompilerActivity, served: Collection[str]) -> FailedGuard | None:
    """Return the guard that has kept the graphs `served` from serving the last call, or None.

    Dynamo has then compiled again, or has found another graph of the same frame, from an earlier
    call. Each graph has its own guard. The one that counts is that of a graph in `served`, since
    the others may be for other sizes.
    """
    reasons = dynamo_hooks.list_failed_guards()
    for other in sorted(activity.ran.difference(served)):
        if alike := sorted(each for each in served if _frame_of(each) == _frame_of(other)):
            earlier = (each for graph in (other, *alike) for each in activity.origins[graph].failed)
            reasons += [each for each in earlier if _frame_of(each) == _frame_of(other)]
    if not reasons:
        return None
    reason = next((each for each in reasons if each.partition(": ")[0] in served), reasons[0])
    lines = _lines_of_constants(activity, reason)
    place = _place_of_guard("  # ".join([reason, *lines]), activity.files)
    is_on_a_global = bool(_GLOBAL.search(reason.partition("  # ")[0]))
    return FailedGuard(_readable_condition(reason), place, bool(lines), is_on_a_global)


def find_last_guard(code: types.CodeType) -> FailedGuard | None:
    """Return the guard behind the last recompile of some code. A reset does not hide it."""
    for frame in reversed(dynamo_utils.get_compilation_metrics()):
        is_of_the_code = (frame.co_filename, frame.co_name) == (code.co_filename, code.co_name)
        if is_of_the_code and (reason := getattr(frame, "recompile_reason", "")):
            place = _place_of_guard(reason, [code.co_filename])
            definition = f"{code.co_filename}:{code.co_firstlineno} in {code.co_name}"
            return FailedGuard(_readable_condition(reason), place or definition)
    return None


def _frame_of(graph: str) -> str:
    """Return the number of the frame in a graph's id, such as `3/1`."""
    return graph.partition("/")[0]


def _lines_of_constants(activity: CompilerActivity, reason: str) -> list[str]:
    """Return dynamo's comment for each size in a failed guard that has become a constant."""
    graph, _, condition = reason.partition("  # ")[0].partition(": ")
    condition = _SIZE_MISMATCH.sub(r"\1.size()[\2]", constant_sizes.with_plain_names(condition))
    constants = activity.origins[graph].constants if graph in activity.origins else {}
    return [
        line
        for size, line in sorted(constants.items())
        if re.search(rf"(?<![\w.]){re.escape(size)}", condition)
    ]


def _readable_condition(reason: str) -> str:
    """Return a guard as the user would write it, such as `self.block.calls == 1`.

    Under `call_module`, dynamo's text has `module` in place of `self`.
    """
    text = re.sub(r"^[\d/!_]+: ", "", reason.partition("\n")[0])
    text = constant_sizes.with_plain_names(re.split(r"\s+# | \(HINT", text)[0].rstrip())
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
