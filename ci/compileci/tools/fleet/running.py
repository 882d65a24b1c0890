"""Compare one project on the two builds, from its checkout to its result."""

from __future__ import annotations

import shutil
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from compileci.builds import source_over_wheel, staging
from compileci.builds.resolve import Resolver
from compileci.causes import identity
from compileci.causes.cause import compiled_causes_of
from compileci.common import console, files
from compileci.common.errors import CompileCIError, UnreadableError
from compileci.pipeline.request import Request
from compileci.project import sources
from compileci.project.project import Project
from compileci.protocol import coverage, masking
from compileci.protocol.groups import group_of
from compileci.render.excerpts import excerpt
from compileci.results.cell_run import CellRun
from compileci.results.fleets import KINDS, ProjectResult, Settings, Sighting
from compileci.results.header import Problem
from compileci.running.stop import Stop
from compileci.tools.fleet import checkouts, comparing
from compileci.tools.fleet.comparing import Loss
from compileci.tools.fleet.listing import Member
from compileci.tools.fleet.scripts import ScriptMaker
from compileci.tools.fleet.sides import Side

#: How many of a loss's tests are run again, and how many are named.
_TESTS_RUN_AGAIN, _TESTS_NAMED = 2, 5


@dataclass(frozen=True, kw_only=True)
class Options:
    """What is the same for all projects of a run."""

    settings: Settings
    #: --old and --new, with any secret that `settings` has masked.
    builds: tuple[str, str]
    out: Path
    #: The time limit of each project on each build.
    minutes: float | None
    workers: int | None
    resolver: Resolver
    stop: Stop


def run_project(member: Member, options: Options) -> ProjectResult:
    """Return a project's result, which is also written. Only a signal raises."""
    result = ProjectResult(
        name=member.name,
        settings=options.settings,
        entry=member.digest,
        repo=masking.mask(member.repo),
        minutes=options.minutes,
    )
    began = time.monotonic()
    try:
        with checkouts.open_clone(member) as checkout:
            result.commit = checkout.check_out(member.repo, member.ref)
            matrix = member.write_matrix(checkout.top, options.settings.cell)
            if not matrix.file.project:  # one source cannot load the binaries of two releases
                unbuilt = source_over_wheel.find_unbuilt(checkout.top, matrix.file.packages)
                checkout.leave_out(list(unbuilt))
            request = Request(
                project=Project.from_matrix(matrix),
                workers=options.workers,
                resolver=options.resolver,
                retry=False,
                fallback=False,
                env=dict.fromkeys(masking.list_secret_variables(), ""),
            )
            cell = options.settings.cell
            old, new = (
                Side.resolve(name, replace(request, torch=torch), cell, checkout, options.stop)
                for name, torch in zip(("old", "new"), options.builds, strict=True)
            )
            result.builds = [str(old.build), str(new.build)]
            result.key = _make_key(result, old, new)
            if finished := _read_finished(result, options):
                console.say("  its result is there already")
                finished.write(options.out)
                return finished
            _Comparison(result, old, new, options).run()
    except CompileCIError as error:
        result.problems.append(Problem(message=str(error), log=getattr(error, "log", "")))
    except Exception as error:  # whatever a stranger's repository has set off
        result.problems.append(Problem(message=repr(error), log=traceback.format_exc()))
    result.problems = [
        Problem(message=masking.mask(each.message), log=masking.mask(each.log))
        for each in result.problems
    ]
    result.seconds = time.monotonic() - began
    result.write(options.out)
    return result


def _make_key(result: ProjectResult, old: Side, new: Side) -> str:
    own_code = sources.digest(sorted(staging.PACKAGE.rglob("*.py")), staging.PACKAGE)
    builds = [side.build.model_dump(mode="json") for side in (old, new)]
    return files.digest(result.entry, result.commit, builds, own_code)


def _read_finished(wanted: ProjectResult, options: Options) -> ProjectResult | None:
    """Return an earlier result of the same comparison, unless it is broken or had less time."""
    with suppress(UnreadableError):
        earlier = ProjectResult.read(options.out, wanted.name, is_earlier=True)
        is_same = (earlier.key, earlier.settings) == (wanted.key, wanted.settings)
        had_time = wanted.minutes is not None and (earlier.minutes or 0) >= wanted.minutes
        if is_same and not earlier.problems and (had_time or not earlier.left_out):
            return earlier
    return None


