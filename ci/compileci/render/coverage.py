"""What a run has compared, and why it has not compared the rest."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from compileci.common.console import count
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.coverage import IN_ORDER, PARTLY, reason_of
from compileci.triage.model import Judgement

COLUMNS = ("function", "calls", "compared", "graphs")
UNIMPORTABLE_LABEL = "could not be imported, so nothing in it is compared"


class Gap(NamedTuple):
    """Subjects that were not compared, or only in part, for one reason."""

    reason: str
    #: Where that holds. Empty if it holds in every cell.
    cells: tuple[str, ...]
    subjects: list[str]


@dataclass(frozen=True)
class Coverage:
    """Of the subjects that `compile` patterns match."""

    #: Of all cells together.
    counts: dict[str, SubjectCounts]
    gaps: list[Gap]
    #: The modules in which the patterns could not look, each with its error.
    unimportable: dict[str, str]

    @classmethod
    def of(cls, judgement: Judgement) -> Coverage:
        """A subject that one cell compares still has a gap in a cell that does not."""
        counts: dict[str, SubjectCounts] = defaultdict(SubjectCounts)
        cells: dict[str, dict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
        for cell in judgement.cells:
            for name, found in cell.reach.items():
                counts[name] = counts[name].plus(found)
                partly = PARTLY if found.over_budget else None
                cells[name][reason_of(found) or partly].append(cell.name)
        gaps: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        for name, by_reason in sorted(cells.items()):
            for reason, where in by_reason.items():
                if reason:
                    gaps[reason, tuple(where) if len(by_reason) > 1 else ()].append(name)
        in_order = sorted(gaps, key=lambda key: (IN_ORDER.index(key[0]), key[1]))
        headers = (header for cell in judgement.cells for header in cell.headers)
        return cls(
            dict(sorted(counts.items())),
            [Gap(*key, gaps[key]) for key in in_order],
            dict(sorted(item for header in headers for item in header.unimportable.items())),
        )

    @property
    def share(self) -> str:
        """`68 of 77 functions compared (88%)`. It is rounded down, so that 100% means all."""
        total = len(self.counts)
        compared = sum(bool(counts.compared) for counts in self.counts.values())
        missed = {name for gap in self.gaps if gap.reason != PARTLY for name in gap.subjects}
        everywhere = total - len(missed)
        fewer = f"; {everywhere:,} in every cell" if everywhere < compared else ""
        percent = compared * 100 // max(total, 1)
        return f"{compared:,} of {count(total, 'function')} compared ({percent}%{fewer})"

    @property
    def called(self) -> list[tuple[str, str, str, str]]:
        """The rows under COLUMNS."""
        return [
            (name, f"{each.calls:,}", f"{each.compared:,}", f"{each.graphs:,}")
            for name, each in self.counts.items()
            if each.calls
        ]
