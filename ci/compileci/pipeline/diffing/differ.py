"""Run the steps of a diff: save the calls in both trees, pair them, and compare each subject."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from compileci.common import console
from compileci.common.errors import SetupError, UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline.base_runner import BaseRunner
from compileci.pipeline.diffing import compiling
from compileci.pipeline.diffing.eager import EagerComparison
from compileci.pipeline.diffing.pairing import Pairing, SubjectCalls
from compileci.pipeline.diffing.saving import SuiteRun
from compileci.pipeline.diffing.sides import OLD, Sides
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets
from compileci.project.changed_functions import ChangedCode
from compileci.project.trees import Trees
from compileci.protocol import entry_points
from compileci.protocol.config import CompileConfig
from compileci.protocol.diffing import SavingOrder
from compileci.protocol.encoding import to_json
from compileci.protocol.saved import CallOnDisk
from compileci.results.diffs import SubjectDiff
from compileci.running.fork_servers import ForkServers
from compileci.running.pytest_process import PytestTarget
from compileci.running.service import Service
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace

#: The variations that all subjects share, and the fewest and the most that one gets.
_VARIATIONS, _FEWEST, _MOST = 15_000, 200, 600


@dataclass
class Differ:
    """Holds a change against `request.against`, one suite after the other."""

    request: Request
    cell: Cell
    #: What to compile the calls under. With None, only eager is compared.
    config: CompileConfig | None
    space: Workspace
    changed: ChangedCode
    stop: Stop
    seed: int = 0
    #: The folder for scripts. Without one, none is written.
    scripts: Path | None = None
    #: The only subjects to compare, if not all.
    only: Collection[str] | None = None

    subjects: list[SubjectDiff] = field(default_factory=list)
    #: The `file:line` of the changed files' lines that compared calls have run.
    reached: set[str] = field(default_factory=set)
    #: The same with the base's lines, under the names that the files have in the change.
    reached_on_base: set[str] = field(default_factory=set)
    #: A `file:line` in each function that has built their objects, or that another call has run.
    called: set[str] = field(default_factory=set)
    newly_failing: list[str] = field(default_factory=list)

    def run_suite(self, name: str, target: PytestTarget, tests: Collection[str] | None) -> SuiteRun:
        """Compare the calls of a suite's tests, or of only these. Return the change's run."""
        with closing(ForkServers(by_python_alone=True)) as servers, ExitStack() as runs:
            servers.inductor = bool(self.config and self.config.builds_binaries)
            head = runs.enter_context(
                SuiteRun(dataclasses.replace(target, servers=servers), self.stop)
            )
            head.collect()
            order = SavingOrder(self.changed.list_ranges(), self.changed.reaches_far)
            if not head.tests:
                head.run(order, tests)  # which raises what has gone wrong
                return head
            trees, on_base = self._check_out_base(name, head)
            base = runs.enter_context(SuiteRun(on_base, self.stop))
            with ThreadPoolExecutor(1) as pool:
                collecting = pool.submit(base.collect)
                head.run(order, tests)
            if calls := [c for c in head.calls if self.only is None or c.subject in self.only]:
                self._run_on_base(base, collecting, head, calls)
                base.borrow_import_path(head, trees)
                trees.check_base_was_imported(base.execution.origins, [])
                self._compare_calls(head, base, calls, trees)
            elif head.list_tests("failed"):
                self._run_on_base(base, collecting, head, calls)
        return head

    def _run_on_base(
        self, base: SuiteRun, collecting: Future[None], head: SuiteRun, calls: list[CallOnDisk]
    ) -> None:
        """Run the tests of the calls that the change may bear on, and those that have failed.

        A test may not run there, as if it imports a new name. Its calls are then borrowed.
        """
        console.say(f"on the base {self._base[:12]}: running the same tests")
        wanted = [call for call in calls if call.file and self.changed.may_bear_on(call)]
        failed = head.list_tests("failed")
        try:
            collecting.result()
            order = SavingOrder({}, keys=[call.key for call in wanted])
            base.run(order, {*failed, *(call.test for call in wanted)})
        except (SetupError, UsageError) as error:
            console.say(f"  they do not run with the base's code: {error}")
        self.newly_failing += sorted({*failed} & {*base.list_tests("passed")})

    def _compare_calls(
        self, head: SuiteRun, base: SuiteRun, calls: list[CallOnDisk], trees: Trees
    ) -> None:
        with Sides(self._make_service(base), self._make_service(head), self.space.scratch) as sides:
            sides.start(sorted({module for call in calls for module in call.modules}))
            found = Pairing(sides, trees, self.changed, self.seed).gather(calls, base.calls)
            for number, each in enumerate(found, start=1):
                console.say(f"  [{number}/{len(found)}] {each.name}")
                self._compare_subject(each, sides, _VARIATIONS // len(found))
            trees.check_base_was_imported(sides.list_origins_on_base(), [])
        names = {str(trees.to_base(file)): str(file) for file in self.changed.files}
        places = (place.rpartition(":") for place in self.reached_on_base)
        self.reached_on_base = {f"{names.get(file, file)}:{line}" for file, _, line in places}

    @property
    def _base(self) -> str:
        assert self.request.against
        return self.request.against

    def _check_out_base(self, name: str, head: SuiteRun) -> tuple[Trees, PytestTarget]:
        """Check the base out with the change's tests and matrix, and return its suite's target."""
        runner = BaseRunner(self.request, self._base, self.cell)
        runner.matrix = self.request.project.matrix
        space = dataclasses.replace(
            self.space, scratch=Path(tempfile.mkdtemp(dir=self.space.scratch))
        )
        origins, tests = head.execution.origins, self.changed.test_files
        trees, targets = runner.check_out(Targets({name: head.target}), origins, space, tests)
        return trees, targets.by_suite[name]

    def _make_service(self, run: SuiteRun) -> Service:
        device = self.request.project.matrix.file.devices[self.cell.device].type
        arguments = [
            entry_points.DIFFER,
            str(run.folder),
            device,
            to_json(self.config or self.cell.config),
        ]
        return Service(run.target, arguments, self.stop)

    def _compare_subject(self, calls: SubjectCalls, sides: Sides, share: int) -> None:
        eager = EagerComparison(sides, calls.name)
        for reason in calls.refusals:
            eager.leave_out(reason)
        for pair in calls.only_new:
            eager.leave_out(f"on the base {pair.facts[OLD].run.refused}", is_new=True)
        eager.compare(calls.pairs, min(max(share, _FEWEST), _MOST))
        diff = SubjectDiff(**dict(eager.result(self.scripts, self._base)))
        diff.script = next((each.script for each in diff.differences if each.script), None)
        if self.config:
            self.reached |= compiling.add_compiling(
                diff, sides, [*calls.pairs, *calls.only_new], self.request.project.root
            )
        self.reached |= eager.lines
        self.reached_on_base |= eager.lines_on_base
        self.called |= calls.places
        has_other_counts = diff.worse or diff.breaks[0] != diff.breaks[1]
        if not calls.only_names_a_change or has_other_counts or self.changed.is_among(eager.lines):
            self.subjects.append(diff)
