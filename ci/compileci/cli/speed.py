"""`compileci speed`: time the tests' calls, eager against compiled."""

from __future__ import annotations

import argparse
import json

from compileci.cli import on_saved_calls, output
from compileci.common.errors import Exit, UsageError
from compileci.pipeline import planning
from compileci.tools.speed import measuring, showing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cells", nargs=1, metavar="CELL")
    on_saved_calls.configure(parser)
    parser.add_argument("--against", metavar="REF", help="also time this commit, for what changed")


def execute(arguments: argparse.Namespace) -> Exit:
    request, cells = on_saved_calls.request_for(arguments)
    if len(cells) > 1:
        raise UsageError(f"'{arguments.cells[0]}' matches {len(cells)} cells; name one")
    [spec] = planning.make_shard_specs(request, cells)
    found = measuring.measure(request, spec, arguments.invocation.stop)
    data = showing.as_data(found)
    if arguments.json:
        output.emit(json.dumps(data, indent=1) + "\n")
    else:
        output.emit_lines(showing.format_lines(found))
    return Exit.OK if data["functions"] else Exit.INCOMPLETE
