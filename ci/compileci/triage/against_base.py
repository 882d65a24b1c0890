"""Hold a failure against the base's: call by call, statement by statement, and by its size."""

from __future__ import annotations

from compileci.causes import identity, mismatch
from compileci.causes.cause import Cause, causes_of, every_cause_of, join_causes
from compileci.causes.faults import Fault, faults_of
from compileci.causes.scrub import scrub
from compileci.protocol import sentences
from compileci.protocol.differences import Difference, MismatchSize
from compileci.results.outcomes import Result

#: How much larger an error may be and still be no worse: in the very same call, and where it is
#: a matter of rounding or the call has other sizes or numbers.
_SAME_CALL, _LIKE_CALL = 1.1, 2.0
#: The allowance where eager's result is unchanged too, so that no series of changes can add up.
_SAME_VALUES = 1.001


def is_no_worse(fault: Fault, other: Fault) -> bool:
    """Return whether a fault is no worse than another with the same `key`."""
    mine, theirs = fault.difference, other.difference
    is_exact = fault.kind is None or identity.is_same_call(fault, other)
    if mine and theirs and mine.size and theirs.size:
        return _is_no_larger(mine.size, theirs.size, is_exact=is_exact)
    if mine and theirs and is_exact and scrub(mine.expected) == scrub(theirs.expected):
        return scrub(mine.got) == scrub(theirs.got)
    return True


def why_base_does_better(result: Result, causes: list[Cause], base: Result) -> str | None:
    """Say what the base gets right, or less wrong, of that which fails here with these causes.

    Unlike `why_new`, it holds nothing against a test that the base has simply not tried.
    """
    if base.status == "passed":
        return "it passes on the base with the same build"
    theirs = faults_of(base)
    for fault in faults_of(result, causes):
        alike = [other for other in theirs if _is_in_the_same_place(fault, other)]
        if alike and not any(is_no_worse(fault, other) for other in alike):
            assert alike[0].difference
            return f"it is worse than on the base, which has {_summarize(alike[0].difference)}"
    return _why_spread(result, causes, base)


def why_new(result: Result, causes: list[Cause], base: Result) -> str | None:
    """Return why a failure is new, or None if the base fails wherever it does, and no less."""
    mine, theirs = faults_of(result, causes), faults_of(base)
    for fault in mine:
        if not any(other.key == fault.key for other in theirs):
            if fault.cause.printout and fault.cause in causes_of(base):
                return "the base fails the same assertion with other values"
            return f"the base fails with another cause: {join_causes(causes_of(base))}"
        if why := _why_not_among(fault, theirs):
            return why
        if len(paths := _paths_of(fault, mine)) > len(_paths_of(fault, theirs)):
            return f"the base fails like this in fewer than all of {', '.join(sorted(paths))}"
    if why := _why_spread(result, causes, base):
        return why
    if base.is_order_dependent and result.attempts > 1 and not result.is_order_dependent:
        return "the base fails it only after other tests, and the change also alone"
    return None


def _why_spread(result: Result, causes: list[Cause], base: Result) -> str | None:
    """Return a reason if a call that the base gets right is now wrong."""
    for subject in sorted({cause.subject for cause in every_cause_of(result) if cause in causes}):
        if _has_spread((result.tally or {}).get(subject, {}), (base.tally or {}).get(subject, {})):
            return f"the base fails too, but gets a call of {subject} right that is now wrong"
    return None


def _is_in_the_same_place(fault: Fault, other: Fault) -> bool:
    """Return whether two faults are in the same call, or in a test's same comparison."""
    if fault.key != other.key or not identity.is_same_statement(fault.statement, other.statement):
        return False
    return (
        identity.is_same_call(fault, other)
        if fault.kind
        else bool(fault.difference and fault.difference.size)
    )


def _why_not_among(fault: Fault, theirs: list[Fault]) -> str | None:
    """Return why none of the base's faults accounts for this one, or None if one does."""
    # Where the base has failed in this very call, no other call speaks for it.
    in_the_call = [other for other in theirs if identity.is_same_call(fault, other)]
    in_the_call = [other for other in in_the_call if other.number == fault.number] or in_the_call
    alike = [other for other in in_the_call or theirs if other.key == fault.key]
    if alike and all(identity.are_in_two_helpers(fault.cause, other.cause) for other in alike):
        return f"the base fails in another function, which is still there: {alike[0].cause.text}"
    alike = [other for other in alike if identity.is_similar_call(fault.kind, other.kind)]
    if not alike:
        return f"the base fails like this only in other calls than {fault.call}"
    here = [
        other for other in alike if identity.is_same_statement(fault.statement, other.statement)
    ]
    if not here:
        return f"the base fails at another statement: {alike[0].statement}"
    if any(is_no_worse(fault, other) for other in here):
        return None
    assert here[0].difference
    return f"it is worse than on the base, which has {_summarize(here[0].difference)}"


def _paths_of(fault: Fault, faults: list[Fault]) -> set[str]:
    """Return the paths that share a fault's key.

    A private attribute may have been renamed, but two of them are not one.
    """
    return {each.difference.path for each in faults if each.difference and each.key == fault.key}


def _summarize(difference: Difference) -> str:
    if not (size := difference.size):
        return sentences.describe_difference(difference)
    text = f"{size.wrong:,} of {size.elements:,} elements off by up to {size.distance:.6g}"
    return f"{text}, at {list(size.index)}" if size.index else text


def _is_no_larger(mine: MismatchSize, theirs: MismatchSize, *, is_exact: bool) -> bool:
    """Return whether a difference is no further off, wider or graver, nor somewhere else.

    `is_exact` means that both are of the very same call.
    """
    is_exact = is_exact and not mismatch.is_rounding(mine)
    slack = _SAME_CALL if is_exact else _LIKE_CALL
    gap, gap_before = mine.distance, theirs.distance
    if theirs.gap is None and mine.gap is None:  # one old NaN must not hide all the rest
        gap, gap_before = mine.finite_gap, theirs.finite_gap
    is_further = gap > slack * gap_before and gap / mine.span > slack * gap_before / theirs.span
    if is_exact and mine.span == theirs.span and (mine.atol or mine.rtol):
        is_further |= gap > _SAME_VALUES * gap_before + mine.atol + mine.rtol * mine.span
    is_wider = mine.wrong * theirs.elements > slack * theirs.wrong * mine.elements
    is_elsewhere = False
    if is_exact and mine.extent and theirs.extent and mine.elements == theirs.elements:
        margin = (slack - 1) * (theirs.extent[1] - theirs.extent[0])
        first, last = theirs.extent[0] - margin, theirs.extent[1] + margin
        is_elsewhere = not first <= mine.extent[0] <= mine.extent[1] <= last
    is_graver = mismatch.grade(mine) > mismatch.grade(theirs)
    return not (is_further or is_wider or is_elsewhere or is_graver)


def _has_spread(mine: dict[str, tuple[int, int]], theirs: dict[str, tuple[int, int]]) -> bool:
    """Return whether a call fails more often than on the base, and is right less often."""
    for call, (made, failed) in mine.items():
        made_before, failed_before = theirs.get(call, (0, 0))
        if failed > failed_before and made - failed < made_before - failed_before:
            return True
    return False
