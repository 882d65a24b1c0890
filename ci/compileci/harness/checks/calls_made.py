"""Make the calls of one check, and keep all that comes of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from compileci.harness.calls import describe, origins
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.checks.tally import Tally
from compileci.harness.runners.base import NotApplicable
from compileci.protocol.differences import Difference, DifferingCall

#: Makes one call both ways, and says how they differ.
Check = Callable[[PairedCall], list[Difference]]


@dataclass
class CallsMade:
    """No failure stops the later calls, which may fail in another way."""

    subject: str
    tally: Tally
    differing: list[DifferingCall] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)
    skipped: list[NotApplicable] = field(default_factory=list)
    #: Those that were not expected to.
    raised_in_eager: list[PairedCall] = field(default_factory=list)

    def add(self, check: Check, pair: PairedCall) -> None:
        """Make a call."""
        call = self.subject, describe.kind_of(pair.call), describe.arguments(pair.call)
        self.tally.made(*call)
        try:
            self.add_differences(pair, check(pair))
        except NotApplicable as reason:
            self.skipped.append(reason)
        except EagerError as error:
            self.errors.append(error)
            if not pair.call.raises:
                self.raised_in_eager.append(pair)
        except Exception as error:
            origins.note(error, describe.origin(*call))
            self.errors.append(error)
            self.tally.failed(*call)

    def add_differences(self, pair: PairedCall, differences: list[Difference]) -> None:
        """Those of a call, if it has any."""
        if differences:
            self.differing.append(pair.record(differences))
            self.tally.failed(
                self.subject, describe.kind_of(pair.call), self.differing[-1].arguments
            )
