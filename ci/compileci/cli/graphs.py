"""`compileci graphs`."""

from __future__ import annotations

import argparse
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from compileci.cli import one_test, options
from compileci.common.console import count
from compileci.common.errors import Exit
from compileci.pipeline.probing import attempt
from compileci.running.stop import STOP


def configure(parser: argparse.ArgumentParser) -> None:
    one_test.configure(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> Exit:
    found = attempt(*one_test.job_for(arguments), STOP, probe={"graphs": True}).checked()
    if arguments.json:
        causes = [cause.text for cause in found.causes]
        options.emit(
            json.dumps({"format": 1, "tests": found.answers, "causes": causes}, indent=1) + "\n"
        )
    else:
        for test, answer in found.answers.items():
            options.emit_lines(_lines(test, answer))
        options.emit_lines(f"it fails: {cause.text}" for cause in found.causes)
    return Exit.BLOCKED if found.causes else Exit.OK


def _lines(test: str, answer: dict[str, Any]) -> Iterator[str]:
    graphs, breaks = answer.get("graphs", []), answer.get("breaks", [])
    for number, text in enumerate(graphs, start=1):
        yield f"GRAPH {number}\n{textwrap.indent(text.rstrip(), '  ')}\n"
    for number, found in enumerate(breaks, start=1):
        yield f"BREAK {number} at {found['where'] or 'an unknown place'}"
        yield textwrap.indent(f"> {found['source']}\n{found['reason']}\n", "  ")
    yield f"{test}: {count(len(graphs), 'graph')}, {count(len(breaks), 'graph break')}\n"
