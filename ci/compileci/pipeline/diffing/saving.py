"""Run the change's tests with the code of each tree, so that each builds its own objects."""

from __future__ import annotations

import dataclasses
import json
import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from compileci.common.errors import SetupError
from compileci.pipeline import saved_calls
from compileci.project.trees import Trees
from compileci.protocol.diffing import SavingOrder
from compileci.protocol.encoding import to_json
from compileci.protocol.events import Collected
from compileci.protocol.requests import Question
from compileci.protocol.saved import CallOnDisk
from compileci.results.journal import Journal
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestTarget
from compileci.running.stop import Stop

#: More tests than this are worth several workers, and their progress is shown.
FEW_TESTS = 300


class SuiteRun:
    """One run of a suite in one tree, which saves calls and compiles nothing.

    `collect` starts it, and leaving `with` ends it.
    """

    def __init__(self, target: PytestTarget, stop: Stop) -> None:
        self.target = target
        self.folder = Path(tempfile.mkdtemp(dir=target.scratch))
        self.execution = Execution(Journal(self.folder / "journal"))
        self.execution.journal.path.touch()
        self.collected: Collected | None = None
        question = Question(save_calls=True, folder=str(self.folder))
        options = [f"--compileci-probe={to_json(question)}", "--compileci-survey"]
        saving = dataclasses.replace(
            target, arguments=[*options, *target.arguments], self_test=False
        )
        self._process = self.execution.start(saving, stop)

    def __enter__(self) -> SuiteRun:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.__exit__(*error)

    def collect(self) -> None:
        self.collected = self._process.collect()

    def run(self, order: SavingOrder, only: Collection[str] | None) -> None:
        """Run all the tests, or only these. Raise SetupError if pytest cannot."""
        (self.folder / "order.json").write_text(to_json(order))
        tests = [test for test in self.tests if only is None or test in only]
        if len(tests) > FEW_TESTS:
            planned = dict.fromkeys(tests, 1.0)
            workers = max(self.target.workers, 1)
            self.execution.progress = Progress(planned, workers, is_guess=True, named=0)
        problem = self.execution.finish(self._process, tests)
        self._process.stop.raise_if_stopped()
        if problem:
            raise SetupError(problem.message, problem.log)

    def borrow_import_path(self, head: SuiteRun, trees: Trees) -> None:
        """On the base, use the counterpart of the change's import path if no test has left one."""
        if not any(self.folder.glob("*.path")):
            for listing in sorted(head.folder.glob("*.path"))[:1]:
                path = [str(trees.to_base(Path(each))) for each in json.loads(listing.read_bytes())]
                first = self.target.env["PYTHONPATH"].split(os.pathsep)
                (self.folder / "borrowed.path").write_text(to_json([*first, *path]))

    @property
    def tests(self) -> list[str]:
        return self.collected.tests if self.collected else []

    @property
    def calls(self) -> list[CallOnDisk]:
        """Return the saved calls and the refused ones, in the order of pytest's collection."""
        order = {test: number for number, test in enumerate(self.tests)}
        found = saved_calls.read_listings([self.folder])
        return sorted(found, key=lambda call: order.get(call.test, 0))

    def list_tests(self, status: str) -> list[str]:
        return [t for t, each in self.execution.entries.results().items() if each.status == status]
