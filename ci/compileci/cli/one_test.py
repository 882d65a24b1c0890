"""Define the arguments of the commands that ask about one test, and turn them into a request."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import any_matrix, options
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.project.project import Project


def configure(parser: argparse.ArgumentParser, *, on_one_build: bool = True) -> None:
    """Add TEST, and the options that say where and how it runs."""
    add = parser.add_argument
    add("test", metavar="TEST", help="a pytest id, or else a name to select with -k")
    add("--cell", metavar="CELL", help="default: the first that pull requests run")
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


def request_and_spec_for(arguments: argparse.Namespace) -> tuple[Request, ShardSpec]:
    """Return the request that selects TEST, and its cell's shard with the build resolved."""
    request, cell = request_for(arguments)
    return request, planning.make_shard_specs(request, [cell])[0]
