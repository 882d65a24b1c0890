"""Hold a failure against the base's: call by call, statement by statement, and by its size."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from compileci.causes import mismatch
from compileci.causes.cause import Cause, causes_of, every_cause_of, joined
from compileci.causes.scrub import scrub
from compileci.protocol import sentences
from compileci.protocol.differences import CallKind, Difference, MismatchRecord, Size
from compileci.protocol.names import without_private
from compileci.results.outcomes import Error, Result
from compileci.triage.subjects import own_name

#: How much larger an error may be and still be no worse: in the very same call, which has the
#: same seed, and where it is a matter of rounding or the call has other sizes or numbers.
_SAME_CALL, _LIKE_CALL = 1.1, 2.0
_LONG_NUMBER = re.compile(r"\d+\.\d{10,}(?:e-?\d+)?")


@dataclass(frozen=True)
class Fault:
    """One thing that has gone wrong in a test: an error, or one difference of one call."""

    #: What must be the same on the base: the subject, and the cause or the check and its path.
    what: tuple[str, ...]
    cause: Cause
    kind: CallKind | None = None
    arguments: tuple[str, ...] = ()
    #: Tells apart calls with the same `arguments`.
    number: int = 0
    statement: str = ""
    difference: Difference | None = None

    @property
    def call(self) -> str:
        """In words."""
        return sentences.of_call(self.cause.subject, self.arguments)

    def is_in_the_call_of(self, other: Fault) -> bool:
        """Whether both calls have the same dtypes, shapes and numbers."""
        mine, theirs = ((f.what[0], f.kind, f.arguments) for f in (self, other))
        return self.kind is not None and mine == theirs

    def is_no_worse_than(self, other: Fault) -> bool:
        """Given one with the same `what`."""
        mine, theirs = self.difference, other.difference
        is_exact = self.kind is None or self.is_in_the_call_of(other)
        if mine and theirs and mine.size and theirs.size:
            return _is_no_larger(mine.size, theirs.size, is_exact=is_exact)
        if mine and theirs and is_exact and scrub(mine.expected) == scrub(theirs.expected):
            return scrub(mine.got) == scrub(theirs.got)
        return True


def faults_of(result: Result, causes: Iterable[Cause] | None = None) -> list[Fault]:
    """Those of all its attempts, or those that have one of these causes."""
    wanted = set(causes_of(result) if causes is None else causes)
    return [f for cause in every_cause_of(result) if cause in wanted for f in _faults(cause)]


def why_new(result: Result, causes: list[Cause], base: Result) -> str | None:
    """None if the base fails wherever this test does, in the same way and no less."""
    mine, theirs = faults_of(result, causes), faults_of(base)
    for fault in mine:
        if not any(other.what == fault.what for other in theirs):
            return f"the base fails with another cause: {joined(causes_of(base))}"
        if why := _why_not_among(fault, theirs):
            return why
        if len(paths := _paths(fault, mine)) > len(_paths(fault, theirs)):
            return f"the base fails like this in fewer than all of {', '.join(sorted(paths))}"
    for subject in sorted({cause.subject for cause in every_cause_of(result) if cause in causes}):
        if _has_spread((result.tally or {}).get(subject, {}), (base.tally or {}).get(subject, {})):
            return f"the base fails too, but gets a call of {subject} right that is now wrong"
    if base.is_order_dependent and result.attempts > 1 and not result.is_order_dependent:
        return "the base fails it only after other tests, and the change also alone"
    return None


def _faults(cause: Cause) -> Iterator[Fault]:
    subject = without_private(own_name(cause.subject))
    error = cause.error
    if isinstance(record := cause.excerpt, MismatchRecord):
        for call in record.calls:
            for found in call.differences:
                what = subject, call.runner, found.check, without_private(found.path)
                where = error.statement if error else ""
                yield Fault(what, cause, call.kind, call.arguments, call.number, where, found)
    elif error is None:
        yield Fault((subject, cause.lasting_text), cause)
    else:
        in_its_call = Fault((), cause, error.kind, error.arguments, statement=error.statement)
        for name, difference in _measured(cause, error):
            yield replace(in_its_call, what=(subject, name), difference=difference)


def _measured(cause: Cause, error: Error) -> Iterator[tuple[str, Difference | None]]:
    """What has failed, and by how much, if the error is a test's own comparison."""
    if error.mismatch or error.kind:
        yield cause.lasting_text, None
        return
    for item, text in error.comparisons or [(mismatch.item_in(error.message), error.message)]:
        if size := mismatch.size_in(text):
            # Without a range, only the gap itself can be compared.
            yield f"values {item}", Difference("values", size=replace(size, span=1, integers=False))
        elif error.comparisons:
            yield f"{scrub(text)} {item}", None
        elif bound := mismatch.bound_in(text):
            size = Size(gap=bound[1], span=1, integers=False, wrong=1, elements=1)
            yield bound[0], Difference("values", size=size)
        else:  # a cause leaves out the digits of a long number
            numbers = (f"{float(each):.2g}" for each in _LONG_NUMBER.findall(text))
            yield cause.lasting_text, Difference("numbers", ", ".join(numbers))


