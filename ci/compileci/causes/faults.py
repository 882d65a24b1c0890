"""Split a cause into the single things that have gone wrong."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from compileci.causes import identity, mismatch
from compileci.causes.cause import Cause, causes_of, every_cause_of
from compileci.causes.scrub import scrub
from compileci.protocol import sentences
from compileci.protocol.differences import CallKind, Difference, MismatchRecord, MismatchSize
from compileci.protocol.names import unqualified_name, without_private
from compileci.results.outcomes import Error, Result

_LONG_NUMBER = re.compile(r"\d+\.\d{10,}(?:e-?\d+)?")


@dataclass(frozen=True)
class Fault:
    """One thing that has gone wrong in a test: an error, or one difference of one call."""

    #: What must be the same on the base: the subject, and the cause or the check and its path.
    key: tuple[str, ...]
    cause: Cause
    kind: CallKind | None = None
    arguments: tuple[str, ...] = ()
    #: Tells apart calls with the same `arguments`.
    number: int = 0
    statement: str = ""
    difference: Difference | None = None

    @property
    def call(self) -> str:
        """Return the failing call in words."""
        return sentences.describe_call(self.cause.subject, self.arguments)


def faults_of(result: Result, causes: Iterable[Cause] | None = None) -> list[Fault]:
    """Return the faults of all a test's attempts, or only the faults with these causes."""
    wanted = set(causes_of(result) if causes is None else causes)
    return [f for cause in every_cause_of(result) if cause in wanted for f in faults_in(cause)]


def faults_in(cause: Cause) -> Iterator[Fault]:
    """Split a cause into its calls, checks and parts."""
    subject = without_private(unqualified_name(cause.subject))
    error = cause.error
    if isinstance(record := cause.excerpt, MismatchRecord):
        for call in record.calls:
            for found in call.differences:
                key = subject, call.runner, found.check, without_private(found.path)
                where = error.statement if error else ""
                yield Fault(key, cause, call.kind, call.arguments, call.number, where, found)
    elif error is None:
        yield Fault((subject, identity.without_helpers(cause)), cause)
    else:
        in_its_call = Fault((), cause, error.kind, error.arguments, statement=error.statement)
        for name, difference in _keys_and_differences(cause, error):
            yield replace(in_its_call, key=(subject, name), difference=difference)


def _keys_and_differences(cause: Cause, error: Error) -> Iterator[tuple[str, Difference | None]]:
    """Yield what has failed in an error, and by how much if it is a test's own comparison."""
    if error.mismatch or error.kind:
        yield identity.without_helpers(cause), None
        return
    for item, text in error.comparisons or [(mismatch.item_in(error.message), error.message)]:
        if size := mismatch.size_in(text):
            # Without a range, only the gap itself can be compared.
            yield f"values {item}", Difference("values", size=replace(size, span=1, integers=False))
        elif error.comparisons:
            yield f"{scrub(text)} {item}", None
        elif bound := mismatch.bound_in(text):
            size = MismatchSize(gap=bound[1], span=1, integers=False, wrong=1, elements=1)
            yield bound[0], Difference("values", size=size)
        else:  # a cause leaves out the digits of a long number
            numbers = (f"{float(each):.2g}" for each in _LONG_NUMBER.findall(text))
            yield (
                identity.without_helpers(cause, cause.printout or None),
                Difference("numbers", ", ".join(numbers)),
            )
