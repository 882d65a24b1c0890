"""Run a cell's tests without compiling, for their saved calls. `speed` and `hunt` work on those."""

from __future__ import annotations

import dataclasses
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from compileci.common import console
from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.pipeline import installing, verify_build
from compileci.pipeline.base import Base
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets
from compileci.protocol.encoding import to_json
from compileci.protocol.requests import Question
from compileci.protocol.saved import CallOnDisk
from compileci.results.header import Installed
from compileci.results.journal import Journal
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.pytest_process import Target
from compileci.running.service import Service
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace

_CALL = TypeAdapter(CallOnDisk)


@dataclass
class SavedCalls:
    """Those of one commit. They last as long as their workspace."""

    cell: Cell
    device: str
    targets: Targets
    #: By subject, in an order that does not depend on which worker ran which test.
    by_subject: dict[str, list[CallOnDisk]] = field(default_factory=dict)
    #: The subjects that have none, each with the reason.
    refused: dict[str, str] = field(default_factory=dict)
    build: Installed | None = None
    #: The file of each package that the tests imported.
    origins: set[tuple[str, str]] = field(default_factory=set)
    #: By the folder that a suite has written its calls to, how it was started.
    folders: dict[Path, Target] = field(default_factory=dict)

    def target_of(self, call: CallOnDisk) -> Target:
        """That of its suite."""
        return self.folders[Path(call.file).parent]

    def service(self, name: str, call: CallOnDisk, stop: Stop) -> Service:
        """A process in the environment of a call's suite. `name` is that of its class."""
        arguments = [name, str(Path(call.file).parent), self.device, to_json(self.cell.config)]
        return Service(self.target_of(call), arguments, stop)


def of_the_change(request: Request, cell: Cell, space: Workspace, stop: Stop) -> SavedCalls:
    """Raises SetupError if the tests cannot run."""
    console.say(f"{cell.name}: running the tests for their calls")
    device = request.project.matrix.file.devices[cell.device].type
    found = SavedCalls(
        cell, device, installing.targets(request, cell, space, space.scratch / "log")
    )
    _gather(found, space, stop)
    return found


def of_the_base(request: Request, head: SavedCalls, space: Workspace, stop: Stop) -> SavedCalls:
    """Those of its own tests, with its own code."""
    assert request.against
    console.say(f"on the base {request.against[:12]}: running its tests for their calls")
    base = Base(request, request.against, head.cell)
    trees, targets = base.check_out(head.targets, head.origins, space)
    found = SavedCalls(head.cell, head.device, targets)
    _gather(found, space, stop)
    trees.prove(found.origins, [])
    return found


def _gather(found: SavedCalls, space: Workspace, stop: Stop) -> None:
    for name, target in found.targets.by_suite.items():
        folder = Path(tempfile.mkdtemp(dir=space.scratch))
        found.folders[folder] = target
        _run(found, name, folder, space, stop)
    lines = (
        line
        for folder in found.folders
        for listing in folder.glob("*.calls")
        for line in listing.read_bytes().splitlines()
    )
    calls = sorted(map(_CALL.validate_json, lines), key=lambda c: (c.subject, c.test, c.arguments))
    by_subject: dict[str, dict[object, CallOnDisk]] = defaultdict(dict)
    for call in filter(lambda call: call.file, calls):
        by_subject[call.subject].setdefault((call.kind, call.arguments, call.size), call)
    found.by_subject = {subject: list(own.values()) for subject, own in by_subject.items()}
    found.refused = {c.subject: c.refused for c in calls if c.subject not in by_subject}


def _run(found: SavedCalls, suite: str, folder: Path, space: Workspace, stop: Stop) -> None:
    """In one worker: which calls are kept depends on those before, and a hunt must repeat."""
    targets, target = found.targets, found.targets.by_suite[suite]
    question = Question(save_calls=True, folder=str(folder))
    arguments = [f"--compileci-probe={to_json(question)}", *target.arguments]
    saving = dataclasses.replace(target, arguments=arguments, self_test=False, workers=1)
    execution = Execution(Journal(folder / "journal"))
    execution.journal.path.touch()
    with execution.start(saving, stop) as process:
        collected = process.collect()
        if collected and collected.facts:
            found.build = verify_build.loaded(space.active, collected.facts)
            verify_build.check(space.active, found.build, collected.facts)
        tests = collected.tests if collected else []
        if collected:
            targets.collected[suite] = collected
        execution.progress = Progress(dict.fromkeys(tests, 1.0), 1, is_guess=True, named=0)
        problem = execution.finish(process, tests)
    found.origins |= execution.origins
    if stop.signals:
        raise KeyboardInterrupt
    if problem:
        raise SetupError(problem.message, problem.log)
    if broken := execution.entries.broken_collectors:
        raise SetupError(f"{broken[0]['nodeid']} could not be collected", broken[0]["longrepr"])
