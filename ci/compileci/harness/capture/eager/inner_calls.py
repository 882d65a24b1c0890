"""Copy the calls that other subjects make of an edited one, so that `diff` can vary those too.

A module may hand its function a factor that no variation of the module's own call changes.
"""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from compileci.harness.calls import records
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.subjects.index import Subject, call_from_frame, is_being_transformed
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs
from compileci.harness.values.plain import is_plain_data

#: How many kinds of inner call are kept of a subject.
_MAX_KINDS = 6


class InnerCall(NamedTuple):
    subject: Subject
    function: Any
    call: Call
    modes: Modes
    kind: str
    #: The `file:line` of its function.
    place: str


class InnerCalls:
    """Keeps one call of each kind. Its arguments must be plain, since the base borrows them."""

    def __init__(
        self, context: PassContext, place_if_edited: Callable[[types.CodeType], str]
    ) -> None:
        self._context = context
        self._place_if_edited = place_if_edited
        self._kinds: dict[str, set[str]] = defaultdict(set)
        self._copies: list[InnerCall] = []

    def note(self, frame: types.FrameType) -> None:
        """Copy the call that has begun in this frame, if it is wanted."""
        function = self._context.index.functions.get(id(frame.f_code))
        place = self._place_if_edited(frame.f_code)
        if not (function and place) or self._has_an_edited_caller(frame) or is_being_transformed():
            return
        with suppress(Exception):  # raising here would fail the test
            call, modes = call_from_frame(function, frame), Modes.current(self._context.device)
            subject = self._context.index.subject_of(function, call)
            if not subject or _is_a_private_helper(subject, function):
                return
            if len(kinds := self._kinds[subject.name]) < _MAX_KINDS:
                kind = records.short_digest((records.kind_of(call), modes))
                if kind not in kinds and is_plain_data((call.args, call.kwargs)):
                    kinds.add(kind)
                    copy = Inputs(call, is_strict=True).call
                    self._copies.append(InnerCall(subject, function, copy, modes, kind, place))

    def take(self) -> list[InnerCall]:
        copies, self._copies = self._copies, []
        return copies

    def _has_an_edited_caller(self, frame: types.FrameType) -> bool:
        """Return whether a caller has changed too, so that work may have moved between the two."""
        caller = frame.f_back
        while caller and not self._place_if_edited(caller.f_code):
            caller = caller.f_back
        return caller is not None


def _is_a_private_helper(subject: Subject, function: Any) -> bool:
    """Return whether a function is public only because a module beside its own imports it."""
    home = subject.name.removesuffix(f".{function.__qualname__}")
    return not f"{function.__module__}.".startswith(f"{home}.")
