"""Give a project's regressions drafts, and scripts that fail only on the new build."""

from __future__ import annotations

import dataclasses
import re
import shlex
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from compileci.causes import identity
from compileci.causes.cause import Cause
from compileci.common import console, files
from compileci.common.errors import CompileCIError
from compileci.pipeline.callers import compiling_only
from compileci.pipeline.request import Request
from compileci.pipeline.single_test import run_single_test
from compileci.project.project import LocatedSuite
from compileci.protocol.groups import group_of
from compileci.protocol.requests import Question, Reproducer
from compileci.results.cell_run import CellRun
from compileci.results.fleets import ProjectResult, Sighting
from compileci.tools.fleet.comparing import Loss
from compileci.tools.fleet.sides import Side
from compileci.upstream import examining
from compileci.upstream.bench import Bench, Script
from compileci.upstream.drafting import Draft
from compileci.upstream.examining import Examination

#: The time for leaving calls and arguments out of a script, before its graph is reduced.
_REDUCING_SECONDS = 10
_COUNTED = re.compile(r"AssertionError: (\d+) graphs, (\d+) breaks")
_NO_LIMITS = "MOST_GRAPHS, MOST_BREAKS = 0, 0"
_OF_AN_EAGER_FAILURE = """\
import os
import sys

import pytest

os.chdir(sys.argv[1] if sys.argv[1:] else {root!r})  # the project's checkout
os.environ.update({variables!r})
sys.path.insert(0, os.getcwd())
sys.exit(pytest.main({arguments!r}))
"""
#: The errors for a name that torch has dropped, each with the line that shows it.
_OF_A_LOST_NAME = {
    r"AttributeError: module '(torch(?:\.\w+)*)' has no attribute '(\w+)'": "import {0}\n\n{0}.{1}",
    r"ImportError: cannot import name '(\w+)' from '(torch(?:\.\w+)*)'": "from {1} import {0}",
    r"ModuleNotFoundError: No module named '(torch(?:\.\w+)+)'": "import {0}",
}
_EXPECTED = {
    "eager": "It runs, as it does with the earlier build.",
    "break": "No more graph breaks than with the earlier build.",
    "recompile": "No more graphs than with the earlier build.",
}


def _write_lost_name(cause: Cause, bench: Bench) -> Iterator[Script]:
    """Yield a script with torch alone, if the cause is a name that it no longer has."""
    for pattern, lines in _OF_A_LOST_NAME.items():
        if found := re.match(pattern, cause.text):
            files.replace(path := bench.new_path(), f"{lines.format(*found.groups())}\n".encode())
            yield from filter(None, [bench.confirm(path, cause)])


@dataclass
class _Case:
    """A regression on its way to a script."""

    loss: Loss
    sighting: Sighting
    folders: list[Path] = field(default_factory=list)
    #: The scripts that fail on the new build, the best first.
    scripts: list[Script] = field(default_factory=list)
    examination: Examination | None = None