@dataclass
class _Comparison:
    result: ProjectResult
    old: Side
    new: Side
    options: Options

    def run(self) -> None:
        result, folder = self.result, ProjectResult.folder(self.options.out, self.result.name)
        for stale in folder.glob("*.*"):
            stale.unlink()
        before, after = self._run_both(folder)
        worse, better = comparing.find_losses(before, after), comparing.find_losses(after, before)
        self._count(before, after)
        with tempfile.TemporaryDirectory() as scratch:
            confirmed = self._confirm(worse, better, before, Path(scratch))
            regressions = [(each, self._sight(each)) for each in worse if id(each) in confirmed]
            regressions.sort(key=lambda pair: KINDS.index(pair[0].kind))
            result.regressions = [sighting for _, sighting in regressions]
            result.fixed = [self._sight(each) for each in better if id(each) in confirmed]
            result.flaky = [self._sight(each) for each in worse if id(each) not in confirmed]
            # As in any run, no later pass excuses a wrong result.
            result.uncompared += [
                f"{each.tests[0]} was wrong on the new build only once: {each.cause}"
                for each in result.flaky
                if each.kind == "wrong"
            ]
            self._note_problems(before, after)
            maker = ScriptMaker(self.old, self.new, after, result, folder, Path(scratch))
            maker.make_all(regressions)

    def _run_both(self, out: Path, **changes: object) -> tuple[CellRun, CellRun]:
        """Run the tests on both builds. With a time limit, the new compiles what the old has."""
        changes = {"minutes": self.options.minutes} | changes
        before = self._run_side(self.old, out, changes)
        if changes["minutes"] and (compiled := _list_compiled_tests(before)):
            changes |= {"minutes": 0, "required_tests": compiled}
        return before, self._run_side(self.new, out, changes)

    def _run_side(self, side: Side, out: Path, changes: dict[str, object]) -> CellRun:
        console.say(f"  on {side.build}")
        shutil.rmtree(out / side.name / side.spec.cell.name, ignore_errors=True)
        return side.run(out / side.name, **changes)

    def _count(self, before: CellRun, after: CellRun) -> None:
        result = self.result
        both = before.results.keys() & after.results.keys()
        statuses = ({before.results[test].status, after.results[test].status} for test in both)
        result.tests = sum(each.isdisjoint(("skipped", "not_run")) for each in statuses)
        result.functions = len(_list_compiled(before) & _list_compiled(after))
        result.left_out = sum(counts.left_out for counts in after.reach.values())
        result.uncompared = list(dict.fromkeys(comparing.list_uncompared(before, after)))

    def _note_problems(self, before: CellRun, after: CellRun) -> None:
        """Note what was not compared, unless that is because of a regression."""
        is_explained = bool(self.result.regressions) and before.complete
        is_explained &= after.has_all_results or any(comparing.list_load_errors(after))
        for side, run in [] if is_explained else [(self.old, before), (self.new, after)]:
            problems = run.problems
            if not (run.complete or run.problems):
                problems = [Problem(message="some tests have no result")]
            self.result.problems += [
                Problem(message=f"on {side.build}: {each.message}", log=each.log)
                for each in problems
            ]
        if not (self.result.functions or self.result.problems or is_explained):
            self.result.problems.append(Problem(message="no function was compiled on both builds"))

    def _confirm(
        self, worse: list[Loss], better: list[Loss], first: CellRun, scratch: Path
    ) -> set[int]:
        """Run the tests of losses again on both builds, and return the ids of those that stay.

        A test may need the ones before it. So if a regression does not stay, all runs again.
        """
        if not (losses := [*worse, *better]):
            return set()
        tests = {test for each in losses for test in each.tests[:_TESTS_RUN_AGAIN]}
        compiled = tests.intersection(
            t for each in losses if each.kind != "eager" for t in each.tests
        )
        confirmed: set[int] = set()
        for selection, required in [(tests, compiled), (set(), _list_compiled_tests(first))]:
            console.say(f"  running {'its differences' if selection else 'all of it'} again")
            before, after = self._run_both(
                scratch / str(len(selection)),
                pytest_args=sorted(set(map(group_of, selection))),
                minutes=None if self.options.minutes is None and required else 0,
                required_tests=frozenset(required),
                quiet=True,
            )
            for found, good, bad in [(worse, before, after), (better, after, before)]:
                again = comparing.find_losses(good, bad)
                confirmed |= {id(each) for each in found if any(map(each.is_shown_by, again))}
            if confirmed.issuperset(map(id, worse)):
                return confirmed
        if not (before.has_all_results and after.has_all_results):
            log = "\n".join(
                each.log or each.message for each in (*before.problems, *after.problems)
            )
            self.result.problems.append(Problem(message="it could not be run again", log=log))
        return confirmed

    def _sight(self, loss: Loss) -> Sighting:
        cause = loss.cause
        shared = identity.error_fingerprint(cause) if loss.kind != "recompile" else ""
        return Sighting(
            project=self.result.name,
            kind=loss.kind,
            cause=cause.text,
            function=cause.subject,
            place=cause.place,
            tests=loss.tests[:_TESTS_NAMED],
            test_count=len(loss.tests),
            detail=excerpt(cause.excerpt)[:2000],
            fingerprint=files.digest(loss.kind == "eager", shared or (self.result.name, loss.key)),
        )


def _list_compiled(run: CellRun) -> set[str]:
    names = {name for name, counts in run.reach.items() if coverage.count_compilable(counts)}
    checks = (result.graphs.homes for result in run.results.values() if result.graphs)
    return names | {name for homes in checks for name, _, _ in homes}


def _list_compiled_tests(run: CellRun) -> frozenset[str]:
    """Return the tests that no time limit has left out, of those with calls to compile."""
    results = run.results.items()
    return frozenset(test for test, each in results if each.graphs or compiled_causes_of(each))
