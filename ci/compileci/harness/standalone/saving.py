"""Write a suite's saved calls to disk, and compile nothing. `speed` and `hunt` start from them."""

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

#: Of a subject so many kinds of call are kept, and of each kind the first few and any larger one.
_KINDS, _FEW = 12, 2
MAX_BYTES = 256 << 20
CANNOT_BE_SAVED = "it has an effect, calls a mock, or does something else when it is made again"


class Saver:
    """For one process. Calls are offered during a test, and written once its mocks are gone."""

    def __init__(self, folder: Path, config: CompileConfig) -> None:
        self._folder = folder
        self._config = config
        self._waiting: list[Callable[[str], None]] = []
        #: By subject and kind, the size of each call by its arguments.
        self._kept: dict[str, dict[str, dict[object, int]]] = defaultdict(dict)
        effects.scratch_folder()

    def offer(self, job: CheckRequest) -> None:
        """It has one call, which is its own copy, and its modes."""
        [call] = job.calls
        kind = records.short_digest((records.kind_of(call), job.modes))
        size = sum(tensor.numel() for tensor in tensors_in((call.args, call.kwargs)))
        kinds, arguments = self._kept[job.name], (records.arguments(call), size)
        alike = kinds.get(kind, {})
        if arguments in alike or (not alike and len(kinds) >= _KINDS):
            return
        if len(alike) < _FEW or size > max(alike.values()):
            kinds.setdefault(kind, alike)[arguments] = size
            self._waiting.append(lambda test: self._write(job, test, kind, size))

    def refuse(self, subject: str, reason: str) -> None:
        """A call that cannot be saved."""
        self._waiting.append(lambda test: self._note(CallOnDisk(subject, test, refused=reason)))

    def offer_calls_of(self, job: CheckRequest, checker: Checker) -> None:
        for call in job.calls if job.check.can_be_a_script else ():
            with suppress(Exception):  # a call that raises is of no use
                copy = Inputs(call, lambda tensor: tensor.to(checker.device)).call
                with effects.watched() as seen:
                    Inputs(copy).given_to(job.function)
                if seen.events:
                    self.refuse(job.name, CANNOT_BE_SAVED)
                    continue
                modes, tolerance = Modes.current(checker.device), checker.tolerance_of(job, call)
                # Each lambda is a subject of its own, and is named after its test.
                name = job.function.__qualname__ if job.name == "<lambda>" else job.name
                self.offer(
                    dataclasses.replace(
                        job, name=name, calls=[copy], modes=modes, tolerance=tolerance
                    )
                )

    def write_all(self, test: str) -> None:
        """After a test."""
        with isolation.quietly():
            while self._waiting:
                self._waiting.pop(0)(test)
            (self._folder / f"{os.getpid()}.path").write_text(to_json(sys.path))

    def _write(self, job: CheckRequest, test: str, kind: str, size: int) -> None:
        [call] = job.calls
        record = CallOnDisk(job.name, test, kind, records.arguments(call), size)
        try:
            if sum(t.numel() * t.element_size() for t in tensors_in(vars(call))) > MAX_BYTES:
                raise Unwritable(f"its tensors have more than {MAX_BYTES >> 20} MiB")
            written, code = files.written(job, self._config), _code_run_by(job, call)
        except Unwritable as reason:
            self._note(dataclasses.replace(record, refused=str(reason)))
            return
        path = self._folder / f"call_{uuid.uuid4().hex}.py"
        written.save(path)
        self._note(dataclasses.replace(record, file=str(path), code=code, place=job.place))

    def _note(self, record: CallOnDisk) -> None:
        with (self._folder / f"{os.getpid()}.calls").open("a", encoding="utf-8") as listing:
            listing.write(masking.masked_json(to_json(record)) + "\n")


def _code_run_by(job: CheckRequest, call: Call) -> str:
    """A digest of the project's functions that it runs, whatever their lines and comments."""
    seen: set[types.CodeType] = set()
    before, inputs = sys.getprofile(), Inputs(call)
    assert job.modes
    try:
        with effects.forbidden(), job.modes.applied():
            sys.setprofile(lambda frame, _event, _arg: seen.add(frame.f_code))
            try:
                inputs.given_to(job.function)
            finally:
                sys.setprofile(before)
    except Exception:
        raise Unwritable("it cannot be made outside its test") from None
    own = (code for code in seen if graph_breaks.is_the_projects(code.co_filename))
    return records.short_digest(sorted(map(_without_lines, own)))


def _without_lines(code: types.CodeType) -> str:
    constants = [each for each in code.co_consts if not isinstance(each, types.CodeType)]
    return ascii((code.co_name, code.co_code, code.co_names, constants))
