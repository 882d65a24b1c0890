"""Hold each test's calls against the ledger of the base, or of trunk's last run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from compileci.protocol import coverage
from compileci.protocol.counts import SubjectCounts

#: One test's calls, by subject.
Ledger = Mapping[str, SubjectCounts]
#: Why a test has not come to all its calls. Known failures quote these words.
FAILS_EAGERLY = "its test fails without compiling"
STOPS_EARLY = "its test fails before the call"
SKIPPED = "its test is skipped"
UNWATCHED = "its test has a profiler of its own"


def find_losses(
    before: Ledger, now: Ledger, why_it_stopped: str | None
) -> Iterator[tuple[str, str]]:
    """Yield each subject of which a test has checked fewer calls than before, with the reason.

    A test that runs to its end and simply makes fewer calls has lost nothing: somebody edited it.
    """
    for subject, had in before.items():
        has = now.get(subject, SubjectCounts())
        if coverage.count_checked(has) >= coverage.count_checked(had):
            continue
        old, new = coverage.count_blind_spots(had), coverage.count_blind_spots(has)
        grown = [reason for reason, number in new.items() if number > old.get(reason, 0)]
        if grown and coverage.count_compilable(has) < coverage.count_compilable(had):
            yield subject, grown[0]
        elif why_it_stopped:
            yield subject, why_it_stopped
