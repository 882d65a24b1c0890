"""`compileci bisect`: find the build of torch that broke a test, or fixed it."""

from __future__ import annotations

import argparse
import json

from compileci.builds.environments import THIS_PYTHON
from compileci.cli import one_test, options, output
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.matrix.load import Matrix
from compileci.matrix.schema import TorchSpec
from compileci.pipeline import planning
from compileci.tools.culprit import candidates, formatting
from compileci.tools.culprit.bisect import Bisector


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "If --good is newer than --bad, it looks for the fix. "
        "After an interruption, the same command goes on where it stopped."
    )
    one_test.configure(parser, on_one_build=False)
    add = parser.add_argument
    add("--good", required=True, metavar="VERSION", help="a version, a nightly's date or a label")
    add("--bad", required=True, metavar="VERSION", help="one on which the test fails")
    add(
        "--repeat",
        type=options.small_count,
        default=1,
        metavar="N",
        help="the fewest passes that make a build good; a test seen to flake gets more anyway",
    )
    add("--restart", action="store_true", help="forget an interrupted search")
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    request, cell = one_test.request_for(arguments)
    matrix = request.project.matrix
    good, bad = (
        _parse_endpoint(matrix, "--good", arguments.good),
        _parse_endpoint(matrix, "--bad", arguments.bad),
    )
    python, variant = matrix.file.python or THIS_PYTHON, matrix.file.devices[cell.device].variant
    versions = candidates.list_candidates(good, bad, python, variant)
    console.say(f"{console.count(len(versions), 'build')} from {versions[0]} to {versions[-1]}")
    found = Bisector(request, cell, versions, arguments.invocation.stop, arguments.repeat).run(
        resume=not arguments.restart
    )
    if arguments.json:
        fix = {"last_bad": found.first_bad, "first_good": found.last_good}
        document = found.model_dump() | (fix if found.looked_for == "fix" else {})
        output.emit(json.dumps(document, indent=1) + "\n")
    else:
        output.emit_lines(formatting.format_bisection(found))
    return Exit.OK


def _parse_endpoint(matrix: Matrix, option: str, text: str) -> TorchSpec:
    """Return the build that --good or --bad names."""
    spec = planning.parse_torch_spec(matrix, text, option)
    if isinstance(spec, str):
        raise UsageError(f"{option}: a wheel has no place in a row of builds; give a version")
    return spec
