"""How a compiled call differed from the eager one. Causes are worked out from these records."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

#: The calls that a report keeps whatever their differences, so that a reader sees how it began.
FIRST_CALLS = 8


@dataclass(frozen=True, kw_only=True)
class Size:
    """How far the values of two tensors are apart."""

    #: At the worst element. None if only one side is NaN or infinite there.
    gap: float | None
    #: The range of eager's values.
    span: float
    integers: bool
    #: The elements that are out of tolerance, of how many, and where the worst one is.
    wrong: int = 0
    elements: int = 0
    index: tuple[int, ...] = ()
    atol: float = 0.0
    rtol: float = 0.0
    #: The first and the last of those elements, counted through the whole tensor.
    extent: tuple[int, int] | None = None
    #: Beside a NaN or an infinity, the largest gap of the others.
    finite_gap: float = 0.0

    @property
    def distance(self) -> float:
        """The gap as a number that can be compared."""
        return math.inf if self.gap is None else self.gap

    @property
    def is_one_level(self) -> bool:
        """Whether integers are as close as they can be without being equal."""
        return self.integers and self.distance <= 1

    @property
    def severity(self) -> tuple[bool, float]:
        """Orders sizes from harmless to gross."""
        return not self.is_one_level, self.distance / self.span


@dataclass(frozen=True)
class Difference:
    """One check that one call has failed."""

    #: Such as `values`, `dtype`, `input layout` or `gradient values`.
    check: str
    #: What each side had there, briefly. For values, the worst element.
    got: str = ""
    expected: str = ""
    #: Where it is in the result, such as `[0]['boxes']`. Empty for the result as a whole.
    path: str = ""
    size: Size | None = None

    def of(self, part: str) -> Difference:
        """The same, as a check of an `input` or a `gradient`, say."""
        return dataclasses.replace(self, check=f"{part} {self.check}")


@dataclass(frozen=True, kw_only=True)
class TensorKind:
    """A tensor argument without its sizes and values."""

    dtype: str
    rank: int
    layout: str
    requires_grad: bool


@dataclass(frozen=True, kw_only=True)
class CallKind:
    """What a compiler always tells apart among the calls of one subject."""

    tensors: tuple[TensorKind, ...]
    #: The arguments that choose among branches: booleans, strings, None, enums and dtypes.
    flags: tuple[str, ...]
    grad_enabled: bool


@dataclass(frozen=True, kw_only=True)
class DifferingCall:
    """A call, with all its differences."""

    differences: tuple[Difference, ...]
    #: None if the report has only the text of its errors. The fields below are then empty too.
    kind: CallKind | None = None
    #: Counted from 1.
    number: int = 0
    #: Tells apart the runners of a config that has several.
    runner: str = ""
    #: Each as it would be written, with a tensor as `dtype[shape]`.
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class MismatchRecord:
    """The calls of one subject that differed in one test."""

    subject: str
    calls: tuple[DifferingCall, ...]

    @property
    def differences(self) -> list[Difference]:
        """Those of all calls."""
        return [difference for call in self.calls for difference in call.differences]

    def condensed(self) -> MismatchRecord:
        """For a report: the first calls, and the worst for each kind of call, check and path."""
        worst: dict[object, tuple[tuple[bool, float], int]] = {}
        for index, call in enumerate(self.calls):
            for difference in call.differences:
                key = (call.kind, call.runner, difference.check, difference.path)
                severity = difference.size.severity if difference.size else (False, 0.0)
                if key not in worst or severity > worst[key][0]:
                    worst[key] = severity, index
        kept = {index for _, index in worst.values()}.union(range(FIRST_CALLS))
        calls = tuple(call for index, call in enumerate(self.calls) if index in kept)
        return MismatchRecord(self.subject, calls)
