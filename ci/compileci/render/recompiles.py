"""Summarize which functions have compiled again for a repeated call."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from compileci.common.console import count
from compileci.protocol.kinds import KINDS
from compileci.triage.model import CellSummary, Judgement

NOT_MEASURED = "not measured"
WHY_NOT = "no call could be made again, so global variables and custom operators went unchecked too"


@dataclass(frozen=True)
class Recompiles:
    """The recompiles of all cells that use dynamo, and the functions that were not measured."""

    #: Each function's recompiles, in the cell that has the most.
    measured: dict[str, int]
    unmeasured: list[str]

    @classmethod
    def from_judgement(cls, judgement: Judgement) -> Recompiles:
        """Gather a run's recompiles. A function is measured if any cell has measured it."""
        measured: dict[str, int] = {}
        names: set[str] = set()
        for cell in judgement.cells:
            if _uses_dynamo(cell):
                names |= cell.costs.keys()
            for name, costs in cell.costs.items():
                if costs.recompiles is not None:
                    measured[name] = max(measured.get(name, 0), costs.recompiles)
        return cls(measured, sorted(names - measured.keys()))

    def only_of(self, subjects: Collection[str] | None) -> Recompiles:
        """Return the recompiles of only these subjects. None stands for all."""
        if subjects is None:
            return self
        measured = {name: n for name, n in self.measured.items() if name in subjects}
        return Recompiles(measured, [name for name in self.unmeasured if name in subjects])

    @property
    def recompiling(self) -> list[str]:
        """Return the functions that have compiled again."""
        return sorted(name for name, number in self.measured.items() if number)

    @property
    def summary(self) -> str:
        """Return one line about the recompiles, or "" if nothing was compiled."""
        parts = []
        if self.measured:
            total = count(len(self.measured), "function")
            parts.append(f"in {len(self.recompiling):,} of the {total} measured")
        if self.unmeasured:
            parts.append(f"{NOT_MEASURED} for {count(len(self.unmeasured), 'function')}")
        return "; ".join(parts)


def _uses_dynamo(cell: CellSummary) -> bool:
    """Return whether a cell can have recompiles. A report may name a kind that is unknown here."""
    kind = KINDS.get(str(cell.header.axes.get("kind"))) if cell.header else None
    return kind is not None and kind.uses_dynamo
