"""Count a test's calls, so that one which is right on the base is not excused with its like."""

from __future__ import annotations

from dataclasses import dataclass, field

from compileci.harness.calls import describe
from compileci.protocol.differences import CallKind


@dataclass
class Tally:
    """Two calls count as one if their kinds, shapes and numbers are the same."""

    #: By subject and a digest of the call, how often it was made and how often it failed.
    counts: dict[str, dict[str, list[int]]] = field(default_factory=dict)

    def made(self, subject: str, kind: CallKind, arguments: tuple[str, ...]) -> None:
        """Before a call is checked."""
        self._of(subject, kind, arguments)[0] += 1

    def failed(self, subject: str, kind: CallKind, arguments: tuple[str, ...]) -> None:
        """After it has differed from eager, or has raised an error that eager does not."""
        self._of(subject, kind, arguments)[1] += 1

    def _of(self, subject: str, kind: CallKind, arguments: tuple[str, ...]) -> list[int]:
        call = describe.signature((kind, arguments))
        return self.counts.setdefault(subject, {}).setdefault(call, [0, 0])
