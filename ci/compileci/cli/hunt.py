"""`compileci hunt`: vary the tests' calls, to find faults that they do not reach."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path

from compileci.cli import on_saved_calls, options, output
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.pipeline import planning
from compileci.render import hunt as hunt_text
from compileci.results.hunts import Hunt
from compileci.tools.hunt.hunting import hunt


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cells", nargs="+", metavar="CELL", help="names or globs")
    on_saved_calls.configure(parser)
    add(
        "--minutes",
        type=options.positive_number,
        default=10,
        metavar="M",
        help="for all cells; default: 10",
    )
    add("--seed", type=options.seed, metavar="N", help="repeat a hunt; default: a new one")
    options.add_workers(parser)
    add(
        "--out",
        type=Path,
        default=Path("compileci-hunt"),
        metavar="DIR",
        help="for the findings; default: compileci-hunt",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    request, cells = on_saved_calls.request_for(arguments)
    request = dataclasses.replace(request, out=arguments.out, workers=arguments.workers)
    if arguments.out.is_file():
        raise UsageError(f"--out: {arguments.out} is a file, and not a folder")
    found = Hunt.next_in_folder(arguments.out, arguments.seed)
    console.say(f"hunting for {console.duration(60 * arguments.minutes)} with seed {found.seed}")
    specs = planning.make_shard_specs(request, cells)
    hunt(request, specs, found, 60 * arguments.minutes, arguments.invocation.stop)
    if arguments.json:
        output.emit(found.model_dump_json(indent=1, exclude={"before"}) + "\n")
    else:
        output.emit_lines(hunt_text.terminal_lines(found, str(arguments.out)))
    if found.findings:
        return Exit.BLOCKED
    return Exit.INCOMPLETE if found.problems or found.suspects else Exit.OK
