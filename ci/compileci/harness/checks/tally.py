"""Count a test's calls, so that one which is right on the base is not excused with its like."""

from __future__ import annotations

from dataclasses import dataclass, field

from compileci.harness.calls import records
from compileci.harness.calls.records import CallLabel


@dataclass
class Tally:
    """Two calls count as one if their kinds, shapes and numbers are the same."""

    #: By subject and a digest of the call, how often it was made and how often it failed.
    counts: dict[str, dict[str, list[int]]] = field(default_factory=dict)

    def made(self, call: CallLabel) -> None:
        """Count a call that is about to be checked."""
        self._counts_of(call)[0] += 1

    def failed(self, call: CallLabel) -> None:
        """Count a call that has differed from eager, or has raised an error that eager does not."""
        self._counts_of(call)[1] += 1

    def _counts_of(self, call: CallLabel) -> list[int]:
        digest = records.short_digest((call.kind, call.arguments))
        return self.counts.setdefault(call.subject, {}).setdefault(digest, [0, 0])