@dataclass
class ScriptMaker:
    """Makes the scripts and drafts of one project, and notes them in its sightings."""

    old: Side
    new: Side
    #: The new build's run, and the project's result and its folder.
    run: CellRun
    result: ProjectResult
    folder: Path
    scratch: Path

    def make_all(self, regressions: list[tuple[Loss, Sighting]]) -> None:
        """Make one for each fingerprint. That of a wrong result is known only afterwards."""
        firsts = {sighting.fingerprint: (loss, sighting) for loss, sighting in regressions[::-1]}
        cases = [_Case(*each) for each in reversed(firsts.values())]
        if not cases:
            return
        console.say(f"  writing {console.count(len(cases), 'script')}")
        self.new.checkout.clean()
        answers = [self._ask_for_script(case) for case in cases]
        with self.new.open_bench() as bench:
            environment = bench.collect_env()
            for case, answer in zip(cases, answers, strict=True):
                self._try_on_the_new_build(case, answer, bench)
        with self.old.open_bench() as bench:
            for case in cases:
                script = next(self._keep_passing(case, bench), None)
                self._publish(case, script, environment)

    def _ask_for_script(self, case: _Case) -> Reproducer:
        """Run one test group with only the regression's subject compiled, for a script of it."""
        loss, test = case.loss, case.loss.tests[0]
        if loss.kind == "eager":
            return Reproducer(script=self._write_plain_pytest(test))
        usual = self._suite_of(test).settings.timeout
        error = loss.cause.error
        call = error.mismatch.calls[0] if error and error.mismatch else error
        question = Question(
            arguments=list(call.arguments) if call else [],
            reproduce=_REDUCING_SECONDS,
            script_seconds=2 * usual,
            counts_graphs=loss.kind in ("break", "recompile"),
            folder=str(self.scratch),
        )
        request = self._narrow(loss)
        try:
            found = run_single_test(
                request, self.new.spec, self.new.stop, question=question, timeout=4 * usual
            )
        except CompileCIError as error:
            return Reproducer(refused=str(error))
        answers = [found.answers[each].reproducer for each in loss.tests if each in found.answers]
        none = Reproducer(refused="its call cannot be saved, or fails only in its test")
        return next(filter(None, answers), none)

    def _narrow(self, loss: Loss) -> Request:
        request, suite = self.new.request, self._suite_of(loss.tests[0])
        project = dataclasses.replace(request.project, suites=[suite])
        request = dataclasses.replace(request, project=project)
        if loss.cause.subject in self.run.definitions:
            request = compiling_only(loss.cause.subject, request)
        group = group_of(loss.tests[0], self.run.groups)
        tests = (t for t in self.run.results if group_of(t, self.run.groups) == group)
        selection = list(dict.fromkeys(map(group_of, tests)))
        return dataclasses.replace(request, pytest_args=selection)

    def _suite_of(self, test: str) -> LocatedSuite:
        project = self.new.request.project
        file = project.root / test.partition("::")[0]
        return next((each for each in project.suites if each.contains(file)), project.suites[0])

    def _write_plain_pytest(self, test: str) -> str:
        settings, root = self._suite_of(test).settings, self.new.request.project.root
        device = self.new.request.project.matrix.file.devices[self.new.spec.cell.device].type
        return _OF_AN_EAGER_FAILURE.format(
            root=str(root),
            variables={
                name: text.replace("{device}", device) for name, text in settings.env.items()
            },
            arguments=[test, *(each.replace("{device}", device) for each in settings.args)],
        )

    def _try_on_the_new_build(self, case: _Case, answer: Reproducer, bench: Bench) -> None:
        case.sighting.remark = answer.refused or "no script fails as the test does"
        if not answer.script:
            return
        (bench, path), cause = bench.take(answer), case.loss.cause
        case.folders = list(bench.folders)
        if case.loss.kind in _EXPECTED:
            ended = bench.run_traced(path)
            error = ended.error if _COUNTED.search(ended.error) else case.sighting.detail
            scripts = [*_write_lost_name(cause, bench), Script(path, error)] if ended.status else []
        elif script := bench.confirm(path, cause):
            found = case.examination = examining.examine(bench, script, cause)
            scripts = [*filter(None, [found.torch_alone, script])]
        else:
            scripts = []
        # The bench's own folder goes with the new build's environment.
        case.scripts = [each.copy_to(self.scratch / f"{uuid.uuid4().hex}.py") for each in scripts]

    def _keep_passing(self, case: _Case, bench: Bench) -> Iterator[Script]:
        """Yield the scripts that pass on the old build. One that counts is given its numbers."""
        for script in case.scripts:
            ended = dataclasses.replace(bench, folders=case.folders).run(script.path)
            old, new = _COUNTED.search(ended.error), _COUNTED.search(script.error)
            if new and old and any(map(int.__gt__, map(int, new.groups()), map(int, old.groups()))):
                limits = _NO_LIMITS.replace("0, 0", ", ".join(old.groups()))
                files.replace(script.path, script.text.replace(_NO_LIMITS, limits).encode())
                yield script
            elif ended.status == 0:
                yield script
            else:
                case.sighting.remark = "no script tells the two builds apart"

    def _publish(self, case: _Case, script: Script | None, environment: str) -> None:
        sighting, cause, found = case.sighting, case.loss.cause, case.examination
        words = re.sub(r"[^A-Za-z0-9]+", "_", sighting.function).strip("_")[-60:] or sighting.kind
        path = self.folder / f"{words}_{files.digest(case.loss.key)[:6]}.py"
        if found and not (script and script.is_of_a_graph):
            found = dataclasses.replace(found, torch_alone=None)
        if script:
            script = script.copy_to(path)
            sighting.script, sighting.remark = path.name, ""
            sighting.needs_only_torch = script.needs_only_torch
        if found and not identity.error_fingerprint(cause):
            sighting.fingerprint = found.fingerprint(cause) or sighting.fingerprint
        matrix = str(self.new.request.project.matrix.path)
        rerun = ["compileci", "run", self.new.spec.cell.name, "--matrix", matrix]
        rerun += ["--torch", self._new_version]
        origin = f"{self.result.repo} at commit {self.result.commit}, in {case.loss.tests[0]}"
        draft = Draft(
            cause=cause,
            config=self.new.spec.cell.config.name if case.loss.kind != "eager" else "eager",
            examination=found,
            script=script,
            command=shlex.join([*rerun, "--", group_of(case.loss.tests[0])]),
            expected=_EXPECTED.get(case.loss.kind, ""),
            sections={
                "When it broke": f"right: {self.old.build}\nwrong: {self.new.build}",
                "Where it was found": origin,
            },
            versions=f"{'' if found else environment}\n\n{self.new.build}".strip(),
        )
        files.replace(path.with_suffix(".md"), draft.write().encode())
        sighting.draft = path.with_suffix(".md").name

    @property
    def _new_version(self) -> str:
        return self.new.build.packages["torch"].partition("+")[0]
