"""Find where dynamo has broken the graph, or has given up a whole frame."""

from __future__ import annotations

import functools
import inspect
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from traceback import FrameSummary
from typing import Any
from unittest import mock

import torch
from torch._dynamo import convert_frame, exc
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.exc import Unsupported, UserError

from compileci.protocol.counts import GraphBreak

#: No user can mend a line in one of these folders.
_NOT_THE_USERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<")
_PYTHON = f"{sysconfig.get_path('stdlib')}/"
_LINK = "For more details"

#: Each break that made dynamo give up a frame, with the user's stack.
_given_up: list[tuple[str, Sequence[FrameSummary]]] = []


def reset() -> None:
    """Forget all graph breaks so far."""
    dynamo_utils.counters.clear()
    dynamo_utils.graph_break_reasons.clear()
    _given_up.clear()


@contextmanager
def noting_given_up_frames() -> Iterator[None]:
    """Note each frame that dynamo gives up inside.

    At a break in a loop or a `try`, dynamo runs the whole frame eagerly, and keeps no record.
    """
    compile_frame = convert_frame._compile
    signature = inspect.signature(compile_frame)

    @functools.wraps(compile_frame)
    def compile_and_note(*args: Any, **kwargs: Any) -> Any:
        try:
            return compile_frame(*args, **kwargs)
        except Unsupported as error:
            root = error
            while isinstance(root.__cause__, Unsupported):
                root = root.__cause__
            if not signature.bind(*args, **kwargs).arguments["one_graph"]:  # else it is an error
                _given_up.append((root.msg, root.real_stack))
            raise

    with mock.patch.object(convert_frame, "_compile", compile_and_note):
        yield


def list_traced() -> Iterator[tuple[str, Sequence[FrameSummary]]]:
    """Yield the reason and the user's stack of each break, as often as it was traced."""
    yield from ((cause.reason, cause.user_stack) for cause in dynamo_utils.graph_break_reasons)
    yield from _given_up


def make_records(
    subject: str = "", *, warms_up: bool = False, uses_files: bool = False
) -> list[GraphBreak]:
    """Return a record for each place that has broken the graph."""
    found = dict.fromkeys(
        (without_hints(reason), *_place_and_column(stack)) for reason, stack in list_traced()
    )
    # An older dynamo only counts a break that makes it give up a frame.
    located = {reason for reason, _, _ in found}
    for reason in map(without_hints, dynamo_utils.counters["graph_break"]):
        if reason not in located:
            found[reason, "", 0] = None
    given_up = {(without_hints(reason), *_place_and_column(stack)) for reason, stack in _given_up}
    return [
        GraphBreak(
            reason=reason,
            where=where,
            column=column,
            subject=subject,
            gives_up=(reason, where, column) in given_up,
            warms_up=warms_up,
            uses_files=uses_files,
        )
        for reason, where, column in found
    ]


def reason_and_place(error: Unsupported | UserError) -> tuple[str, str]:
    """Return the reason and the place of the break that has ended a full graph."""
    return str(error.msg), _place_and_column(error.real_stack)[0]


def find_user_frame(stack: Sequence[FrameSummary] | None) -> FrameSummary | None:
    """Return the innermost frame of the project, or else of another package than torch."""
    frames = [frame for frame in stack or () if not frame.filename.startswith(_NOT_THE_USERS)]
    installed = [frame for frame in frames if "/site-packages/" in frame.filename]
    own = [f for f in frames if f not in installed and not f.filename.startswith(_PYTHON)]
    return (own or installed or frames)[-1] if frames else None


def is_project_file(file: str) -> bool:
    """Return whether a file belongs neither to Python nor to torch, nor to the harness."""
    is_pythons = file.startswith(_PYTHON) and "/site-packages/" not in file
    return not (is_pythons or file.startswith(_NOT_THE_USERS))


def _place_and_column(stack: Sequence[FrameSummary] | None) -> tuple[str, int]:
    """Return the user's `file:line in function`, and the column."""
    if (frame := find_user_frame(stack)) is None:
        return "", 0
    return f"{frame.filename}:{frame.lineno} in {frame.name}", getattr(frame, "colno", None) or 0


def without_hints(reason: str) -> str:
    """Return a graph break's reason without dynamo's advice. Its last line is dynamo's link."""
    lines = [line.strip() for line in reason.splitlines()]
    kept = (line for line in lines if line and not line.startswith(("Hint:", _LINK)))
    links = [line for line in lines if line.startswith(_LINK)]
    find_link = getattr(exc, "get_gbid_documentation_link", None)  # an older torch has none
    if reason.startswith("generic_jump") and find_link:  # here dynamo gives none by itself
        links = [f"{_LINK}: {find_link('Data-dependent branching')}"]
    return "\n".join(["\n".join(kept)[:1000], *links[:1]])
