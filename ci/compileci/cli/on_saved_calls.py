"""What `speed` and `hunt` share: their options, and the request that those come to."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import options
from compileci.matrix import load
from compileci.matrix.cells import Cell
from compileci.pipeline.request import Request
from compileci.project.project import Project


def configure(parser: argparse.ArgumentParser) -> None:
    """The options that say which tests run, and where."""
    parser.epilog = "Arguments after -- go to pytest, and choose the tests whose calls are used."
    add = parser.add_argument
    options.add_matrix(parser)
    options.add_build(parser)
    options.add_python(parser)
    add("--suite", type=Path, metavar="PATH", help="a pytest folder or file to use instead")
    add("--timeout", type=options.positive, metavar="SECONDS", help="for one test or one compile")
    add("--json", action="store_true", help="print JSON")


def request_for(arguments: argparse.Namespace) -> tuple[Request, list[Cell]]:
    """With the cells that `arguments.cells` names."""
    matrix = load.load(arguments.matrix)
    cells = matrix.select(arguments.cells)
    project = Project.of(matrix, arguments.suite)
    base = getattr(arguments, "against", None)
    request = Request(
        project=project,
        timeout=arguments.timeout,
        pytest_args=arguments.pytest_args,
        against=project.base(base) if base else None,
        resolver=arguments.invocation.resolver,
        **options.build_choice(arguments),
    )
    return request, cells
