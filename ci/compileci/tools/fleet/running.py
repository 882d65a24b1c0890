"""Compare one project on the two builds, from its checkout to its result."""

from __future__ import annotations

import shutil
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from compileci.builds import source_over_wheel, staging
from compileci.builds.resolve import Resolver
from compileci.causes import identity
from compileci.common import console, files
from compileci.common.errors import CompileCIError, UnreadableError
from compileci.pipeline.request import Request
from compileci.project import sources
from compileci.project.project import Project
from compileci.protocol import coverage, masking
from compileci.protocol.groups import group_of, is_under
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
        with checkouts.open_checkout(member) as checkout:
            result.commit = checkout.commit() or ""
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
        earlier = ProjectResult.read(options.out, wanted.name)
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
        self._note_problems(before, after, is_explained=bool(worse or better))
        with tempfile.TemporaryDirectory() as scratch:
            confirmed = self._confirm(worse, better, Path(scratch))
            regressions = [(each, self._sight(each)) for each in worse if id(each) in confirmed]
            regressions.sort(key=lambda pair: KINDS.index(pair[0].kind))
            result.regressions = [sighting for _, sighting in regressions]
            result.fixed = [self._sight(each) for each in better if id(each) in confirmed]
            result.flaky = [self._sight(each) for each in worse if id(each) not in confirmed]
            maker = ScriptMaker(self.old, self.new, after, result, folder, Path(scratch))
            maker.make_all(regressions)

    def _run_both(self, folder: Path) -> tuple[CellRun, CellRun]:
        """Run all tests on both builds. With a time limit, the new compiles what the old has."""
        minutes = self.options.minutes
        before = self._run_side(self.old, folder / "old", minutes=minutes)
        compiled = {test for test, result in before.results.items() if result.graphs}
        has_a_choice = minutes is not None and bool(compiled)
        return before, self._run_side(
            self.new,
            folder / "new",
            minutes=0 if has_a_choice else minutes,
            required_tests=frozenset(compiled),
        )

    def _run_side(self, side: Side, out: Path, **changes: object) -> CellRun:
        console.say(f"  on {side.build}")
        shutil.rmtree(out / side.spec.cell.name, ignore_errors=True)
        return side.run(out, **changes)

    def _count(self, before: CellRun, after: CellRun) -> None:
        result = self.result
        both = [
            (r.status, after.results[t].status)
            for t, r in before.results.items()
            if t in after.results
        ]
        result.tests = sum({"skipped", "not_run"}.isdisjoint(pair) for pair in both)
        result.skipped_on_one = sum(pair.count("skipped") == 1 for pair in both)
        skipped_files = [path for report in after.reports for path in report.skipped_files]
        result.skipped_on_one += sum(is_under(test, skipped_files) for test in before.results)
        result.functions = len(_list_compiled(before) & _list_compiled(after))
        result.left_out = sum(counts.left_out for counts in after.reach.values())

    def _note_problems(self, before: CellRun, after: CellRun, *, is_explained: bool) -> None:
        """Note what was not compared. Tests that only one build loads are a regression or a fix."""
        for side, run, other in [(self.old, before, after), (self.new, after, before)]:
            is_the_builds = is_explained and other.complete
            errors = [problem for _, problem in comparing.list_load_errors(run)]
            problems = [] if is_the_builds and (errors or run.has_all_results) else run.problems
            if not (run.complete or run.problems):
                problems = [Problem(message="some tests have no result")]
            self.result.problems += [
                Problem(message=f"on {side.build}: {each.message}", log=each.log)
                for each in problems
            ]
        if not (self.result.functions or self.result.problems or is_explained):
            self.result.problems.append(Problem(message="no function was compiled on both builds"))

    def _confirm(self, worse: list[Loss], better: list[Loss], scratch: Path) -> set[int]:
        """Run the tests of losses again on both builds, and return the ids of those that stay.

        A test may need its neighbours, so one that does not stay is tried with its whole file.
        """
        confirmed: set[int] = set()
        selections: list[Callable[[str], str]] = [group_of, lambda test: test.partition("::")[0]]
        for number, select in enumerate(selections):
            waiting = [each for each in (*worse, *better) if id(each) not in confirmed]
            if not waiting:
                break
            console.say(f"  running {console.count(len(waiting), 'difference')} again")
            tests = {test for each in waiting for test in each.tests[:_TESTS_RUN_AGAIN]}
            changes: dict[str, object] = {"pytest_args": sorted(set(map(select, tests)))}
            compiled = [t for each in waiting if each.kind != "eager" for t in each.tests]
            if self.options.minutes is not None or not compiled:
                changes |= {"minutes": 0, "required_tests": frozenset(tests.intersection(compiled))}
            before, after = (
                side.run(scratch / f"{side.name}{number}", quiet=True, **changes)
                for side in (self.old, self.new)
            )
            for losses, good, bad in [(worse, before, after), (better, after, before)]:
                again = {each.key for each in comparing.find_losses(good, bad)}
                confirmed |= {id(each) for each in losses if each.key in again}
            if number and not (before.has_all_results and after.has_all_results):
                message = "some differences could not be run again"
                log = "\n".join(p.log or p.message for p in (*before.problems, *after.problems))
                is_open = any(id(each) not in confirmed for each in waiting)
                self.result.problems += [Problem(message=message, log=log)] * is_open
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
