"""`compileci graphs`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import textwrap
from collections.abc import Iterator

from compileci.cli import one_test, options
from compileci.common.console import count
from compileci.common.errors import Exit
from compileci.pipeline.single_test import attempt
from compileci.protocol.requests import CapturedGraphs, Question


def configure(parser: argparse.ArgumentParser) -> None:
    one_test.configure(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> Exit:
    request, spec = one_test.spec_for(arguments)
    stop = arguments.invocation.stop
    found = attempt(request, spec, stop, question=Question(graphs=True)).checked()
    if arguments.json:
        causes = [cause.text for cause in found.causes]
        tests = {test: dataclasses.asdict(answer.graphs) for test, answer in found.answers.items()}
        options.emit(json.dumps({"format": 1, "tests": tests, "causes": causes}, indent=1) + "\n")
    else:
        for test, answer in found.answers.items():
            options.emit_lines(_lines(test, answer.graphs))
        options.emit_lines(f"it fails: {cause.text}" for cause in found.causes)
    return Exit.BLOCKED if found.causes else Exit.OK


def _lines(test: str, captured: CapturedGraphs) -> Iterator[str]:
    graphs, breaks = captured.graphs, captured.breaks
    for number, text in enumerate(graphs, start=1):
        yield f"GRAPH {number}\n{textwrap.indent(text.rstrip(), '  ')}\n"
    for number, found in enumerate(breaks, start=1):
        yield f"BREAK {number} at {found.where or 'an unknown place'}"
        yield textwrap.indent(f"> {found.source}\n{found.reason}\n", "  ")
    yield f"{test}: {count(len(graphs), 'graph')}, {count(len(breaks), 'graph break')}\n"
