"""Render the table of failing tests over builds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

from compileci.common.console import inert
from compileci.render import markup
from compileci.render.outline import signed
from compileci.render.terminal import columns
from compileci.triage.trend import Count, Trend

_INCOMPLETE_NOTE = "A + marks an incomplete or narrowed run, in which more tests may have failed."


def as_terminal(trends: list[Trend]) -> str:
    """Return an aligned table for each torch label."""
    tables = []
    for trend in trends:
        versions = [
            f"failing tests: {trend.label}",
            *(b.torch for b in trend.builds),
            "diff to previous",
        ]
        commits = ["", *((build.torch_commit or "")[:10] for build in trend.builds), ""]
        tables.append(columns([versions, commits, *_rows(trend, str)], 1))
    return inert(_join_with_note(trends, tables))


def as_markdown(trends: list[Trend]) -> str:
    """Return a Markdown table for each torch label."""

    def code(text: str) -> str:
        return markup.span(text, 100, in_table=True)

    tables = []
    for trend in trends:
        builds = [f"{code(b.torch)} {code((b.torch_commit or '')[:10])}" for b in trend.builds]
        heading = [f"failing tests: {code(trend.label)}", *builds, "diff to previous"]
        tables.append(markup.table(heading, _rows(trend, code), 1))
    return _join_with_note(trends, tables)


def as_json(trends: list[Trend]) -> str:
    """Return a JSON list with a table for each torch label."""
    tables = [
        {
            "label": trend.label,
            "builds": [build.model_dump() for build in trend.builds],
            "cells": [
                {
                    "name": cell,
                    "failing": [count and count.failing for count in counts],
                    "complete": [count and count.complete for count in counts],
                    "difference": trend.difference(cell),
                }
                for cell, counts in trend.rows.items()
            ],
        }
        for trend in trends
    ]
    return json.dumps(tables, indent=1) + "\n"


def _rows(trend: Trend, format_name: Callable[[str], str]) -> Iterator[list[str]]:
    for cell, counts in trend.rows.items():
        difference = trend.difference(cell)
        yield [
            format_name(cell),
            *map(_format_count, counts),
            "" if difference is None else signed(difference),
        ]


def _format_count(count: Count | None) -> str:
    return "" if count is None else f"{count.failing}{'' if count.complete else '+'}"


def _join_with_note(trends: list[Trend], tables: list[str]) -> str:
    """Join the tables, and explain the `+` if any count has one."""
    counts = (count for trend in trends for row in trend.rows.values() for count in row if count)
    notes = [] if all(count.complete for count in counts) else [_INCOMPLETE_NOTE]
    return "\n\n".join(tables + notes) + "\n"
