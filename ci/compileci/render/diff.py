"""Put a diff into words: for the terminal, and for the comment on a rewrite."""

from __future__ import annotations

from collections.abc import Iterator, Sized

from compileci.common.console import count
from compileci.protocol.diffing import Aspect
from compileci.render.markup import shorten
from compileci.results.diffs import Counts, Diff, Drift, EagerDiff, SubjectDiff

_WHAT = {
    Aspect.RESULT: "returns something else",
    Aspect.NOW_RAISES: "fails where it returned",
    Aspect.ARGUMENT: "leaves an argument otherwise",
    Aspect.GRADIENT: "has another gradient",
    Aspect.NOW_SHARES: "returns an argument's memory where it returned a copy",
    Aspect.NOW_COPIES: "returns a copy where it returned an argument's memory",
    Aspect.NOW_RETURNS: "returns where it raised",
    Aspect.ERROR_TYPE: "raises another type of error",
}
_COMPILED = {"same": "equals eager", "differs": "FAILS", "not_compared": "not compared"}
#: With more subjects than this, one that has nothing to tell gets a line.
_FEW = 6
_MAX_LISTED = 8


def terminal_lines(diff: Diff) -> Iterator[str]:
    """Yield the whole diff. The answer comes last, where a terminal leaves the reader."""
    is_long = len(diff.functions) > _FEW
    for each in reversed(diff.functions):
        is_quiet = each.eager != "differs" and not each.worse
        if not (each.calls or each.graphs[1]) or (is_long and is_quiet):
            counts = f"; {_describe_counts(each)}" if each.graphs[1] is not None else ""
            counts += "; compiling fails, as on the base" * bool(each.failure)
            yield f"{each.function}: eager {describe_eager(each)}{counts}"
            yield from _remark_lines(each, 1)
        else:
            yield from ["", *_subject_lines(each), ""]
    lists = {
        "CHANGED LINES that no compared call has run": diff.lines_not_run,
        "CHANGED INTERFACE, which other callers may notice": diff.interface,
        "TESTS that fail now, and pass with the base's code": diff.newly_failing,
        "INCOMPLETE": diff.problems,
    }
    for heading, items in lists.items():
        yield from [heading, *(f"  {item}" for item in items[:_MAX_LISTED])] if items else []
        yield from [f"  and {rest:,} more"] if (rest := len(items) - _MAX_LISTED) > 0 else []
    build = f"; {diff.config}, torch {diff.torch}" if diff.torch else ""
    yield f"{_answer(diff)} (against {diff.base[:12]}{build})"


def _answer(diff: Diff) -> str:
    functions = diff.functions
    numbers = [
        (sum(f.eager == "differs" for f in functions), "differs in eager", "differ in eager"),
        (sum(bool(f.worse) for f in functions), "compiles worse", "compile worse"),
        (sum(f.eager == "not_compared" for f in functions), "is not compared", "are not compared"),
        (
            sum(f.eager == "same" for f in functions),
            "is the same in eager",
            "are the same in eager",
        ),
    ]
    parts = [f"{count(n, 'function')} {one if n == 1 else many}" for n, one, many in numbers if n]
    remarked = [f for f in functions if any(r.kind == Aspect.RESULT for r in f.remarks)]
    lists: list[tuple[Sized, str, str]] = [
        (remarked, "other result", " not counted"),
        (diff.newly_failing, "test", " newly failing"),
        (diff.lines_not_run, "changed line", " not run"),
        (diff.interface, "change", " to the interface"),
        (diff.problems, "problem", ""),
    ]
    doubts = [f"{count(len(items), noun)}{rest}" for items, noun, rest in lists if items]
    if not (diff.changed_files or parts or doubts):
        return "The library's code has not changed"
    if not functions:
        files = ", ".join(diff.changed_files[:3])
        parts = ["nothing was compared" + f", as no call shows a change in {files}" * (not doubts)]
    is_whole = functions and not doubts and all(f.eager == "same" for f in functions)
    sign = "❌" if diff.has_got_worse else "✅" if is_whole else "⚠️"
    return f"{sign} {', '.join(parts + doubts)}"


def _subject_lines(subject: SubjectDiff) -> Iterator[str]:
    yield f"{subject.function}  {subject.place}".rstrip()
    yield f"  {_describe_counts(subject)}"
    yield from (f"  WORSE: {shorten(line, 300)}" for line in subject.worse)
    yield f"  compiled: {_COMPILED[subject.compiled]}"
    if subject.failure and subject.failure not in subject.worse:
        yield f"    {shorten(subject.failure, 300)} (the base fails too)"
    yield f"  eager: {describe_eager(subject)}"
    for drift in subject.differences:
        first, *rest = describe_drift(subject.function, drift)
        yield from [f"    {first}", *(f"      {line}" for line in rest)]
    yield from _remark_lines(subject, 2)


def _remark_lines(subject: SubjectDiff, most: int) -> Iterator[str]:
    for drift in sorted(subject.remarks, key=lambda each: each.kind != Aspect.RESULT)[:most]:
        given = _say_with(drift) if drift.variation else "for some inputs"
        values = " → ".join(shorten(each, 60) for each in (drift.before, drift.after))
        yield f"    not counted: {given}, it {_say_what(drift)}: {values}"


def _describe_counts(subject: SubjectDiff) -> str:
    def both(counts: Counts) -> str:
        return " → ".join("?" if each is None else str(each) for each in counts)

    return (
        f"graph breaks {both(subject.breaks)}, graphs {both(subject.graphs)}, "
        f"recompiles {both(subject.recompiles)}"
    )


def describe_eager(subject: EagerDiff) -> str:
    """Say whether a subject equals the base's in eager, on how many calls, and which are left."""
    tried = (
        f"{count(subject.calls, 'call')} of the tests and {count(subject.variations, 'variation')}"
    )
    tried += f" ({subject.left_out:,} more would take too long)" if subject.left_out else ""
    gaps = "; ".join(
        f"{reason} ({count(number, 'call')})" if number else reason
        for reason, number in subject.not_compared.items()
    )
    if subject.eager == "not_compared":
        return f"not compared, as {gaps}" + (f". No difference on {tried}" if subject.calls else "")
    words = (
        f"the same as before, on {tried}"
        if subject.eager == "same"
        else f"DIFFERS from before; tried {tried}"
    )
    return f"{words}. Not compared: {gaps}" if gaps else words


def describe_drift(function: str, drift: Drift) -> list[str]:
    """Say what has changed, for which input, and what each tree gives."""
    source = f"{_say_with(drift)}, in a call of" if drift.variation else "in a call of"
    return [
        f"It {_say_what(drift)}, {source} {drift.test}",
        shorten(_show_call(function.rpartition(".")[2], drift.arguments), 600),
        f"before: {drift.before}",
        f"after:  {drift.after}",
        *([drift.worst] if drift.worst else []),
        *([f"script: {drift.script}"] if drift.script else []),
    ]


def _show_call(name: str, arguments: list[str]) -> str:
    if arguments and arguments[0].partition("(")[0] == name:  # a module, which is called itself
        name, *arguments = arguments
    return f"{name}({', '.join(arguments)})"


def _say_with(drift: Drift) -> str:
    return drift.variation if drift.variation.startswith("with") else f"with {drift.variation}"


def _say_what(drift: Drift) -> str:
    has_a_place = drift.where not in ("", "result")
    return f"{_WHAT[drift.kind]} ({drift.where})" if has_a_place else _WHAT[drift.kind]
