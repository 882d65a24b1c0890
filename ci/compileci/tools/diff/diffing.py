"""Make the whole of a `Diff`: its subjects, and the changed code that none of them has run."""

from __future__ import annotations

import dataclasses
import os
from contextlib import ExitStack
from pathlib import Path

from compileci.common import console
from compileci.pipeline import installing, verify_build
from compileci.pipeline.diffing.differ import Differ
from compileci.pipeline.diffing.saving import SuiteRun
from compileci.pipeline.request import Request, ShardSpec
from compileci.project.changed_functions import ChangedCode, ChangedFunction, find_changed_code
from compileci.protocol.config import CompileConfig
from compileci.results.diffs import Diff, SubjectDiff, gravest_by_function
from compileci.running.stop import Stop

NOT_REACHED = "no test's call of a subject runs it"


def make_diff(
    request: Request, spec: ShardSpec, config: CompileConfig, seed: int, scripts: Path, stop: Stop
) -> Diff:
    """Hold the working tree against `request.against`. Raise SetupError if the tests cannot run."""
    assert request.against
    root, cell = request.project.root, spec.cell
    changed = find_changed_code(request.project, request.against)
    diff = Diff(base=request.against, cell=cell.name, config=config.description, seed=seed)
    diff.changed_files = [os.path.relpath(file, root) for file in changed.library_files]
    diff.interface = [
        f"{os.path.relpath(file, root)}: {each}"
        for file, changes in changed.interface.items()
        for each in changes
    ]
    if not (changed.files or changed.reaches_far):
        return diff
    places: dict[str, str] = {}
    with stop.catching_signals(at_once=True), ExitStack() as resources:
        space = installing.install(request, spec, resources)
        targets = installing.make_targets(request, cell, space, space.scratch / "log")
        differ = Differ(request, cell, config, space, changed, stop, seed, scripts)
        tests = 0
        for name, target in targets.by_suite.items():
            console.say("on the change: running the tests for their calls")
            workers = request.workers or (0 if request.pytest_args else target.workers)
            run = differ.run_suite(name, dataclasses.replace(target, workers=workers), None)
            if run.collected and (facts := run.collected.facts):
                build = verify_build.describe_loaded(space.active_environment, facts)
                verify_build.check(space.active_environment, build, facts)
                diff.torch = build.torch
            tests += len(run.list_tests("passed"))
            places |= run.execution.places
            diff.problems += _list_problems(run)
    diff.problems += [] if tests or diff.problems else ["no test has passed"]
    diff.newly_failing = differ.newly_failing
    _add_functions(diff, differ, changed, places, root)
    return diff


def _list_problems(run: SuiteRun) -> list[str]:
    def error_in(traceback: str) -> str:
        lines = traceback.strip().splitlines()
        marked = [line[1:].strip() for line in lines if line.startswith("E ")] or lines[-1:]
        return ": ".join([*(line for line in marked if line.startswith("File ")), marked[-1]])

    return [
        f"{each['nodeid']} could not be collected: {error_in(each['longrepr'])}"
        for each in run.execution.entries.broken_collectors
    ]


def _add_functions(
    diff: Diff, differ: Differ, changed: ChangedCode, places: dict[str, str], root: Path
) -> None:
    """List the subjects, the gravest first, and then the changed functions that no call has run."""
    functions = gravest_by_function(differ.subjects)
    for each in functions.values():
        each.place = os.path.relpath(places[each.function], root) if each.function in places else ""
    told = set()
    for function in changed.functions:
        if function.is_among(differ.reached):
            lines = _list_lines_not_run(function, differ.reached, root)
            diff.lines_not_run += lines
            told |= {(function.file, function.name)} if lines else set()
        elif function.file in changed.library_files and not function.is_among(differ.called):
            name = _name_of(function, places, root)
            place = f"{os.path.relpath(function.file, root)}:{function.definition}"
            unreached = SubjectDiff(function=name, place=place, not_compared={NOT_REACHED: 0})
            functions.setdefault(name, unreached)
    for function in changed.old_functions:
        if function.is_among(differ.reached_on_base) and (function.file, function.name) not in told:
            lines = _list_lines_not_run(function, differ.reached_on_base, root)
            diff.lines_not_run += [f"{line} of the base, which is gone" for line in lines]
    diff.functions = sorted(
        functions.values(),
        key=lambda f: (f.eager != "differs", not f.worse, f.eager == "same", f.function),
    )


def _list_lines_not_run(function: ChangedFunction, reached: set[str], root: Path) -> list[str]:
    return [
        f"{os.path.relpath(function.file, root)}:{lines.start}"
        for lines in function.own_statements
        if not function.is_among(reached, lines)
    ]


def _name_of(function: ChangedFunction, places: dict[str, str], root: Path) -> str:
    """Return a function's name as a subject, or else its dotted name in its module."""
    own = [name for name, place in places.items() if function.is_among([place])]
    if len(own) == 1:
        return own[0]
    module = function.file.with_suffix("")
    top = next(
        each for each in module.parents if each == root or not (each / "__init__.py").exists()
    )
    parts = [part for part in module.relative_to(top).parts if part != "__init__"]
    return ".".join(filter(None, [*parts, function.name]))
