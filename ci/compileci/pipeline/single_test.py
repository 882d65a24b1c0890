"""Run one test once, with no retries and no report left, for a command that asks about it."""

from __future__ import annotations

import dataclasses
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from compileci.causes.cause import Cause, causes_of, joined
from compileci.common.errors import SetupError
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.run import run_shards
from compileci.protocol.counts import Metadata
from compileci.protocol.requests import Answer
from compileci.results import reading
from compileci.results.header import Installed, Problem
from compileci.running.stop import Stop


@dataclass(frozen=True)
class Attempt:
    """What came of it. With several cases, it has failed if any has."""

    #: The distinct causes of its failures.
    causes: tuple[Cause, ...] = ()
    #: Why it has neither failed nor passed.
    problem: Problem | None = None
    build: Installed | None = None
    machine: dict[str, Any] = field(default_factory=dict)
    #: By test, what the harness was asked for.
    answers: dict[str, Answer] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether it really ran, and nothing failed."""
        return not (self.causes or self.problem)

    def shows(self, cause: str | None) -> bool:
        """Whether it failed with this cause, among others or alone."""
        return any(cause == own.text for own in self.causes)

    def checked(self) -> Attempt:
        """Itself, if the test ran."""
        if self.problem:
            raise SetupError(self.problem.message, self.problem.log)
        return self

    def __str__(self) -> str:
        return self.problem.message if self.problem else joined(self.causes) or "passes"


def attempt(request: Request, spec: ShardSpec, stop: Stop, **changes: Any) -> Attempt:
    """`changes` are to the request. Raises KeyboardInterrupt if the run is cancelled."""
    with tempfile.TemporaryDirectory() as folder:
        own: dict[str, Any] = {"out": Path(folder), "retry": False, "workers": 1, "quiet": True}
        request = dataclasses.replace(request, **(own | changes))
        cell = run_shards(request, [spec], stop).cells[spec.cell.name]
        if stop.signals:
            raise KeyboardInterrupt
        entries = reading.load(spec.report(request.out))["tests"]
    causes = {cause: None for result in cell.results.values() for cause in causes_of(result)}
    problem = None
    if not (causes or cell.complete):
        problem = next(iter(cell.problems), Problem(message="it did not finish"))
    return Attempt(
        tuple(causes),
        problem,
        cell.build,
        dict(cell.header.machine) if cell.header else {},
        {e["nodeid"]: _answer_in(e.get("metadata", {})) for e in entries},
    )


def _answer_in(metadata: Metadata) -> Answer:
    return TypeAdapter(Answer).validate_python(metadata.get("compileci_answer", {}))
