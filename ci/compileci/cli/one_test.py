"""Define the arguments of the commands that ask about one test, and turn them into a request."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from compileci.cli import any_matrix, options
from compileci.common import console
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import callers, planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.single_test import NoTestError
from compileci.project.project import Project

_T = TypeVar("_T")


def configure(parser: argparse.ArgumentParser, *, on_one_build: bool = True) -> None:
    """Add TEST, and the options that say where and how it runs."""
    add = parser.add_argument
    functions = ", or else a function's name" if on_one_build else ""
    add("test", metavar="TEST", help=f"a pytest id, or a name to select with -k{functions}")
    add("--cell", metavar="CELL", help="where to run; default: the first cell of pull requests")
    options.add_matrix(parser)
    options.add_package(parser)
    add("--suite", type=Path, metavar="PATH", help="the pytest folder or file that has the test")
    add(
        "--timeout",
        type=options.positive_number,
        metavar="SECONDS",
        help="the limit for one run of it",
    )
    if on_one_build:
        options.add_build(parser)
        options.add_python(parser)


def add_against(parser: argparse.ArgumentParser) -> None:
    """Add --against, for the commands that say whose a fault is."""
    text = "first see whether this commit has the fault too"
    parser.add_argument("--against", metavar="REF", help=text)


def request_for(arguments: argparse.Namespace) -> tuple[Request, Cell]:
    """Return the request that selects TEST, and the one cell to run it in.

    A test outside the matrix's suites is run as a suite of its own.
    """
    matrix = any_matrix.load_or_guess(arguments)
    cell = options.one_cell(matrix, arguments.cell)
    project = Project.from_matrix(matrix, arguments.suite)
    name, separator, rest = arguments.test.partition("::")
    folders = [
        Path(),
        project.root,
        *(s.path if s.path.is_dir() else s.path.parent for s in project.suites),
    ]
    file = next((f / name for f in folders if name.endswith(".py") and (f / name).is_file()), None)
    if file:
        if not any(suite.contains(file) for suite in project.suites):
            project = Project.from_matrix(matrix, file)
        selection = [f"{file.resolve()}{separator}{rest}"]
    elif separator or name.endswith(".py"):
        raise UsageError(f"there is no test file {name}")
    else:
        selection = ["-k", name]
    request = Request(
        project=project,
        timeout=arguments.timeout,
        pytest_args=selection,
        against=project.resolve_base(base)
        if (base := getattr(arguments, "against", None))
        else None,
        **(options.build_fields(arguments) if "torch" in arguments else {}),
    )
    return request, cell


def ask(arguments: argparse.Namespace, question: Callable[[Request, ShardSpec], _T]) -> _T:
    """Put a question to TEST or, if no test has that name, to a test that calls such a function."""
    request, cell = request_for(arguments)
    spec, name = planning.make_shard_specs(request, [cell])[0], arguments.test
    if request.pytest_args != ["-k", name] or not all(map(str.isidentifier, name.split("."))):
        return question(request, spec)
    if "." not in name:
        with suppress(NoTestError):
            return question(request, spec)
    function, test = callers.choose_test(name, request, spec, arguments.invocation.stop)
    console.say(f"{function} is called by {test}")
    request = callers.compiling_only(function, request)
    selection = [str(request.project.root / test)]
    return question(dataclasses.replace(request, pytest_args=selection), spec)
