"""`compileci graphs`: print a test's captured graphs and its graph breaks."""

from __future__ import annotations

import argparse
import dataclasses
import json
import textwrap
from collections.abc import Iterator

from compileci.causes.cause import cause_of_graph_break
from compileci.causes.messages import without_resume
from compileci.cli import one_test, options, output
from compileci.common.console import count
from compileci.common.errors import Exit
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.single_test import Attempt, run_single_test
from compileci.protocol.requests import BreakInSource, CapturedGraphs, Question
from compileci.render import explanation, terminal
from compileci.render.excerpts import excerpt
from compileci.results.places import Places


def configure(parser: argparse.ArgumentParser) -> None:
    one_test.configure(parser)
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    def capture(request: Request, spec: ShardSpec) -> Attempt:
        stop, question = arguments.invocation.stop, Question(graphs=True)
        return run_single_test(request, spec, stop, question=question).raise_for_problem()

    found = one_test.ask(arguments, capture)
    captured = {
        test: _with_checkout_paths(each.graphs, found.places)
        for test, each in found.answers.items()
    }
    if arguments.json:
        causes = [cause.text for cause in found.causes]
        tests = {test: dataclasses.asdict(graphs) for test, graphs in captured.items()}
        output.emit(json.dumps({"format": 1, "tests": tests, "causes": causes}, indent=1) + "\n")
    else:
        for test, graphs in captured.items():
            output.emit_lines(_format_graphs(test, graphs))
        for cause in found.causes:
            place = f"\n  at: {cause.place}" if cause.place else ""
            output.emit_lines([f"it fails: {cause.text}{place}"])
    return Exit.BLOCKED if found.causes else Exit.OK


def _with_checkout_paths(captured: CapturedGraphs, places: Places) -> CapturedGraphs:
    """Return the graphs with the paths of the user's checkout, not those the test ran from."""
    breaks = [
        BreakInSource(
            places.in_text(found.reason),
            without_resume(places.innermost([found.where]) or places.in_text(found.where)),
            found.source,
        )
        for found in captured.breaks
    ]
    return CapturedGraphs([places.in_text(text) for text in captured.graphs], breaks)


def _format_graphs(test: str, captured: CapturedGraphs) -> Iterator[str]:
    graphs, breaks = captured.graphs, captured.breaks
    for number, text in enumerate(graphs, start=1):
        yield f"GRAPH {number}\n{textwrap.indent(text.rstrip(), '  ')}\n"
    for number, found in enumerate(breaks, start=1):
        yield f"BREAK {number} at {found.where or 'an unknown place'}"
        told = explanation.explain_cause(cause_of_graph_break(found.reason))
        lines = [f"> {found.source}", told.headline(), excerpt(found.reason)]
        yield textwrap.indent("\n".join([*lines, *terminal.describe_advice(told), ""]), "  ")
    yield f"{test}: {count(len(graphs), 'graph')}, {count(len(breaks), 'graph break')}\n"
