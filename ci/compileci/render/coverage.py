"""Sum up what a run has compared, and why it has not compared the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from compileci.common.console import count
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.coverage import IN_ORDER, NOT_DUE, REASONS, count_due, why_not_compared
from compileci.results.header import list_unimported
from compileci.triage.model import Judgement

COLUMNS = ("function", "calls", "compared", "graphs")
UNIMPORTED_LABEL = "modules that were not imported"


class Gap(NamedTuple):
    """Subjects that were not compared, or only in part, for one reason."""

    reason: str
    #: The cells in which the reason holds. Empty if it holds in every cell.
    cells: tuple[str, ...]
    subjects: list[str]
    #: Whether other calls of these subjects were compared.
    is_partial: bool = False


@dataclass(frozen=True)
class Coverage:
    """How far a run has compared the subjects that its `compile` patterns match."""

    #: The counts of each subject, summed over all cells.
    counts: dict[str, SubjectCounts]
    gaps: list[Gap]
    #: The modules in which the patterns have not looked, as no test has imported them.
    unimported: list[str]

    @classmethod
    def from_judgement(cls, judgement: Judgement) -> Coverage:
        """Sum up the coverage of all cells.

        A subject that one cell compares still has a gap in a cell that does not.
        """
        counts: dict[str, SubjectCounts] = defaultdict(SubjectCounts)
        cells: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
        cells_with_subject: Counter[str] = Counter()
        for cell in judgement.cells:
            cells_with_subject.update(cell.reach.keys())
            for name, found in cell.reach.items():
                counts[name] = counts[name].plus(found)
                for reason in _gap_reasons(found):
                    cells[name, reason, bool(found.compared)].append(cell.name)
        gaps: dict[tuple[bool, str, tuple[str, ...]], list[str]] = defaultdict(list)
        for (name, reason, is_partial), where in sorted(cells.items()):
            only_in = tuple(where) if len(where) < cells_with_subject[name] else ()
            gaps[is_partial, reason, only_in].append(name)
        in_order = []
        for key in sorted(gaps, key=lambda key: (key[0], IN_ORDER.index(key[1]), key[2])):
            is_partial, reason, only_in = key
            text = f"some calls ({reason.removeprefix('only ')})" if is_partial else reason
            in_order.append(Gap(text, only_in, gaps[key], is_partial))
        headers = [header for cell in judgement.cells for header in cell.headers]
        return cls(
            dict(sorted(counts.items())),
            in_order,
            list_unimported(headers),
        )

    @property
    def summary(self) -> str:
        """Return a phrase such as `68 of 77 functions compared (88%; 400 of 950 calls)`.

        100% is shown only if every call of every function was compared.
        """
        total = len(self.counts)
        compared = sum(bool(counts.compared) for counts in self.counts.values())
        missed = {name for gap in self.gaps if not gap.is_partial for name in gap.subjects}
        everywhere = total - len(missed)
        percent = compared * 100 // max(total, 1)
        calls = sum(counts.compared for counts in self.counts.values())
        due_calls = sum(map(count_due, self.counts.values()))
        notes = (
            [f"{percent}%"] if percent < 100 or not (calls < due_calls or self.unimported) else []
        )
        notes += [f"{everywhere:,} in every cell"] if everywhere < compared else []
        notes += [f"{calls:,} of {count(due_calls, 'call')}"] if calls < due_calls else []
        if self.unimported:
            notes.append(f"{count(len(self.unimported), 'module')} not imported")
        return f"{compared:,} of {count(total, 'function')} compared ({'; '.join(notes)})"

    @property
    def table_rows(self) -> list[tuple[str, str, str, str]]:
        """Return a row under COLUMNS for each subject that was called."""
        return [
            (name, f"{each.calls:,}", f"{each.compared:,}", f"{each.graphs:,}")
            for name, each in self.counts.items()
            if each.calls
        ]


def _gap_reasons(counts: SubjectCounts) -> list[str]:
    """Return why a subject was not compared or, if it was, why each of its other calls was not."""
    if reason := why_not_compared(counts):
        return [reason]
    return [text for name, text in REASONS.items() if getattr(counts, name) and name not in NOT_DUE]
