"""The ledger's rules: why a call was not compared, and when a cell's numbers cannot be trusted."""

from __future__ import annotations

from collections.abc import Mapping

from compileci.protocol.counts import SubjectCounts

#: A cell that loses a larger share of its chosen calls is incomplete.
MAX_LOST_SHARE = 0.05
#: Why a call was not compared, by field of `SubjectCounts`. A subject gets the first reason that
#: applies to one of its calls.
REASONS = {
    "left_out": "left out for lack of time",
    "failed": "failed to compile",
    "not_recorded": "the eager pass could not record the call",
    "lost": "arguments differed between the passes",
    "left_to_eager": "left to eager",
    "unrepeatable": "eager does not repeat its result",
    "other_draws": "draws other random numbers when compiled",
    "untried_sizes": "branches on sizes in a way that cannot all be tried",
    "not_saved": "needs a saved call, and has none that fits",
    "not_in_this_mode": "eager raises under the cell's autocast or without gradients",
    "second_order": "differentiated twice, which this backend cannot",
    "unreadable": "arguments too large or unreadable",
    "own_compiler": "only under or after the test's own compiler or transform",
    "own_break": "the test's own callback or mock breaks the graph",
    "wide_fixture": "only in a fixture of a wider scope",
    "other_thread": "in another thread than the test's",
    "checked": "in a `compile_check` that compiled nothing",
    "no_operator": "no tensor operator, or no tensor to compare",
    "elsewhere": "no tensor on the cell's device",
    "raised": "only calls that raise",
    "inside": "only inside another subject",
    "over_budget": "beyond max_compiles, with no new line or kind of tensor",
}
#: The reasons of calls that leave nothing to compare by themselves.
NOT_DUE = ("raised", "inside")
#: The reasons with which compiled code may be wrong where no other call would show it.
_BLIND_SPOTS = REASONS.keys() - {*NOT_DUE, "failed", "no_operator", "over_budget", "left_out"}
NEVER_CALLED = "never called"
#: In place of that, where a test that has not run may call the subject.
NOT_CALLED_HERE = "not called by the tests that ran"
#: The reason in a report that has no counts by reason.
_UNKNOWN = "called, but never compared on its own"
#: Every reason in words, in the order in which they are shown.
IN_ORDER = (NEVER_CALLED, *REASONS.values(), _UNKNOWN)


def count_due(counts: SubjectCounts) -> int:
    """Count the calls that could have been compared. The title's share is of these."""
    return counts.calls - sum(getattr(counts, name) for name in NOT_DUE)


def count_checked(counts: SubjectCounts) -> int:
    """Count the calls that were compiled, or that a compiled call stands for."""
    return count_compilable(counts) + counts.over_budget


def count_compilable(counts: SubjectCounts) -> int:
    """Count the calls that were compiled, or would have been with more time."""
    return counts.compared + counts.failed + counts.left_out


def count_blind_spots(counts: SubjectCounts) -> dict[str, int]:
    """Count, by the reason in words, the calls that nothing stands for."""
    return {
        text: number
        for name, text in REASONS.items()
        if name in _BLIND_SPOTS and (number := getattr(counts, name))
    }


def adds_up(counts: SubjectCounts) -> bool:
    """Return whether every call was compared, or has exactly one reason why not."""
    return counts.calls == counts.compared + sum(getattr(counts, name) for name in REASONS)


def why_not_compared(counts: SubjectCounts) -> str | None:
    """Return why no call of a subject was compared, or None if one was."""
    if counts.compared:
        return None
    if not counts.calls:
        return NEVER_CALLED
    return next((text for name, text in REASONS.items() if getattr(counts, name)), _UNKNOWN)


def group_uncompared(subjects: Mapping[str, SubjectCounts]) -> dict[str, list[str]]:
    """Return the subjects that were not compared, by the reason."""
    found: dict[str, list[str]] = {text: [] for text in IN_ORDER}
    for name, counts in subjects.items():
        if reason := why_not_compared(counts):
            found[reason].append(name)
    return {reason: names for reason, names in found.items() if names}


def describe_excess_loss(subjects: Mapping[str, SubjectCounts]) -> str | None:
    """Return a sentence about the lost calls if they make the cell incomplete, or else None."""
    lost = sum(counts.lost for counts in subjects.values())
    chosen = sum(counts.chosen for counts in subjects.values())
    if lost <= MAX_LOST_SHARE * chosen:
        return None
    worst = sorted(
        (name for name in subjects if subjects[name].lost), key=lambda n: -subjects[n].lost
    )
    return (
        f"{lost:,} of its {chosen:,} chosen calls had other arguments in the compiled pass than in "
        f"the eager pass, most of them calls of {', '.join(worst[:3])}. Their tests use the clock, "
        "unseeded randomness or what an earlier run has left"
    )
