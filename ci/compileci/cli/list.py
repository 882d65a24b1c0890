"""`compileci list`: list the cells of the matrix."""

from __future__ import annotations

import argparse
import json

from compileci.cli import options, output
from compileci.common.errors import Exit
from compileci.matrix import load
from compileci.protocol.config import AXES, SETTINGS_NOT_IN_NAME

_ONLY_IF_SET = {*SETTINGS_NOT_IN_NAME, *(axis.name for axis in AXES if axis.hides_its_default)}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cells", nargs="*", metavar="CELL", help="names or globs; by default all")
    options.add_json(parser)
    options.add_matrix(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    matrix = load.load(arguments.matrix)
    cells = matrix.select(arguments.cells or ["*"])
    if arguments.json:
        events = matrix.events
        rows = [
            {
                "name": cell.name,
                **{
                    key: value
                    for key, value in cell.axes.items()
                    if value or key not in _ONLY_IF_SET
                },
                "blocking": matrix.blocks(cell),
                "events": [event for event, picked in events.items() if cell in picked],
            }
            for cell in cells
        ]
        output.emit(json.dumps(rows, indent=1) + "\n")
    else:
        width = max(len(cell.name) for cell in cells)
        output.emit("".join(f"{cell.name:{width}}  {cell.description}\n" for cell in cells))
    return Exit.OK