def _why_not_among(fault: Fault, theirs: list[Fault]) -> str | None:
    # Where the base has failed in this very call, no other call speaks for it.
    in_the_call = [other for other in theirs if fault.is_in_the_call_of(other)]
    in_the_call = [other for other in in_the_call if other.number == fault.number] or in_the_call
    alike = [other for other in in_the_call or theirs if other.what == fault.what]
    if alike and all(_are_two_helpers(fault.cause, other.cause) for other in alike):
        return f"the base fails in another function, which is still there: {alike[0].cause.text}"
    alike = [other for other in alike if _is_of_a_kind(fault.kind, other.kind)]
    if not alike:
        return f"the base fails like this only in other calls than {fault.call}"
    here = [other for other in alike if _is_one_statement(fault.statement, other.statement)]
    if not here:
        return f"the base fails at another statement: {alike[0].statement}"
    if any(map(fault.is_no_worse_than, here)):
        return None
    assert here[0].difference
    return f"it is worse than on the base, which has {_briefly(here[0].difference)}"


def _paths(fault: Fault, faults: list[Fault]) -> set[str]:
    """A private attribute may have been renamed, but two of them are not one."""
    return {each.difference.path for each in faults if each.difference and each.what == fault.what}


def _briefly(difference: Difference) -> str:
    if not (size := difference.size):
        return sentences.of_difference(difference)
    text = f"{size.wrong:,} of {size.elements:,} elements off by up to {size.distance:.6g}"
    return f"{text}, at {list(size.index)}" if size.index else text


def _are_two_helpers(mine: Cause, theirs: Cause) -> bool:
    """As opposed to one that has been renamed, split off or merged into its caller."""
    return mine.has_beside_it(theirs.text) and theirs.has_beside_it(mine.text)


def _is_of_a_kind(mine: CallKind | None, theirs: CallKind | None) -> bool:
    """A change may give a function one more flag or a module one more tensor, or take one away."""
    if mine is None or theirs is None:
        return True
    return (
        mine.grad_enabled == theirs.grad_enabled
        and _one_is_in_the_other(mine.flags, theirs.flags)
        and _one_is_in_the_other(mine.tensors, theirs.tensors)
    )


def _one_is_in_the_other(*both: Sequence[object]) -> bool:
    fewer, more = sorted(both, key=len)
    rest = iter(more)
    return all(each in rest for each in fewer)


def _is_one_statement(mine: str, theirs: str) -> bool:
    """A report without statements has only its causes to be matched by."""
    return not (mine and theirs) or without_private(mine) == without_private(theirs)


def _is_no_larger(mine: Size, theirs: Size, *, is_exact: bool) -> bool:
    is_exact = is_exact and not mismatch.is_rounding(mine)
    slack = _SAME_CALL if is_exact else _LIKE_CALL
    gap, gap_before = mine.distance, theirs.distance
    if theirs.gap is None and mine.gap is None:  # one old NaN must not hide all the rest
        gap, gap_before = mine.finite_gap, theirs.finite_gap
    is_further = gap > slack * gap_before and gap / mine.span > slack * gap_before / theirs.span
    is_wider = mine.wrong * theirs.elements > slack * theirs.wrong * mine.elements
    is_elsewhere = False
    if is_exact and mine.extent and theirs.extent and mine.elements == theirs.elements:
        margin = (slack - 1) * (theirs.extent[1] - theirs.extent[0])
        first, last = theirs.extent[0] - margin, theirs.extent[1] + margin
        is_elsewhere = not first <= mine.extent[0] <= mine.extent[1] <= last
    is_graver = mismatch.grade(mine) > mismatch.grade(theirs)
    return not (is_further or is_wider or is_elsewhere or is_graver)


def _has_spread(mine: dict[str, tuple[int, int]], theirs: dict[str, tuple[int, int]]) -> bool:
    """Whether a call fails more often than on the base, and is right less often."""
    for call, (made, failed) in mine.items():
        made_before, failed_before = theirs.get(call, (0, 0))
        if failed > failed_before and made - failed < made_before - failed_before:
            return True
    return False
