"""`compileci blame`: find the layer of torch that a failure lies in."""

from __future__ import annotations

import argparse

from compileci.cli import one_test, options, output
from compileci.common.errors import Exit
from compileci.tools.culprit import formatting
from compileci.tools.culprit.blame import Blamer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It runs the test about fifteen times, each in a new process."
    one_test.configure(parser)
    one_test.add_against(parser)
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    stop = arguments.invocation.stop
    found = one_test.ask(arguments, lambda request, spec: Blamer(request, spec, stop).run())
    if arguments.json:
        output.emit(found.model_dump_json(indent=1) + "\n")
    else:
        output.emit_lines(formatting.format_blame(found))
    return Exit.OK if found.layer else Exit.INCOMPLETE
