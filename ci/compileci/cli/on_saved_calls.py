"""Define the options that `speed` and `hunt` share, and turn them into a request."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import any_matrix, options
from compileci.matrix.cells import Cell
from compileci.pipeline.request import Request
from compileci.project.project import Project


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options that say which tests run, and where."""
    parser.epilog = "Arguments after -- go to pytest, and choose the tests whose calls are used."
    add = parser.add_argument
    options.add_matrix(parser)
    options.add_package(parser)
    options.add_build(parser)
    options.add_python(parser)
    add("--suite", type=Path, metavar="PATH", help="a pytest folder or file to use instead")
    add(
        "--timeout",
        type=options.positive_number,
        metavar="SECONDS",
        help="for one test or one compile",
    )
    options.add_json(parser)


def request_for(arguments: argparse.Namespace) -> tuple[Request, list[Cell]]:
    """Return the request that the options describe, and the cells that they name."""
    matrix = any_matrix.load_or_guess(arguments)
    cells = matrix.select(arguments.cells)
    project = Project.from_matrix(matrix, arguments.suite)
    base = getattr(arguments, "against", None)
    request = Request(
        project=project,
        timeout=arguments.timeout,
        pytest_args=arguments.pytest_args,
        against=project.resolve_base(base) if base else None,
        resolver=arguments.invocation.resolver,
        **options.build_fields(arguments),
    )
    return request, cells
