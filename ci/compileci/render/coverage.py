"""Sum up what a run has compared, and why it has not compared the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from compileci.common.console import count
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.coverage import (
    IN_ORDER,
    NEVER_CALLED,
    NOT_CALLED_HERE,
    NOT_DUE,
    REASONS,
    count_due,
    why_not_compared,
)
from compileci.protocol.names import unqualified_name
from compileci.results.header import list_unimported
from compileci.triage.model import Judgement

COLUMNS = ("function", "calls", "compared", "graphs")
UNIMPORTED_LABEL = "modules that were not imported"
#: A longer list of subjects is given by module.
MAX_NAMES = 20


class Gap(NamedTuple):
    """Subjects that were not compared, or only in part, for one reason."""

    reason: str
    #: The cells in which the reason holds. Empty if it holds in every cell.
    cells: tuple[str, ...]
    subjects: list[str]
    #: Whether other calls of these subjects were compared.
    is_partial: bool = False

    def by_module(self) -> dict[str, list[str]]:
        """Return the subjects' short names by their module, the module with the most first."""
        found = defaultdict(list)
        for subject in self.subjects:
            name = unqualified_name(subject)
            found[subject.removesuffix(name).rstrip(".")].append(name)
        return dict(sorted(found.items(), key=lambda item: -len(item[1])))


@dataclass(frozen=True)
class Coverage:
    """How far a run has compared the subjects that its `compile` patterns match."""

    #: The counts of each subject, summed over all cells.
    counts: dict[str, SubjectCounts]
    gaps: list[Gap]
    #: The modules in which the patterns have not looked, as no test has imported them.
    unimported: list[str]
    #: Whether only some tests have run, so that nothing is known of what they do not call.
    is_partial: bool = False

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
        headers = [header for cell in judgement.cells for header in cell.headers]
        has_a_gap = any(c.not_run for c in judgement.cells) or any(h.is_narrowed for h in headers)
        in_order = []
        for key in sorted(gaps, key=lambda key: (key[0], IN_ORDER.index(key[1]), key[2])):
            is_partial, reason, only_in = key
            text = f"some calls ({reason.removeprefix('only ')})" if is_partial else reason
            text = NOT_CALLED_HERE if has_a_gap and reason == NEVER_CALLED else text
            in_order.append(Gap(text, only_in, gaps[key], is_partial))
        return cls(dict(sorted(counts.items())), in_order, list_unimported(headers), has_a_gap)

    def only_of(self, subjects: Collection[str] | None) -> Coverage:
        """Return the lists without other subjects than these. None stands for all."""
        if subjects is None:
            return self
        gaps = (g._replace(subjects=[s for s in g.subjects if s in subjects]) for g in self.gaps)
        counts = {name: each for name, each in self.counts.items() if name in subjects}
        return Coverage(counts, [gap for gap in gaps if gap.subjects], [], self.is_partial)

    @property
    def summary(self) -> str:
        """Return a phrase such as `68 of 70 functions compared (97%; 7 more never called)`.

        It counts against the functions that the tests have called. 100% is shown only if every
        call of every function was compared.
        """
        called = {name for name, counts in self.counts.items() if counts.calls}
        compared = sum(bool(counts.compared) for counts in self.counts.values())
        missed = {name for gap in self.gaps if not gap.is_partial for name in gap.subjects}
        everywhere = len(called - missed)
        calls = sum(counts.compared for counts in self.counts.values())
        due_calls = sum(map(count_due, self.counts.values()))
        notes = [f"{everywhere:,} in every cell"] if everywhere < compared else []
        notes += [f"{calls:,} of {count(due_calls, 'call')}"] if calls < due_calls else []
        uncalled = 0 if self.is_partial else len(self.counts) - len(called)
        notes += [f"{uncalled:,} more {NEVER_CALLED}"] if uncalled else []
        if self.unimported and not self.is_partial:
            notes.append(f"{count(len(self.unimported), 'module')} not imported")
        is_all = calls >= due_calls and not (uncalled or self.unimported or self.is_partial)
        if called and (compared < len(called) or is_all):
            notes.insert(0, f"{compared * 100 // len(called)}%")
        phrase = f"{compared:,} of {count(len(called), 'function')} compared"
        return f"{phrase} ({'; '.join(notes)})" if notes else phrase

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
