"""What each subject has gained or lost against the base, whatever its tests are called."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from compileci.causes.cause import Cause, of_graph_break, of_lost_coverage
from compileci.protocol import coverage
from compileci.protocol.counts import SubjectCounts
from compileci.results import subjects
from compileci.results.folding import CellRun
from compileci.results.header import Compiled
from compileci.results.subjects import Break

#: Dynamo has both for one `if`, by whether it has inlined the function.
_BRANCHES = ("generic_jump", "Data-dependent branching")


class Change(NamedTuple):
    """Its cause names the subject."""

    cause: Cause
    #: Those that show it.
    tests: list[str]


class _Site(NamedTuple):
    """One graph break. Dynamo may word it in another way for each call that reaches it."""

    kind: str
    #: Without its folder, which depends on the machine.
    file: str
    line: str
    function: str


@dataclass
class Subjects:
    """A cell's subjects, beside those of all the base's tests."""

    cell: CellRun
    base: dict[str, Compiled]

    def new_breaks(self) -> Iterator[Change]:
        """Those of subjects that the base has compiled too, and has fewer of."""
        for name, seen in self._breaks.items():
            before = self._on_base(name)
            if before is None or name in self._lost or self._has_begun_to_compile(name, before):
                continue
            now = _sites(seen)
            for site in _unmatched(now, _sites_of(name, before)):
                clearest = max(now[site], key=lambda found: len(_cause_of(found).text))
                tests = dict.fromkeys(test for found in now[site] for test in seen[found])
                yield Change(_cause_of(clearest), list(tests))

    def with_more_breaks(self) -> Iterator[tuple[str, str, tuple[int, int]]]:
        """Each such subject, also a new one, with a test and its breaks before and after."""
        for name, seen in self._breaks.items():
            then, now = _sites_of(name, self._on_base(name) or Compiled()), _sites(seen)
            if len(now) > len(then):
                yield name, next(iter(seen.values()))[0], (len(then), len(now))

    def losses(self) -> Iterator[Change]:
        """The subjects that the base compares, and that are now called without being compared."""
        for name, counts in self._lost.items():
            tests = [t for t, result in self.cell.results.items() if name in (result.reach or ())]
            first = next(iter(self._breaks.get(name, ())), Break(name, "", ""))
            reason = str(coverage.reason_of(counts))
            yield Change(of_lost_coverage(name, reason, first.reason, first.place), tests)

    def no_longer_called(self) -> list[str]:
        """The subjects that the base compares, and that still exist."""
        reach = self.cell.reach if self.cell.has_all_results else {}
        return [name for name in reach if not reach[name].calls and self._was_compared(name)]

    @functools.cached_property
    def _breaks(self) -> dict[str, dict[Break, list[str]]]:
        """By subject, each with its tests."""
        found: dict[str, dict[Break, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, result in self.cell.results.items():
            for each in dict.fromkeys(subjects.breaks_of(result)):
                found[each.subject][each].append(test)
        return dict(found)

    @functools.cached_property
    def _lost(self) -> dict[str, SubjectCounts]:
        results = self.cell.results if self.cell.has_all_results else {}
        uncompared = subjects.not_compared(results)
        return {name: counts for name, counts in uncompared.items() if self._was_compared(name)}

    @functools.cached_property
    def _reach(self) -> dict[str, SubjectCounts]:
        return self.cell.reach

    @functools.cached_property
    def _gone(self) -> dict[str, list[str]]:
        """The base's subjects that the patterns no longer match, by their name in their module."""
        found: dict[str, list[str]] = defaultdict(list)
        for name in self.base.keys() - self._reach.keys():
            found[_own_name(name)] += [name] if "." in name else []
        return dict(found)

    def _on_base(self, name: str) -> Compiled | None:
        """A subject gets another name when it moves, or when a package begins to export it."""
        if name in self.base or name not in self._reach:
            return self.base.get(name)
        earlier = self._gone.get(_own_name(name), [])
        return self.base[earlier[0]] if len(earlier) == 1 else None

    def _was_compared(self, name: str) -> bool:
        return bool((before := self._on_base(name)) and before.compared)

    def _has_begun_to_compile(self, name: str, before: Compiled) -> bool:
        """Where dynamo gave up at the first break, it never came to the later ones."""
        is_compared = name in self._reach and self._reach[name].compared > 0
        return is_compared and bool(before.breaks) and not before.compared


def _own_name(name: str) -> str:
    """`blur`, or `Codec.decode`."""
    *_, owner, last = ("", *name.split("."))
    return f"{owner}.{last}" if owner[:1].isupper() else last


def _cause_of(found: Break) -> Cause:
    return of_graph_break(found.reason, found.place, found.subject)


def _gist(found: Break) -> str:
    return _BRANCHES[0] if found.reason.startswith(_BRANCHES) else _cause_of(found).text


def _kind(found: Break) -> str:
    return _BRANCHES[0] if found.reason.startswith(_BRANCHES) else found.reason.partition("\n")[0]


def _sites(breaks: Iterable[Break]) -> dict[_Site, list[Break]]:
    """Dynamo gives no place when it gives up a whole frame, though another test may have one."""
    causes = {found: _cause_of(found) for found in breaks}
    placed = {_gist(found) for found in causes if found.place}
    sites = defaultdict(list)
    for found, cause in causes.items():
        if cause.place:
            position, _, function = cause.place.rpartition(" in ")
            file, _, line = position.rpartition("/")[2].partition(":")
            sites[_Site(_kind(found), file, line, function)].append(found)
        elif _gist(found) not in placed:
            sites[_Site(_gist(found), "", "", "")].append(found)
    return sites


def _sites_of(name: str, compiled: Compiled) -> dict[_Site, list[Break]]:
    return _sites(Break(name, reason, place) for reason, place in compiled.breaks)


def _unmatched(now: dict[_Site, list[Break]], then: dict[_Site, list[Break]]) -> list[_Site]:
    """Each of the base's sites accounts for one with its cause, the likeliest first.

    Lines shift and helpers are renamed, so the place only decides which site is the new one.
    """

    def likeness(pair: tuple[_Site, _Site]) -> tuple[bool, ...]:
        new, old = pair
        return new.function == old.function, new.file == old.file, new.line == old.line

    mine, theirs = ({site: set(map(_gist, each[site])) for site in each} for each in (now, then))
    pairs = [(new, old) for new in now for old in then if mine[new] & theirs[old]]
    left, spare = dict.fromkeys(now), set(then)
    for new, old in sorted(pairs, key=likeness, reverse=True):
        if new in left and old in spare:
            del left[new]
            spare.remove(old)
    return list(left)
