"""Read what compiling a test has given: its graphs, graph breaks, recompiles and work."""

from __future__ import annotations

import sys
from typing import NamedTuple

from compileci.protocol.counts import (
    CompiledCalls,
    CompileWork,
    GraphBreak,
    RepeatedCall,
    TestCounts,
)


class Break(NamedTuple):
    """One graph break, as one test has seen it. See `protocol.counts.GraphBreak`."""

    subject: str
    reason: str
    #: `file:line in function`, or nothing.
    place: str
    column: int = 0
    gives_up: bool = False
    warms_up: bool = False
    uses_files: bool = False


class Repeats(NamedTuple):
    """A call that was made again. See `protocol.counts.RepeatedCall`."""

    subject: str
    call: str
    repeats: int
    recompiles: int
    guard: str = ""
    #: `file:line in function`, or nothing.
    place: str = ""
    way: str = ""
    test: str = ""
    is_global: bool = False


class CallInTest(NamedTuple):
    """A call as its test has made it. See `protocol.counts.CompiledCall`."""

    subject: str
    #: Tells the call from the others of its subject in its test.
    number: str
    series: str
    keys: tuple[str, ...]
    graphs: int
    total: int
    guard: str = ""
    #: `file:line in function`, or nothing.
    place: str = ""


class Graphs(NamedTuple):
    """The graphs, graph breaks and counts that compiling a test has given."""

    function: str
    graphs: int
    breaks: tuple[Break, ...]
    #: Each subject that was given to the compiler, with its graphs.
    subjects: tuple[tuple[str, int], ...] = ()
    #: A subject, a digest of a call's arguments, and whether that call had no graph break.
    signatures: tuple[tuple[str, str, bool], ...] = ()
    repeated: tuple[Repeats, ...] = ()
    #: A subject, a digest of a call's arguments, and what compiling that call has made.
    work: tuple[tuple[str, str, CompileWork], ...] = ()
    #: A subject, and a file whose code was compiled with it.
    traced: tuple[tuple[str, str], ...] = ()
    #: A subject, and digests of the name and the bytecode of a function that was compiled with it.
    code: tuple[tuple[str, str, str], ...] = ()
    #: A subject, and the `CallKind.dtypes` of a call of it that was compared.
    dtypes: tuple[tuple[str, str], ...] = ()
    #: A subject of `compile_check`, its public module, and the `file:line` of its definition.
    homes: tuple[tuple[str, str, str], ...] = ()
    #: The subjects of `compile` patterns that the test's uses of `compile_check` call.
    in_checks: tuple[str, ...] = ()
    #: A subject, a file, and the lines of it that the subject's failed calls have run.
    ran: tuple[tuple[str, str, tuple[int, ...]], ...] = ()


def parse_graphs(stats: TestCounts) -> Graphs:
    function, graphs = str(stats["function"]), int(stats["graphs"])
    breaks = (parse_break(found, function) for found in stats["graph_breaks"])
    by_subject = stats.get("subjects", {function: graphs})
    subjects = ((str(name), int(number)) for name, number in by_subject.items())
    signatures = (
        (str(name), str(signature), bool(is_whole))
        for name, calls in stats.get("signatures", {}).items()
        for signature, is_whole in calls.items()
    )
    work = (
        (
            str(name),
            str(call),
            CompileWork(*(int(counts.get(key, 0)) for key in CompileWork._fields)),
        )
        for name, calls in stats.get("work", {}).items()
        for call, counts in calls.items()
    )
    traced = (
        (str(name), sys.intern(file))
        for name, files in stats.get("traced", {}).items()
        for file in files
    )
    code = (
        (str(name), sys.intern(function), sys.intern(digest))
        for name, functions in stats.get("code", {}).items()
        for function, digest in functions.items()
    )
    dtypes = (
        (str(name), sys.intern(each))
        for name, found in stats.get("dtypes", {}).items()
        for each in found
    )
    homes = (
        (str(name), sys.intern(module), sys.intern(place))
        for name, (module, place) in stats.get("homes", {}).items()
    )
    ran = (
        (str(name), sys.intern(file), tuple(map(int, lines)))
        for name, files in stats.get("ran", {}).items()
        for file, lines in files.items()
    )
    repeated = map(_parse_repeats, stats.get("repeated", ()))
    return Graphs(
        function,
        graphs,
        tuple(breaks),
        tuple(subjects),
        tuple(signatures),
        tuple(repeated),
        tuple(work),
        tuple(traced),
        tuple(code),
        tuple(dtypes),
        tuple(homes),
        tuple(map(str, stats.get("in_checks", ()))),
        tuple(ran),
    )


def parse_break(found: GraphBreak, subject: str = "") -> Break:
    return Break(
        str(found.get("subject", subject)),
        str(found["reason"]),
        str(found.get("where", "")),
        int(found.get("column", 0)),
        bool(found.get("gives_up")),
        bool(found.get("warms_up")),
        bool(found.get("uses_files")),
    )


def _parse_repeats(found: RepeatedCall) -> Repeats:
    return Repeats(
        str(found["subject"]),
        str(found["call"]),
        int(found["repeats"]),
        int(found["recompiles"]),
        str(found["guard"]),
        str(found["where"]),
        str(found.get("way", "")),
        str(found.get("test", "")),
        bool(found.get("is_global")),
    )


def parse_calls(found: CompiledCalls) -> tuple[CallInTest, ...]:
    """Read the calls. In a carried result, one that tracing did not compile has only counts."""
    return tuple(
        CallInTest(
            sys.intern(subject),
            sys.intern(number),
            sys.intern(call.get("series", "")),
            tuple(map(sys.intern, call.get("keys", ()))),
            int(call.get("graphs", 0)),
            int(call.get("total", 0)),
            str(call.get("guard", "")),
            str(call.get("where", "")),
        )
        for subject, calls in found.items()
        for number, call in calls.items()
    )
