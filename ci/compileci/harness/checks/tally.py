"""Count a test's calls, so that one which is right on the base is not excused with its like."""

from __future__ import annotations

from dataclasses import dataclass, field

from compileci.harness.calls import records
from compileci.harness.calls.records import CallLabel


@dataclass
class CallTally:
    """Counts calls and their failures. Calls alike in kind, shapes and numbers share a count."""

    #: How often each call was made and how often it failed, by subject and a digest of the call.
    counts: dict[str, dict[str, list[int]]] = field(default_factory=dict)

    def count_call(self, call: CallLabel) -> None:
        """Count a call that is about to be checked."""
        self._counts_of(call)[0] += 1

    def count_failure(self, call: CallLabel) -> None:
        """Count a call that has differed from eager, or has raised an error that eager does not."""
        self._counts_of(call)[1] += 1

    def _counts_of(self, call: CallLabel) -> list[int]:
        digest = records.short_digest((call.kind, call.arguments))
        return self.counts.setdefault(call.subject, {}).setdefault(digest, [0, 0])
