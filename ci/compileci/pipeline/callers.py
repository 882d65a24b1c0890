"""Find the test that shows most of a function, for a command that was given the function's name."""

from __future__ import annotations

import dataclasses
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from compileci.causes.cause import every_cause_of
from compileci.common import console
from compileci.common.errors import CompileCIError, SetupError, UsageError, suggest_spelling
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.run import run_shards
from compileci.protocol.groups import group_of
from compileci.results import folding, subjects
from compileci.results.cell_run import CellRun
from compileci.results.outcomes import Result
from compileci.running.stop import Stop


def choose_test(name: str, request: Request, spec: ShardSpec, stop: Stop) -> tuple[str, str]:
    """Return a function's full name, and a test group that calls it.

    The last run's reports are asked first. Without them all tests run in eager, and then those
    that call the function run with only that compiled.
    """
    last = _read_last_run(request, spec)
    if last and not last.is_narrowed and (function := _find_function(name, last)):
        return function, _pick(function, last)
    console.say(f"no test is named {name}, so looking for the tests that call it")
    survey = _run(request, spec, stop, minutes=0, pytest_args=[])
    if not (function := _find_function(name, survey)):
        called = sorted({each for r in survey.results.values() for each in _list_subjects(r)})
        problem = "".join(f" {each.message}." for each in survey.problems[:1])
        short = (each.rpartition(".")[2] for each in called)
        hint = suggest_spelling(name, [*dict.fromkeys([*called, *short])])
        raise SetupError(
            f"no test is named {name}, or calls a function of that name.{problem} {hint}"
        )
    tests = (test for test, each in survey.results.items() if function in _list_subjects(each))
    selection = list(dict.fromkeys(map(group_of, tests)))
    if len(selection) > 1:
        survey = _run(compiling_only(function, request), spec, stop, pytest_args=selection)
    return function, _pick(function, survey)


def compiling_only(function: str, request: Request) -> Request:
    """Return a request in which the suites' `compile` patterns match only this function."""
    only = {"compile": [function]}
    suites = [
        dataclasses.replace(each, settings=each.settings.model_copy(update=only))
        if each.settings.compile and "." in function
        else each
        for each in request.project.suites
    ]
    return dataclasses.replace(request, project=dataclasses.replace(request.project, suites=suites))


def _read_last_run(request: Request, spec: ShardSpec) -> CellRun | None:
    """Return the cell's run in the usual folder, if it is of the code that is here now."""
    paths = sorted((request.out / spec.cell.name).glob("shard-*-of-*.json"))
    with suppress(CompileCIError, KeyError):
        run = folding.read_files(request.out, paths).cells[spec.cell.name]
        code = request.project.commit(), request.project.digest_changes()
        return run if run.header and (run.header.commit, run.header.changes) == code else None
    return None


def _run(request: Request, spec: ShardSpec, stop: Stop, **changes: Any) -> CellRun:
    with tempfile.TemporaryDirectory() as folder:
        changes |= {"out": Path(folder), "against": None, "retry": False, "quiet": True}
        run = run_shards(dataclasses.replace(request, **changes), [spec], stop)
    stop.raise_if_stopped()
    return run.cells[spec.cell.name]


def _list_subjects(result: Result) -> set[str]:
    checked = (name for name, _ in (result.graphs.subjects if result.graphs else ()))
    return {*(result.reach or ()), *checked}


def _find_function(name: str, run: CellRun) -> str | None:
    """Return the one called subject whose name ends so. Several are a UsageError."""
    called = {each for result in run.results.values() for each in _list_subjects(result)}
    found = [name] if name in called else sorted(s for s in called if s.endswith(f".{name}"))
    if len(found) > 1:
        raise UsageError(f"{name} may mean {' or '.join(found[:5])}; give its full name")
    return next(iter(found), None)


def _pick(function: str, run: CellRun) -> str:
    """Return the group of the test that fails in the function, or else has most of its breaks."""

    def rank(test: str) -> tuple[bool, int, bool, bool, float]:
        result = run.results[test]
        fails = any(cause.subject == function for cause in every_cause_of(result))
        breaks = sum(each.subject == function for each in subjects.breaks_of(result))
        recompiles = any(
            r.subject == function and r.recompiles for r in subjects.repeats_of(result)
        )
        is_compiled = bool(result.graphs and function in dict(result.graphs.subjects))
        return fails, breaks, recompiles, is_compiled, -result.seconds

    callers = [test for test, each in run.results.items() if function in _list_subjects(each)]
    if not callers:
        raise UsageError(f"the tests that call {function} have not run")
    return group_of(max(callers, key=rank))
