"""Capture a test's graphs and graph breaks, for `compileci graphs`."""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch._dynamo

from compileci.harness.runners import dynamo_hooks, graph_breaks
from compileci.protocol.requests import BreakInSource, CapturedGraphs


@contextmanager
def capturing(activity: dynamo_hooks.CompilerActivity, captured: CapturedGraphs) -> Iterator[None]:
    """Add the graphs and graph breaks that arise inside to `captured`, each break once."""
    breaks: dict[BreakInSource, None] = {}
    add_to_stats = torch._dynamo.exc.Unsupported.add_to_stats

    def add_to_stats_and_note(error: Any, category: str = "unimplemented") -> None:
        if category == "graph_break":
            note_break(error.msg, error.real_stack)
        add_to_stats(error, category)

    def note_break(reason: str, stack: Any) -> None:
        where = source = ""
        if frame := graph_breaks.find_user_frame(stack) or (stack and stack[-1]):
            where = f"{frame.filename}:{frame.lineno} in {frame.name}"
            source = linecache.getline(frame.filename, frame.lineno or 0).strip()
        breaks[BreakInSource(graph_breaks.without_hints(reason), where, source)] = None

    with (
        activity.watching(),
        mock.patch.object(torch._dynamo.exc.Unsupported, "add_to_stats", add_to_stats_and_note),
    ):
        activity.texts = captured.graphs
        try:
            yield
        except torch._dynamo.exc.Unsupported as error:  # under fullgraph, a break is an error
            note_break(error.msg, error.real_stack)
            raise
        finally:
            activity.texts = None
            for reason, stack in graph_breaks.list_traced():
                note_break(reason, stack)
            captured.breaks.extend(breaks)
