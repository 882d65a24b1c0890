"""Audit a cell's ledger of calls. Whatever the audit finds makes the cell incomplete."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from compileci.common.console import count
from compileci.protocol import coverage
from compileci.results.header import Measurement

if TYPE_CHECKING:
    from compileci.results.cell_run import CellRun


def find_holes(cell: CellRun) -> Iterator[str]:
    """Name the calls that have gone missing through no choice of the user's or of the tests'."""
    if cell.lacks(Measurement.LEDGER):
        return
    unrecorded, unexplained = [], []
    for test, result in cell.results.items():
        for name, counts in (result.reach or {}).items():
            unrecorded += [f"{name} in {test}"] * counts.not_recorded
            unexplained += [] if coverage.adds_up(counts) else [f"{name} in {test}"]
    if unrecorded:
        yield (
            f"{count(len(unrecorded), 'call')} could not be recorded and so went unchecked, the "
            f"first of {unrecorded[0]}. The temporary folder or the memory may be full"
        )
    if unexplained:
        yield f"the calls that were compared or left out do not add up for {unexplained[0]}"


def why_too_little_compared(cell: CellRun) -> str | None:
    """Say why a whole cell has compared too little to pass, if it has."""
    # A test that has failed may not have come to its later calls.
    passing = {test: each for test, each in cell.results.items() if each.status != "failed"}
    if lost := coverage.describe_excess_loss(dataclasses.replace(cell, results=passing).reach):
        return lost
    reach = list(cell.reach.values())
    if not reach and cell.unimported:
        return "it compared nothing: no test imports a module in which `compile` matches anything"
    if not reach or any(counts.compared or counts.left_out for counts in reach):
        return None
    if any(counts.elsewhere for counts in reach):
        why = "saw no tensor on its device; pass {device} to the tests in the suite's args or env"
    elif any(counts.calls for counts in reach):
        gaps = coverage.group_uncompared(
            {name: each for name, each in cell.reach.items() if each.calls}
        )
        why = "; ".join(f"{reason} ({len(names):,})" for reason, names in gaps.items())
    else:
        why = f"no test calls one of the {count(len(reach), 'function')} that `compile` matches"
    return f"it compared nothing: {why}"
