"""Gather, for each subject, what its tests have recorded about compiling it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from compileci.protocol import coverage
from compileci.protocol.counts import CompileWork, SubjectCounts
from compileci.results.compile_counts import Break, CallInTest, Repeats
from compileci.results.header import CompiledSubject
from compileci.results.outcomes import Result

_FRAME = re.compile(r'File "(.*)", line \d+ in (\w+)')


def breaks_of(result: Result) -> tuple[Break, ...]:
    """Return the graph breaks that a test has shown."""
    return result.graphs.breaks if result.graphs else ()


def repeats_of(result: Result) -> tuple[Repeats, ...]:
    """Return a test's calls that were made again."""
    return result.graphs.repeated if result.graphs else ()


def list_costly_places(result: Result) -> list[tuple[str, str]]:
    """Return the subject and the place of each graph break and failed guard of a test."""
    costs: list[Break | Repeats | CallInTest] = [*breaks_of(result), *repeats_of(result)]
    return [(each.subject, each.place) for each in [*costs, *result.compiled_calls] if each.place]


def has_recompiled(result: Result) -> bool:
    """Return whether a repeat of one of a test's calls has compiled again."""
    return any(each.recompiles for each in repeats_of(result))


def recompiling_in_test(result: Result) -> set[str]:
    """Return the subjects that have compiled again among the test's own calls."""
    return {call.subject for call in result.compiled_calls if call.guard}


class Costs(NamedTuple):
    """The work and the recompiles of one subject, in all tests of a cell."""

    work: CompileWork = CompileWork()
    #: The recompiles of its repeated calls, or None if none could be repeated.
    recompiles: int | None = None


def costs_of(results: Mapping[str, Result]) -> dict[str, Costs]:
    """Return the costs of each subject that has made a graph."""
    work: dict[str, CompileWork] = defaultdict(CompileWork)
    recompiles: dict[str, int] = defaultdict(int)
    for result in results.values():
        for name, _, each in result.graphs.work if result.graphs else ():
            work[name] = work[name].plus(each)
        most = {(r.subject, r.way, r.call): r.recompiles for r in sorted(repeats_of(result))}
        for (name, _, _), number in most.items():
            recompiles[name] += number
    return {name: Costs(work[name], recompiles.get(name)) for name in sorted({*work, *recompiles})}


def counts_of(results: Mapping[str, Result]) -> dict[str, SubjectCounts]:
    """Return the summed ledger of each watched subject that these tests call."""
    found: dict[str, SubjectCounts] = defaultdict(SubjectCounts)
    for result in results.values():
        for name, counts in (result.reach or {}).items():
            found[name] = found[name].plus(counts)
    return dict(found)


def ledger_of(result: Result) -> dict[str, SubjectCounts]:
    """Return a test's calls by subject. All of a subject's `compile_check` calls count as one."""
    checked = result.graphs.subjects if result.graphs and result.status == "passed" else ()
    return {name: SubjectCounts(calls=1, compared=1) for name, _ in checked} | (result.reach or {})


def has_blind_spots(result: Result) -> bool:
    """Return whether a test may have made a call that no compared call stands for."""
    has_gaps = any(map(coverage.count_blind_spots, (result.reach or {}).values()))
    return has_gaps or result.is_unwatched or result.skips_a_subtest


def subjects_in_crashes(
    results: Mapping[str, Result], places: Mapping[str, str]
) -> dict[str, SubjectCounts]:
    """Return a failed call for each subject on the stack of a test whose process died.

    The test's own counts have died with its process.
    """
    stacks = (
        failure.text for each in results.values() for failure in each.failures if failure.death
    )
    frames = {frame for stack in stacks for frame in _FRAME.findall(stack)}
    found = {}
    for name, place in places.items() if frames else ():
        file, function = place.rpartition(":")[0], name.rpartition(".")[2]
        if (file, function) in frames or (function[:1].isupper() and (file, "forward") in frames):
            found[name] = SubjectCounts(calls=1, failed=1)
    return found


def uncompared_subjects(results: Mapping[str, Result]) -> dict[str, SubjectCounts]:
    """Return the subjects that are called and never compared.

    A subject that fails to compile is not among them, as that fails its test.
    """
    called = counts_of(results).items()
    return {
        name: each for name, each in called if each.calls and not coverage.count_compilable(each)
    }


def compiled_subjects(results: Mapping[str, Result]) -> dict[str, CompiledSubject]:
    """Return the subjects that the compiler got through. The others' breaks are unknown."""
    counts = counts_of(results)
    names = {n for n, each in counts.items() if each.compared or each.left_to_eager}
    breaks: dict[str, set[Break]] = defaultdict(set)
    signatures: dict[str, dict[str, bool]] = defaultdict(dict)
    repeated: dict[str, set[Repeats]] = defaultdict(set)
    code = code_of(results)
    for result in results.values():
        if not result.graphs:
            continue
        for name, _ in result.graphs.subjects:
            if result.status == "passed" or (name in counts and not counts[name].failed):
                names.add(name)
        for found in result.graphs.breaks:
            breaks[found.subject].add(found)
        for call in result.graphs.repeated:
            repeated[call.subject].add(call)
        for name, signature, is_whole in result.graphs.signatures:
            signatures[name][signature] = signatures[name].get(signature, True) and is_whole
    return {
        name: CompiledSubject(
            compared=name in counts and counts[name].compared > 0,
            breaks=sorted(breaks[name]),
            signatures=signatures[name],
            repeated=sorted(repeated[name]),
            code=sorted(code[name]),
        )
        for name in sorted(names)
    }


def code_of(results: Mapping[str, Result]) -> dict[str, set[tuple[str, str]]]:
    """Return the `CompiledSubject.code` of each subject."""
    found = defaultdict(set)
    for result in results.values():
        for name, function, digest in result.graphs.code if result.graphs else ():
            found[name].add((function, digest))
    return found


def merge_subject(parts: Iterable[CompiledSubject]) -> CompiledSubject:
    """Merge what several shards have seen of one subject."""
    compared, breaks, signatures = False, set(), dict[str, bool]()
    repeated: set[Repeats] = set()
    code: set[tuple[str, str]] = set()
    for part in parts:
        code |= set(part.code)
        repeated |= set(part.repeated)
        compared |= part.compared
        breaks |= set(part.breaks)
        for signature, is_whole in part.signatures.items():
            signatures[signature] = signatures.get(signature, True) and is_whole
    return CompiledSubject(
        compared=compared,
        breaks=sorted(breaks),
        signatures=signatures,
        repeated=sorted(repeated),
        code=sorted(code),
    )
