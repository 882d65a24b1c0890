"""The answer of `speed`, as a table and as JSON."""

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


def lines(found: Speeds) -> Iterator[str]:
    """For a terminal."""
    rows = [row for own in found.rows.values() for row in own]
    timed = [row for row in rows if row.head.laps]
    threads = f"; threads: {timed[0].head.prepared.threads}" if timed else ""
    yield f"{found.cell} on {found.build}{threads}"
    if timed:
        heading = [*_COLUMNS, *([f"against {found.base[:12]}"] if found.base else [])]
        cells = [[*_cells(row.head), *([_change(row)] if found.base else [])] for row in timed]
        yield from columns([heading, *cells], 1).splitlines()
    if any(row.head.is_too_small for row in timed):
        yield _TOO_SMALL
    for row in rows:
        if problem := row.head.prepared.problem:
            was_timed = ", though it can be on the base" if row.base and row.base.laps else ""
            yield f"not timed{was_timed}: {_call(row.head)}: {problem}"
    yield from (f"not timed: {name}: {reason}" for name, reason in found.refused.items())


def _call(timing: Timing) -> str:
    return sentences.of_call(timing.call.subject, timing.call.arguments)


def _cells(timing: Timing) -> list[str]:
    low, middle, high = timing.speedups
    return [
        _call(timing) + " *" * timing.is_too_small,
        _time(timing.eager),
        _time(timing.compiled),
        f"{middle:.2f}x",
        f"{low:.2f} to {high:.2f}",
        f"{timing.prepared.compile_seconds:.1f} s",
        f"{timing.pays_after:,} calls" if timing.pays_after else "never",
    ]


def _time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _change(row: Row) -> str:
    if row.base is None:
        return "its tests lack this call"
    if row.base.prepared.problem:
        return f"not timed there: {row.base.prepared.problem}"
    parts = (
        f"{side} {factor:.2f}x slower" if factor > 1 else f"{side} {1 / factor:.2f}x faster"
        for side, factor in row.changes.items()
    )
    return ", ".join(parts) or ("too noisy to tell" if row.is_too_noisy else "no change")


def as_data(found: Speeds) -> dict[str, Any]:
    """A function has the figures of its largest call that was timed."""
    functions, not_timed = [], dict(found.refused)
    for name, rows in found.rows.items():
        calls = [_of_row(row, has_base=bool(found.base)) for row in rows]
        if timed := [call for call in calls if "speedup" in call]:
            functions.append({"function": name, **timed[0], "calls": calls})
        else:
            not_timed[name] = calls[0]["problem"]
    return {
        "format": FORMAT,
        "cell": found.cell,
        "build": found.build.packages if found.build else None,
        "base_commit": found.base,
        "functions": functions,
        "not_timed": [{"function": name, "reason": why} for name, why in not_timed.items()],
    }


def _of_row(row: Row, *, has_base: bool) -> dict[str, Any]:
    found = {"call": _call(row.head), "test": row.head.call.test, **_figures(row.head)}
    if has_base:
        is_compared = row.base and row.base.laps and row.head.laps
        found["base"] = _figures(row.base) if row.base else None
        found["changes"] = row.changes if is_compared else None
        found["too_noisy"] = row.is_too_noisy
    return found


def _figures(timing: Timing) -> dict[str, Any]:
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
