"""Count a subject's graph breaks, and match them with the base's though the code has moved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compileci.causes.cause import Cause, cause_of_graph_break
from compileci.causes.identity import graph_break_key
from compileci.causes.messages import break_kind
from compileci.results.compile_counts import Break


class Site(NamedTuple):
    """The position of one graph break, which dynamo may word differently for each call."""

    kind: str
    #: The file's name without its folder, which depends on the machine.
    file: str = ""
    function: str = ""
    line: str = ""
    column: int = 0


def group_by_site(breaks: Iterable[Break]) -> dict[Site, list[Break]]:
    """Group graph breaks by source position.

    Dynamo gives no place when it gives up a whole frame, though another test may have one.
    """
    causes = {found: cause_of([found]) for found in breaks}
    placed = {graph_break_key(found) for found in causes if found.place}
    sites = defaultdict(list)
    for found, cause in causes.items():
        if cause.place:
            position, _, function = cause.place.rpartition(" in ")
            file, _, line = position.rpartition("/")[2].partition(":")
            sites[Site(break_kind(found.reason), file, function, line, found.column)].append(found)
        elif graph_break_key(found) not in placed:
            sites[Site(graph_break_key(found))].append(found)
    return sites


def find_new_sites(
    breaks: Iterable[Break], earlier: Iterable[Break], *, same_build: bool
) -> list[list[Break]]:
    """Return the breaks of each site that no earlier site accounts for.

    Each earlier site accounts for one with its cause, the likeliest first. Lines shift and helpers
    are renamed, so the place only decides which site is the new one. A site that now leaves a whole
    function to eager is not the site that it was. Another build of torch may word a break
    otherwise, so between builds the function must do.
    """

    def likeness(pair: tuple[Site, Site]) -> tuple[bool, ...]:
        a, b = pair
        same_place = (
            a.function == b.function,
            a.file == b.file,
            a.line == b.line,
            a.column == b.column,
        )
        return bool(mine[a] & theirs[b]), *same_place

    now, then = group_by_site(breaks), group_by_site(earlier)
    mine, theirs = (
        {site: set(map(graph_break_key, each[site])) for site in each} for each in (now, then)
    )
    pairs = [
        (new, old)
        for new in now
        for old in then
        if mine[new] & theirs[old] or not (same_build or _are_in_two_functions(new, old))
        if gives_up(then[old]) or not gives_up(now[new])
    ]
    left, spare = dict(now), set(then)
    for new, old in sorted(pairs, key=likeness, reverse=True):
        if new in left and old in spare:
            del left[new]
            spare.remove(old)
    return list(left.values())


def _are_in_two_functions(one: Site, other: Site) -> bool:
    return bool(one.function and other.function) and one.function != other.function


def gives_up(alike: list[Break]) -> bool:
    """Return whether a site makes dynamo leave a whole function to eager."""
    return any(found.gives_up for found in alike)


def is_among(alike: list[Break], others: Iterable[Break]) -> bool:
    """Return whether other breaks have a site with this one's cause, in the same function."""

    def named(breaks: Iterable[Break]) -> set[tuple[str, str]]:
        return {
            (site.function, graph_break_key(each))
            for site, same in group_by_site(breaks).items()
            for each in same
        }

    return not named(alike).isdisjoint(named(others))


def cause_of(alike: list[Break]) -> Cause:
    """Return the cause of a site, in the wording that says the most."""
    causes = (cause_of_graph_break(found.reason, found.place, found.subject) for found in alike)
    return max(causes, key=lambda cause: len(cause.text))
