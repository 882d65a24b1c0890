"""Find what each subject has gained or lost against the base, whatever its tests are called."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from compileci.causes.cause import Cause, cause_of_lost_coverage, cause_of_recompile
from compileci.protocol import coverage
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.groups import group_of
from compileci.protocol.names import unqualified_name
from compileci.results import subjects
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import Break, Repeats
from compileci.results.header import CompiledSubject
from compileci.triage import break_sites, recompiles

NOT_ON_THE_BASE = "the base does not have this graph break on the same build"


class Regression(NamedTuple):
    """Something that a subject has lost. The cause names the subject."""

    cause: Cause
    #: The tests that show the regression.
    tests: list[str]
    evidence: str


@dataclass
class SubjectComparison:
    """Compares a cell's subjects with those of all the base's tests."""

    cell: CellRun
    base: dict[str, CompiledSubject]

    def new_breaks(self) -> Iterator[Regression]:
        """Yield the new graph breaks of the subjects that the base has compiled too."""
        for name in self._breaks:
            before = self.on_base(name)
            if before is None or name in self._lost or self._has_begun_to_compile(name, before):
                continue
            if self._is_for_files(name, before):
                continue
            yield from [*self._more_breaks(name, before)] or self._breaks_in_once_whole_calls(
                name, before
            )

    def _more_breaks(self, name: str, before: CompiledSubject) -> Iterator[Regression]:
        """Yield the sites of a subject's breaks that no site of the base accounts for."""
        seen = self._breaks[name]
        same_build = not before.torch or bool(
            self.cell.build and self.cell.build.torch == before.torch
        )
        for alike in break_sites.find_new_sites(seen, before.breaks, same_build=same_build):
            if not self._is_moved_warm_up(alike):
                tests = dict.fromkeys(test for found in alike for test in seen[found])
                other_build = f"trunk did not have this graph break with torch {before.torch}"
                evidence = NOT_ON_THE_BASE if same_build else other_build
                if break_sites.gives_up(alike):
                    evidence += "; as in a loop or a `try`, it leaves a whole function to eager"
                yield Regression(break_sites.cause_of(alike), list(tests), evidence)

    def _is_moved_warm_up(self, alike: list[Break]) -> bool:
        """Return whether a break fills a cache, and the base has it in some subject.

        Such a break falls to whichever subject is called first.
        """
        theirs = (found for each in self.base.values() for found in each.breaks if found.warms_up)
        return all(found.warms_up for found in alike) and break_sites.is_among(alike, theirs)

    def _breaks_in_once_whole_calls(
        self, name: str, before: CompiledSubject
    ) -> Iterator[Regression]:
        """Yield the breaks in calls that had none, though their subject has no more than before."""
        whole = (signature for signature, is_whole in before.signatures.items() if is_whole)
        # If the call is still whole in another test, then a mock or a setting makes the break.
        broken = {(name, each, False) for each in whole if (name, each, True) not in self._calls}
        tests = [
            test
            for test, result in (self.cell.results.items() if broken & self._calls else ())
            if result.graphs and not broken.isdisjoint(result.graphs.signatures)
        ]
        # Of the cases that share a compiled function, only the first sees its breaks.
        group = functools.partial(group_of, collected=self.cell.groups)
        groups = {found: set(map(group, showing)) for found, showing in self._breaks[name].items()}
        for alike in break_sites.group_by_site(groups).values():
            showing = [t for t in tests if any(group(t) in groups[found] for found in alike)]
            if showing:
                evidence = "the base compiles the same call without a graph break"
                yield Regression(break_sites.cause_of(alike), showing, evidence)

    def subjects_with_more_breaks(self) -> Iterator[tuple[str, str, tuple[int, int]]]:
        """Yield each such subject, also a new one, with a test and its counts before and after."""
        for name, seen in self._breaks.items():
            before = self.on_base(name) or CompiledSubject()
            then, now = break_sites.group_by_site(before.breaks), break_sites.group_by_site(seen)
            if len(now) > len(then):
                yield name, next(iter(seen.values()))[0], (len(then), len(now))

    def new_recompiles(self) -> Iterator[Regression]:
        """Yield the new recompiles of the subjects whose calls the base has repeated too."""
        for call, tests in self._repeated.items():
            if call.recompiles and (why := self._why_new(call)):
                yield Regression(cause_of_recompile(call), tests, why)

    def _why_new(self, call: Repeats) -> str | None:
        everywhere = (repeats for each in self.base.values() for repeats in each.repeated)
        if recompiles.is_moved_warm_up(call, self._repeated, everywhere):
            return None
        before = self.on_base(call.subject) or CompiledSubject()
        is_same = recompiles.has_the_same_code(self._code[call.subject], before.code)
        return recompiles.why_new(call, before.repeated, has_the_same_code=is_same)

    @functools.cached_property
    def _code(self) -> dict[str, set[tuple[str, str]]]:
        return subjects.code_of(self.cell.results)

    def subjects_with_more_recompiles(self) -> Iterator[tuple[str, str, tuple[int | None, int]]]:
        """Yield each such subject with a test, and its counts before and after.

        The count before is None if the base has not measured it.
        """
        by_subject = defaultdict(list)
        for call in self._repeated:
            by_subject[call.subject].append(call)
        for name, calls in by_subject.items():
            worst = max(calls, key=lambda call: call.recompiles)
            earlier = (self.on_base(name) or CompiledSubject()).repeated
            before = max((call.recompiles for call in earlier), default=None)
            if worst.recompiles > (before or 0) and (not earlier or self._why_new(worst)):
                yield name, self._repeated[worst][0], (before, worst.recompiles)

    def no_longer_repeated(self) -> list[str]:
        """Return the compiled subjects whose recompiles only the base measures."""
        results = self.cell.results if self.cell.has_all_results and self.cell.has_subjects else {}
        passed = {test: result for test, result in results.items() if result.status == "passed"}
        measured = {call.subject for call in self._repeated}
        measured |= {name for name, counts in self._reach.items() if counts.left_out}
        unmeasured = (name for name in subjects.costs_of(passed) if name not in measured)
        return [name for name in unmeasured if (self.on_base(name) or CompiledSubject()).repeated]

    def losses(self) -> Iterator[Regression]:
        """Yield the subjects that the base compares, and that are now called uncompared."""
        for name, counts in self._lost.items():
            tests = [t for t, result in self.cell.results.items() if name in (result.reach or ())]
            first = next(iter(self._breaks.get(name, ())), Break(name, "", ""))
            reason = str(coverage.why_not_compared(counts))
            cause = cause_of_lost_coverage(name, reason, first.reason, first.place)
            yield Regression(cause, tests, "the base compares it on the same build")

    def has_lost(self, name: str) -> bool:
        """Return whether a subject is among `losses`."""
        return name in self._lost

    def no_longer_called(self) -> list[str]:
        """Return the subjects that the base compares, and that now exist uncalled."""
        if not self.cell.has_all_results:
            return []
        unimported = tuple(f"{module}." for module in self.cell.unimported)
        names = [name for name, counts in self._reach.items() if not counts.calls]
        names += [name for name in self._gone if name.startswith(unimported)]
        return list(filter(self._was_compared, names))

    @functools.cached_property
    def _breaks(self) -> dict[str, dict[Break, list[str]]]:
        """Return each subject's graph breaks, each with the tests that show it."""
        found: dict[str, dict[Break, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, result in self.cell.results.items():
            for each in dict.fromkeys(subjects.breaks_of(result)):
                found[each.subject][each].append(test)
        return dict(found)

    @functools.cached_property
    def _repeated(self) -> dict[Repeats, list[str]]:
        """Return each repeated call, with the tests that make it."""
        found = defaultdict(list)
        for test, result in self.cell.results.items():
            for each in dict.fromkeys(subjects.repeats_of(result)):
                found[each].append(test)
        return dict(found)

    @functools.cached_property
    def _calls(self) -> set[tuple[str, str, bool]]:
        """Return the `signatures` of all tests."""
        graphs = (result.graphs for result in self.cell.results.values() if result.graphs)
        return {call for each in graphs for call in each.signatures}

    @functools.cached_property
    def _lost(self) -> dict[str, SubjectCounts]:
        results = self.cell.results if self.cell.has_all_results else {}
        uncompared = subjects.uncompared_subjects(results)
        return {name: counts for name, counts in uncompared.items() if self._was_compared(name)}

    @functools.cached_property
    def _reach(self) -> dict[str, SubjectCounts]:
        return self.cell.reach

    @functools.cached_property
    def _gone(self) -> dict[str, CompiledSubject]:
        """Return the base's subjects that the patterns no longer match."""
        return {n: each for n, each in self.base.items() if "." in n and n not in self._reach}

    def on_base(self, name: str) -> CompiledSubject | None:
        """Return what the base has compiled of a subject, or None.

        A subject gets another name when it moves, or when a package begins to export it.
        """
        if name in self.base or name not in self._reach:
            return self.base.get(name)
        moved = [
            each
            for old, each in self._gone.items()
            if unqualified_name(old) == unqualified_name(name)
        ]
        if len(moved) == 1:
            return moved[0]
        inherited = [each for old, each in self._gone.items() if self._has_taken_over(name, old)]
        return subjects.merge_subject(inherited) if inherited else None

    def _has_taken_over(self, name: str, old: str) -> bool:
        """Return whether a method has moved to another class.

        A signature has the class of `self`, so equal signatures show an inherited method.
        """
        owner, _, method = unqualified_name(name).partition(".")
        old_owner, _, old_method = unqualified_name(old).partition(".")
        if not (owner[:1].isupper() and old_owner[:1].isupper() and method == old_method):
            return False
        calls = {
            (name, each, whole) for each in self.base[old].signatures for whole in (True, False)
        }
        return not calls.isdisjoint(self._calls)

    def _was_compared(self, name: str) -> bool:
        before = self.on_base(name)
        return bool(before and before.compared and not self._is_for_files(name, before))

    def _is_for_files(self, name: str, before: CompiledSubject) -> bool:
        """Return whether a subject reads or writes files on both sides, so that nobody compiles it.

        Opening a file always breaks the graph, so each such call has left a break.
        """
        breaks = [*before.breaks, *self._breaks.get(name, ())]
        has_a_whole_call = any(before.signatures.values())
        return bool(before.breaks) and all(b.uses_files for b in breaks) and not has_a_whole_call

    def _has_begun_to_compile(self, name: str, before: CompiledSubject) -> bool:
        """Return whether a subject is compared now, and the base left it to eager.

        Where dynamo gave up at the first break, it never came to the later ones.
        """
        is_compared = name in self._reach and self._reach[name].compared > 0
        return is_compared and bool(before.breaks) and not before.compared
