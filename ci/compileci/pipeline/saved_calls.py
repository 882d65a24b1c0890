"""Runs a cell's tests without compiling, to save their calls for `speed` and `hunt`."""

from __future__ import annotations

import dataclasses
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from compileci.common import console
from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.pipeline import installing, verify_build
from compileci.pipeline.base_runner import BaseRunner
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets
from compileci.protocol.encoding import to_json
from compileci.protocol.requests import Question
from compileci.protocol.saved import CallOnDisk
from compileci.results.header import InstalledBuild
from compileci.results.journal import Journal
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestTarget
from compileci.running.service import Service
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace

_CALL = TypeAdapter(CallOnDisk)


@dataclass
class SavedCalls:
    """The calls that one commit's tests have saved. Their files last as long as the workspace."""

    cell: Cell
    device: str
    targets: Targets
    #: The calls of each subject, in an order that does not depend on which worker ran which test.
    by_subject: dict[str, list[CallOnDisk]] = field(default_factory=dict)
    #: The subjects with no call that could be saved, each with the reason.
    refused: dict[str, str] = field(default_factory=dict)
    build: InstalledBuild | None = None
    #: The file of each package that the tests imported.
    origins: set[tuple[str, str]] = field(default_factory=set)
    #: Each suite's target, by the folder that the suite has written its calls to.
    folders: dict[Path, PytestTarget] = field(default_factory=dict)

    def target_of(self, call: CallOnDisk) -> PytestTarget:
        """Return the target of the suite that saved a call."""
        return self.folders[Path(call.file).parent]

    def make_service(self, name: str, call: CallOnDisk, stop: Stop) -> Service:
        """Return a service in the environment of a call's suite.

        `name` names the service's class in the harness.
        """
        arguments = [name, str(Path(call.file).parent), self.device, to_json(self.cell.config)]
        return Service(self.target_of(call), arguments, stop)


def collect_from_change(request: Request, cell: Cell, space: Workspace, stop: Stop) -> SavedCalls:
    """Run the change's tests and return their calls. Raise SetupError if the tests cannot run."""
    console.say(f"{cell.name}: running the tests for their calls")
    device = request.project.matrix.file.devices[cell.device].type
    saved = SavedCalls(
        cell, device, installing.make_targets(request, cell, space, space.scratch / "log")
    )
    _gather_calls(saved, space, stop)
    return saved


def collect_from_base(
    request: Request, head: SavedCalls, space: Workspace, stop: Stop
) -> SavedCalls:
    """Check out the base, run its own tests on its own code, and return their calls."""
    assert request.against
    console.say(f"on the base {request.against[:12]}: running its tests for their calls")
    base = BaseRunner(request, request.against, head.cell)
    trees, targets = base.check_out(head.targets, head.origins, space)
    saved = SavedCalls(head.cell, head.device, targets)
    _gather_calls(saved, space, stop)
    trees.check_base_was_imported(saved.origins, [])
    return saved


def _gather_calls(saved: SavedCalls, space: Workspace, stop: Stop) -> None:
    """Run each suite, and fill `saved` with the distinct calls that the suites have written."""
    for name, target in saved.targets.by_suite.items():
        folder = Path(tempfile.mkdtemp(dir=space.scratch))
        saved.folders[folder] = target
        _run_suite(saved, name, folder, space, stop)
    calls = sorted(read_listings(saved.folders), key=lambda c: (c.subject, c.test, c.arguments))
    by_subject: dict[str, dict[object, CallOnDisk]] = defaultdict(dict)
    for call in filter(lambda call: call.file, calls):
        by_subject[call.subject].setdefault((call.kind, call.arguments, call.size), call)
    saved.by_subject = {
        subject: list(distinct.values()) for subject, distinct in by_subject.items()
    }
    saved.refused = {c.subject: c.refused for c in calls if c.subject not in by_subject}


def read_listings(folders: Iterable[Path]) -> list[CallOnDisk]:
    """Return the calls that test processes have listed in these folders."""
    listings = (listing for folder in folders for listing in folder.glob("*.calls"))
    return [
        _CALL.validate_json(line) for each in listings for line in each.read_bytes().splitlines()
    ]


def _run_suite(saved: SavedCalls, suite: str, folder: Path, space: Workspace, stop: Stop) -> None:
    """Run a suite so that it writes its calls to `folder`.

    It gets a single worker, because which calls are kept depends on the calls before them, and a
    hunt must be repeatable.
    """
    targets, target = saved.targets, saved.targets.by_suite[suite]
    question = Question(save_calls=True, folder=str(folder))
    arguments = [f"--compileci-probe={to_json(question)}", *target.arguments]
    saving = dataclasses.replace(target, arguments=arguments, self_test=False, workers=1)
    execution = Execution(Journal(folder / "journal"))
    execution.journal.path.touch()
    with execution.start(saving, stop) as process:
        collected = process.collect()
        if collected and collected.facts:
            saved.build = verify_build.describe_loaded(space.active_environment, collected.facts)
            verify_build.check(space.active_environment, saved.build, collected.facts)
        tests = collected.tests if collected else []
        if collected:
            targets.collected[suite] = collected
        execution.progress = Progress(dict.fromkeys(tests, 1.0), 1, is_guess=True, named=0)
        problem = execution.finish(process, tests)
    saved.origins |= execution.origins
    if stop.signals:
        raise KeyboardInterrupt
    if problem:
        raise SetupError(problem.message, problem.log)
    if broken := execution.entries.broken_collectors:
        raise SetupError(f"{broken[0]['nodeid']} could not be collected", broken[0]["longrepr"])
