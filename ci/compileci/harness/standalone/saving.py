"""Write a suite's saved calls to disk, for `speed`, `hunt` and `diff` to start from."""

from __future__ import annotations

import dataclasses
import os
import sys
import types
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from compileci.harness.calls import records
from compileci.harness.checks.checker import Checker
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import graph_breaks
from compileci.harness.runners.base import Unwritable
from compileci.harness.runtime import effects, isolation
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.standalone import files
from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in
from compileci.protocol import masking
from compileci.protocol.config import CompileConfig
from compileci.protocol.encoding import to_json
from compileci.protocol.saved import CallOnDisk

#: How many kinds of call are kept of a subject, and how many calls of each kind, beside larger
#: ones.
_MAX_KINDS, _CALLS_PER_KIND = 12, 2
#: The limits on the tensors of one call, and on all that one process writes.
MAX_BYTES, _MAX_TOTAL_BYTES = 256 << 20, 8 << 30
CANNOT_BE_SAVED = "it has an effect, calls a mock, or does something else when it is made again"


class CallSaver:
    """Takes one process's calls during a test, and writes them once the test's mocks are gone."""

    def __init__(self, folder: Path, config: CompileConfig) -> None:
        self.folder = folder
        self._room = _MAX_TOTAL_BYTES
        self._config = config
        self._queue: list[Callable[[str], None]] = []
        #: The size of each kept call, by subject, kind and arguments.
        self._kept: dict[str, dict[str, dict[object, int]]] = defaultdict(dict)
        effects.scratch_folder()

    def offer(self, request: CheckRequest) -> None:
        """Queue a call for writing, if it is new enough or larger than its like.

        The request must have its modes, and a single call that nothing else refers to.
        """
        [call] = request.calls
        kind = records.short_digest((records.kind_of(call), request.modes))
        size = sum(tensor.numel() for tensor in tensors_in((call.args, call.kwargs)))
        kinds, arguments = self._kept[request.name], (records.arguments(call), size)
        alike = kinds.get(kind, {})
        if arguments in alike or (not alike and len(kinds) >= _MAX_KINDS):
            return
        if len(alike) < _CALLS_PER_KIND or size > max(alike.values()):
            kinds.setdefault(kind, alike)[arguments] = size
            record = CallOnDisk(request.name, "", kind, arguments[0], size)
            self._queue.append(lambda test: self._write_with_code(request, record, test))

    def keep(self, record: CallOnDisk, request: CheckRequest | str) -> None:
        """Queue a call for writing whatever was kept before it, or else why it cannot be."""
        if isinstance(request, str):
            refused = dataclasses.replace(record, refused=request)
            self._queue.append(lambda _: self._add_to_listing(refused))
        else:
            self._queue.append(lambda _: self._write(request, record))

    def refuse(self, subject: str, reason: str) -> None:
        """Queue the record of a call that cannot be saved."""
        self._queue.append(
            lambda test: self._add_to_listing(CallOnDisk(subject, test, refused=reason))
        )

    def offer_calls_of(self, request: CheckRequest, checker: Checker) -> None:
        """Offer a check's calls. Each is made once, eagerly, to see whether it has an effect."""
        for call in request.calls if request.check.can_be_a_script else ():
            with suppress(Exception):  # a call that raises is of no use
                copy = Inputs(call, lambda tensor: tensor.to(checker.device)).call
                with effects.watched() as seen:
                    Inputs(copy).given_to(request.function)
                if seen.events:
                    self.refuse(request.name, CANNOT_BE_SAVED)
                    continue
                modes, tolerance = (
                    Modes.current(checker.device),
                    checker.tolerance_of(request, call),
                )
                # Each lambda is a subject of its own, and is named after its test.
                name = request.function.__qualname__ if request.name == "<lambda>" else request.name
                self.offer(
                    dataclasses.replace(
                        request, name=name, calls=[copy], modes=modes, tolerance=tolerance
                    )
                )

    def write_all(self, test: str) -> None:
        """Write what has been queued during a test, and the import path."""
        with isolation.quietly():
            while self._queue:
                self._queue.pop(0)(test)
            (self.folder / f"{os.getpid()}.path").write_text(to_json(sys.path))

    def _write_with_code(self, request: CheckRequest, record: CallOnDisk, test: str) -> None:
        record = dataclasses.replace(record, test=test)
        try:
            code = _digest_code_run_by(request, request.calls[0])
        except Unwritable as reason:
            self._add_to_listing(dataclasses.replace(record, refused=str(reason)))
        else:
            self._write(request, dataclasses.replace(record, code=code, place=request.place))

    def _write(self, request: CheckRequest, record: CallOnDisk) -> None:
        size = sum(t.numel() * t.element_size() for t in tensors_in(vars(request.calls[0])))
        try:
            if size > MAX_BYTES:
                raise Unwritable(f"its tensors have more than {MAX_BYTES >> 20} MiB")
            if size > self._room:
                raise Unwritable(f"the calls before it have taken {_MAX_TOTAL_BYTES >> 30} GiB")
            written = files.render(request, self._config)
        except Unwritable as reason:
            self._add_to_listing(dataclasses.replace(record, refused=str(reason)))
            return
        self._room -= size
        written.save(path := self.folder / f"call_{uuid.uuid4().hex}.py")
        self._add_to_listing(dataclasses.replace(record, file=str(path)))

    def _add_to_listing(self, record: CallOnDisk) -> None:
        with (self.folder / f"{os.getpid()}.calls").open("a", encoding="utf-8") as listing:
            listing.write(masking.mask_json(to_json(record)) + "\n")


def _digest_code_run_by(request: CheckRequest, call: Call) -> str:
    """Make a call, and digest the project's functions that it runs, without lines and comments."""
    seen: set[types.CodeType] = set()
    before, inputs = sys.getprofile(), Inputs(call)
    assert request.modes
    try:
        with effects.forbidden(), request.modes.applied():
            sys.setprofile(lambda frame, _event, _arg: seen.add(frame.f_code))
            try:
                inputs.given_to(request.function)
            finally:
                sys.setprofile(before)
    except Exception:
        raise Unwritable("it cannot be made outside its test") from None
    own = (code for code in seen if graph_breaks.is_project_file(code.co_filename))
    return records.short_digest(sorted(map(_without_lines, own)))


def _without_lines(code: types.CodeType) -> str:
    constants = [each for each in code.co_consts if not isinstance(each, types.CodeType)]
    return ascii((code.co_name, code.co_code, code.co_names, constants))
