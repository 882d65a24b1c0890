"""Record how a compiled call differed from the eager one. Causes are worked out from this."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

#: How many calls a report keeps whatever their differences, so that a reader sees how it began.
FIRST_CALLS = 8
#: The checks that compiled code raises where eager does, and draws anew where eager does.
MISSING_ERROR, SAME_DRAW = "missing error", "same draw"


@dataclass(frozen=True, kw_only=True)
class MismatchSize:
    """The measure of how far the values of two tensors are apart."""

    #: The difference at the worst element, or None if only one side is NaN or infinite there.
    gap: float | None
    #: The range of eager's values.
    span: float
    integers: bool
    #: How many elements are out of tolerance, of how many, and where the worst one is.
    wrong: int = 0
    elements: int = 0
    index: tuple[int, ...] = ()
    atol: float = 0.0
    rtol: float = 0.0
    #: The positions of the first and the last wrong element, counted through the whole tensor.
    extent: tuple[int, int] | None = None
    #: The largest finite difference, where `gap` is None.
    finite_gap: float = 0.0
    #: The next worst elements, each with its index, its value and eager's. They are only shown.
    more: tuple[tuple[tuple[int, ...], str, str], ...] = dataclasses.field(
        default=(), compare=False
    )

    @property
    def distance(self) -> float:
        """Return the gap as a number that can be compared."""
        return math.inf if self.gap is None else self.gap

    @property
    def is_one_level(self) -> bool:
        """Return whether integers are as close as they can be without being equal."""
        return self.integers and self.distance <= 1

    @property
    def severity(self) -> tuple[bool, float]:
        """Return a key that sorts sizes from harmless to gross."""
        return not self.is_one_level, self.distance / self.span


@dataclass(frozen=True)
class Difference:
    """One check that one call has failed."""

    #: The check's name, such as `values`, `dtype`, `input layout` or `gradient values`.
    check: str
    #: What each side had there, briefly. For values, the worst element.
    got: str = ""
    expected: str = ""
    #: The place in the result, such as `[0]['boxes']`. Empty for the result as a whole.
    path: str = ""
    size: MismatchSize | None = None

    def prefixed(self, part: str) -> Difference:
        """Return a copy whose check is prefixed with a part, such as `input` or `gradient`."""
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
    """The properties by which a compiler always tells the calls of one subject apart."""

    tensors: tuple[TensorKind, ...]
    #: The arguments that choose among branches: booleans, strings, None, enums and dtypes.
    flags: tuple[str, ...]
    grad_enabled: bool

    @property
    def dtypes(self) -> str:
        """Return the distinct dtypes of the tensors in their order, such as `uint8+float32`."""
        return "+".join(dict.fromkeys(tensor.dtype for tensor in self.tensors))


@dataclass(frozen=True, kw_only=True)
class DifferingCall:
    """A call, with all its differences."""

    differences: tuple[Difference, ...]
    #: The kind of call, or None if the report has only text. The fields below are then empty too.
    kind: CallKind | None = None
    #: The call's place among those of its subject, from 1.
    number: int = 0
    #: Tells apart the runners of a config that has several.
    runner: str = ""
    #: Each argument as it would be written, with a tensor as `dtype[shape]`.
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class MismatchRecord:
    """The calls of one subject that differed in one test."""

    subject: str
    calls: tuple[DifferingCall, ...]

    @property
    def differences(self) -> list[Difference]:
        """Return the differences of all calls."""
        return [difference for call in self.calls for difference in call.differences]

    def condensed(self) -> MismatchRecord:
        """Return a copy for a report, with fewer calls.

        It keeps the first calls, and the worst for each kind of call, check and path.
        """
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
