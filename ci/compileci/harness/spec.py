"""Define what a test passes to a check, and the errors that a check raises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from compileci.protocol import sentences
from compileci.protocol.differences import MismatchRecord
from compileci.protocol.kinds import KINDS

_FAMILIES = dict.fromkeys(kind.family for kind in KINDS.values() if kind.family)
#: What a test can ask of its cell with the marker `compileci_needs`.
NEEDS = (*KINDS, *_FAMILIES, "fuser", "gradients", "second_order", "accelerator")


class Call:
    """The arguments of one call."""

    #: The error that eager is expected to raise, if `raising` has made this call.
    raises: type[Exception] | None = None

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    def raising(self, error: type[Exception] = Exception) -> Call:
        """Return the same call, expected to raise this type in eager and any error compiled."""
        if not (isinstance(error, type) and issubclass(error, Exception)):
            raise TypeError(f"raising() takes a class of exception, not {error!r}")
        call = Call(*self.args, **self.kwargs)
        call.raises = error
        return call

    def with_arguments(self, /, *args: Any, **kwargs: Any) -> Call:
        """Return a call with other arguments, which is expected to raise if this one is."""
        call = Call(*args, **kwargs)
        call.raises = self.raises
        return call


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """A limit on rounding: each element must have `|compiled - eager| <= atol + rtol * |eager|`."""

    reason: str
    atol: float = 0.0
    rtol: float = 0.0

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a tolerance needs a reason")
        if not (0 <= self.atol < float("inf") and 0 <= self.rtol < 1):
            raise ValueError("atol must be finite and 0 or more; rtol must be from 0 to below 1")


@dataclass(frozen=True, kw_only=True)
class GraphBudget:
    """The most graphs and graph breaks that all calls together may cause."""

    graphs: int = 1
    breaks: int = 0


class Mismatch(AssertionError):
    """A compiled call disagreed with the eager one."""

    #: The record that the report keeps. The message says the same to a reader of pytest's output.
    record: MismatchRecord | None = None

    @classmethod
    def from_record(cls, record: MismatchRecord) -> Mismatch:
        """Make the error for a subject's differing calls."""
        error = cls(sentences.describe_mismatch(record))
        error.record = record
        return error


class NotCompiled(AssertionError):
    """A call ran without the compiler, so agreeing with eager proves nothing."""


class OverBudget(AssertionError):
    """A function made more graphs, or more graph breaks, than its budget allows."""
