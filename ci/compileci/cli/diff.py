"""`compileci diff`: show what a change has done to eager results and to compiling."""

from __future__ import annotations

import argparse
import dataclasses
import tempfile
from pathlib import Path

from compileci.cli import any_matrix, on_saved_calls, options, output
from compileci.common.errors import Exit, UsageError
from compileci.pipeline import planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.project.project import Project
from compileci.protocol.config import CompileConfig
from compileci.render import diff as diff_text
from compileci.tools.diff.diffing import make_diff

#: It traces and functionalises as inductor does, and takes seconds where inductor takes minutes.
_QUICK_BACKEND = "eager"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--against",
        metavar="REF",
        help="the old code; default: where this branch has left the default branch",
    )
    add(
        "--cell",
        metavar="CELL",
        help=f"where to run; default: the first cell of pull requests, with {_QUICK_BACKEND}",
    )
    on_saved_calls.configure(parser)
    add("--seed", type=options.seed, default=0, metavar="N", help="for the variations; default: 0")
    options.add_workers(parser)
    add("--out", type=Path, metavar="DIR", help="for scripts; default: a temporary folder")


def execute(arguments: argparse.Namespace) -> Exit:
    matrix = any_matrix.load_or_guess(arguments)
    cell = options.one_cell(matrix, arguments.cell)
    project = Project.from_matrix(matrix, arguments.suite)
    against = arguments.against
    base = project.find_base() if against is None else project.resolve_base(against)
    if arguments.out and arguments.out.is_file():
        raise UsageError(f"--out: {arguments.out} is a file, and not a folder")
    request = Request(
        project=project,
        against=base,
        timeout=arguments.timeout,
        workers=arguments.workers,
        pytest_args=arguments.pytest_args,
        resolver=arguments.invocation.resolver,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        **options.build_fields(arguments),
    )
    [spec] = planning.make_shard_specs(request, [cell])
    config = _choose_config(spec, is_named=bool(arguments.cell))
    scripts = (arguments.out or Path(tempfile.mkdtemp(prefix="compileci-diff-"))).absolute()
    try:
        diff = make_diff(request, spec, config, arguments.seed, scripts, arguments.invocation.stop)
    finally:
        if not (arguments.out or any(scripts.iterdir())):
            scripts.rmdir()
    if arguments.json:
        output.emit(diff.model_dump_json(indent=1) + "\n")
    else:
        output.emit_lines(diff_text.terminal_lines(diff))
    if diff.has_got_worse:
        return Exit.BLOCKED
    return Exit.INCOMPLETE if diff.problems else Exit.OK


def _choose_config(spec: ShardSpec, *, is_named: bool) -> CompileConfig:
    """Return the cell's config without `fullgraph`, and with a quick backend unless named."""
    config = dataclasses.replace(spec.cell.config, fullgraph=False)
    if is_named or not (config.traits.uses_dynamo and config.builds_binaries):
        return config
    return dataclasses.replace(config, backend=_QUICK_BACKEND, mode="", backend_options="")
