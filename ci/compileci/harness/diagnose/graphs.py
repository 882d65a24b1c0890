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
def recording(activity: dynamo_hooks.Activity, captured: CapturedGraphs) -> Iterator[None]:
    """Add what arises inside to `captured`, each graph break once."""
    breaks: dict[BreakInSource, None] = {}
    add_to_stats = torch._dynamo.exc.Unsupported.add_to_stats

    def noted(error: Any, category: str = "unimplemented") -> None:
        if category == "graph_break":
            note(error.msg, error.real_stack)
        add_to_stats(error, category)

    def note(reason: str, stack: Any) -> None:
        where = source = ""
        if frame := graph_breaks.users_frame(stack) or (stack and stack[-1]):
            where = f"{frame.filename}:{frame.lineno} in {frame.name}"
            source = linecache.getline(frame.filename, frame.lineno or 0).strip()
        breaks[BreakInSource(graph_breaks.without_hints(reason), where, source)] = None

    with (
        activity.watching(),
        mock.patch.object(torch._dynamo.exc.Unsupported, "add_to_stats", noted),
    ):
        activity.texts = captured.graphs
        try:
            yield
        except torch._dynamo.exc.Unsupported as error:  # under fullgraph, a break is an error
            note(error.msg, error.real_stack)
            raise
        finally:
            activity.texts = None
            for reason, stack in graph_breaks.seen():
                note(reason, stack)
            captured.breaks.extend(breaks)
