"""Compile a subject's calls in both trees, and say whether compiling has got worse."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from compileci.pipeline.diffing.pairing import list_lines, novel_first
from compileci.pipeline.diffing.sides import NEW, OLD, CallPair, Sides
from compileci.protocol.diffing import CompiledCalls
from compileci.results.compile_counts import Break, parse_break
from compileci.results.diffs import SubjectDiff
from compileci.triage import break_sites

#: The calls with a line of their own are compiled, and others up to this number.
_LEAST_CALLS = 2


def add_compiling(diff: SubjectDiff, sides: Sides, pairs: list[CallPair], root: Path) -> set[str]:
    """Fill in a subject's counts, and return the lines of its own path for compiling, if any.

    Only calls that both trees can make count, if there are such. An inner call is compiled as part
    of its caller, and not here.
    """
    returning = [p for p in pairs if not (p.facts[NEW].run.error or p.saved.is_inner)]
    shared = [p for p in returning if not (p.facts[OLD].run.error or p.facts[OLD].run.refused)]
    ordered, novel = novel_first(shared or returning, list_lines)
    chosen = ordered[: max(novel, _LEAST_CALLS)]
    calls = [[p.to_load[OLD] for p in chosen if shared], [p.to_load[NEW] for p in chosen]]
    has_own_path = any(facts.asks_if_compiling for pair in chosen for facts in pair.facts)
    old, new = sides.compile(calls, with_ranges=has_own_path)
    diff.breaks, diff.graphs, diff.recompiles = zip(_count(old), _count(new), strict=True)
    diff.compiled = "differs" if new.failure else "same" if new.compared else "not_compared"
    diff.failure = new.failure
    if shared:
        diff.worse = [line.replace(f"{root}{os.sep}", "") for line in _list_losses(old, new)]
    elif new.failure:
        diff.worse = [new.failure]
    return set(new.lines)


def _count(found: CompiledCalls) -> tuple[int | None, int | None, int | None]:
    """Count the graph breaks, the graphs and the recompiles, as far as they were measured."""
    if not (found.compared or found.graphs or found.breaks):
        return None, None, None
    recompiles = sum(map(bool, found.repeats.values())) if found.repeats else None
    return len(break_sites.group_by_site(_breaks_of(found))), found.graphs, recompiles


def _list_losses(old: CompiledCalls, new: CompiledCalls) -> Iterator[str]:
    if new.failure and not old.failure:
        yield new.failure
    if old.failure and not old.compared:
        return  # the base's counts are unknown
    has_begun_to_compile = new.compared and old.breaks and not old.compared
    sites = break_sites.find_new_sites(_breaks_of(new), _breaks_of(old), same_build=True)
    for cause in () if has_begun_to_compile else map(break_sites.cause_of, sites):
        yield f"new {cause.text}" + (f" at {cause.place}" if cause.place else "")
    if old.compared and not (new.compared or new.failure or sites):
        yield "it is no longer compiled at all"
    guards = [guard for key, guard in new.repeats.items() if guard and old.repeats.get(key) == ""]
    if guards:
        yield f"new recompile: {guards[0]}"
    elif new.compiles > old.compiles > 0 and len(new.breaks) == len(old.breaks):
        yield f"{new.compiles} of its calls need a new graph, and {old.compiles} did"


def _breaks_of(found: CompiledCalls) -> list[Break]:
    return [parse_break(each) for each in found.breaks]
