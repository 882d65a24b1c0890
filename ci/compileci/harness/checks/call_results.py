"""Make the calls of one check, and keep all that comes of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from compileci.harness.calls import origins
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.checks.tally import CallTally
from compileci.harness.runners.base import NotApplicable
from compileci.harness.spec import Mismatch
from compileci.harness.values.resizing import Shapes
from compileci.protocol.differences import Difference, DifferingCall, MismatchRecord


@dataclass
class CallResults:
    """The results of a check's calls. No failure stops later calls, which may fail otherwise."""

    tally: CallTally
    differing: list[DifferingCall] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)
    skipped: list[NotApplicable] = field(default_factory=list)
    #: The calls that raised in eager, though they were not expected to.
    raised_in_eager: list[PairedCall] = field(default_factory=list)
    #: The `CallRecord.other_shapes` of the first call that has any.
    other_shapes: Shapes = ()

    def list_errors(self, subject: str) -> list[BaseException]:
        """Return all errors, with one `Mismatch` for the differing calls first."""
        record = MismatchRecord(subject, tuple(self.differing))
        return [Mismatch.from_record(record), *self.errors] if self.differing else self.errors

    def check_call(self, pair: PairedCall, check: Callable[[PairedCall], list[Difference]]) -> bool:
        """Check one call, and keep its differences, its error or its reason to skip.

        Return whether the check has come to its end.
        """
        self.tally.count_call(pair.label)
        try:
            self.add_differences(pair, check(pair))
        except NotApplicable as reason:
            self.skipped.append(reason)
        except EagerError as error:
            self.errors.append(error)
            if not pair.call.raises:
                self.raised_in_eager.append(pair)
        except Exception as error:
            origins.note(error, pair.label.origin | {"runner": pair.runner.label})
            self.errors.append(error)
            self.tally.count_failure(pair.label)
        else:
            return True
        finally:
            self.other_shapes = self.other_shapes or pair.record.other_shapes
        return False

    def add_differences(self, pair: PairedCall, differences: list[Difference]) -> None:
        if differences:
            self.differing.append(pair.label.differing(differences, pair.runner.label))
            self.tally.count_failure(pair.label)
