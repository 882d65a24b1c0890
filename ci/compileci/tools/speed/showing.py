"""Formats the results of `speed`, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from compileci.protocol import sentences
from compileci.render.terminal import columns
from compileci.tools.speed.figures import FEW_ELEMENTS, FEW_SECONDS, Row, Timing
from compileci.tools.speed.measuring import Speeds

FORMAT = 1
_COLUMNS = ("call", "eager", "compiled", "speed-up", "middle half", "compiling", "pays after")
_TOO_SMALL = (
    f"* Too small to mean anything: no tensor has {FEW_ELEMENTS:,} elements, or eager takes under "
    f"{FEW_SECONDS * 1e6:g} µs. Such a call measures overhead. Give a test inputs of real size."
)


def format_lines(speeds: Speeds) -> Iterator[str]:
    """Yield the table for a terminal, and a line for each call that could not be timed."""
    rows = [row for own in speeds.rows.values() for row in own]
    timed = [row for row in rows if row.head.laps]
    threads = f"; threads: {timed[0].head.prepared.threads}" if timed else ""
    yield f"{speeds.cell} on {speeds.build}{threads}"
    if timed:
        heading = [*_COLUMNS, *([f"against {speeds.base[:12]}"] if speeds.base else [])]
        cells = [
            [*_format_cells(row.head), *([_format_change(row)] if speeds.base else [])]
            for row in timed
        ]
        yield from columns([heading, *cells], 1).splitlines()
    if any(row.head.is_too_small for row in timed):
        yield _TOO_SMALL
    for row in rows:
        if problem := row.head.prepared.problem:
            was_timed = ", though it can be on the base" if row.base and row.base.laps else ""
            yield f"not timed{was_timed}: {_format_call(row.head)}: {problem}"
    yield from (f"not timed: {name}: {reason}" for name, reason in speeds.refused.items())


def _format_call(timing: Timing) -> str:
    return sentences.describe_call(timing.call.subject, timing.call.arguments)


def _format_cells(timing: Timing) -> list[str]:
    low, middle, high = timing.speedups
    return [
        _format_call(timing) + " *" * timing.is_too_small,
        _format_time(timing.eager),
        _format_time(timing.compiled),
        f"{middle:.2f}x",
        f"{low:.2f} to {high:.2f}",
        f"{timing.prepared.compile_seconds:.1f} s",
        f"{timing.pays_after:,} calls" if timing.pays_after else "never",
    ]


def _format_time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _format_change(row: Row) -> str:
    """Describe how a call's times differ from the base's."""
    if row.base is None:
        return "its tests lack this call"
    if row.base.prepared.problem:
        return f"not timed there: {row.base.prepared.problem}"
    parts = (
        f"{side} {factor:.2f}x slower" if factor > 1 else f"{side} {1 / factor:.2f}x faster"
        for side, factor in row.changes.items()
    )
    return ", ".join(parts) or ("too noisy to tell" if row.is_too_noisy else "no change")


def as_data(speeds: Speeds) -> dict[str, Any]:
    """Return the results as JSON data. A function has the figures of its largest timed call."""
    functions, not_timed = [], dict(speeds.refused)
    for name, rows in speeds.rows.items():
        calls = [_row_as_data(row, has_base=bool(speeds.base)) for row in rows]
        if timed := [call for call in calls if "speedup" in call]:
            functions.append({"function": name, **timed[0], "calls": calls})
        else:
            not_timed[name] = calls[0]["problem"]
    return {
        "format": FORMAT,
        "cell": speeds.cell,
        "build": speeds.build.packages if speeds.build else None,
        "base_commit": speeds.base,
        "functions": functions,
        "not_timed": [{"function": name, "reason": why} for name, why in not_timed.items()],
    }


def _row_as_data(row: Row, *, has_base: bool) -> dict[str, Any]:
    data = {"call": _format_call(row.head), "test": row.head.call.test, **_timing_as_data(row.head)}
    if has_base:
        is_compared = row.base and row.base.laps and row.head.laps
        data["base"] = _timing_as_data(row.base) if row.base else None
        data["changes"] = row.changes if is_compared else None
        data["too_noisy"] = row.is_too_noisy
    return data


def _timing_as_data(timing: Timing) -> dict[str, Any]:
    if not timing.laps:
        return {"problem": timing.prepared.problem}
    low, middle, high = timing.speedups
    return {
        "speedup": middle,
        "spread": [low, high],
        "eager_seconds": timing.eager,
        "compiled_seconds": timing.compiled,
        "compile_seconds": timing.prepared.compile_seconds,
        "pays_after": timing.pays_after,
        "too_small": timing.is_too_small,
    }
