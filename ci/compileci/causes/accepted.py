"""Record what a known failure has accepted: the kinds of call that fail, and how badly."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic import Field

from compileci.causes import mismatch
from compileci.causes.faults import Fault
from compileci.causes.scrub import scrub
from compileci.common.yamlfile import Section
from compileci.protocol.differences import CallKind, MismatchSize, TensorKind
from compileci.protocol.names import without_private

#: How far other processors and builds may move a fault. The entry stays, so this never adds up.
_SLACK = 1.1
#: Rounding moves further and in a few more elements, and so may another test's numbers.
_WIDE_SLACK, _STRAY_ELEMENTS = 2.0, 3


class Accepted(Section):
    """One way in which a test fails. A key that is left out allows anything."""

    #: The dtypes, ranks, layouts, flags and grad mode of a subject's call.
    call: str | None = None
    #: The test's own failing statement, with the variables of its loops, if there is no `call`.
    at: str | None = None
    #: What differs, and in which part of the result.
    check: str | None = None
    #: The largest finite gap, and the share of the elements that are wrong.
    off_by: float | None = Field(default=None, ge=0)
    share: float | None = Field(default=None, ge=0, le=1)
    #: Whether, beside `off_by`, an element may be NaN or infinite on only one side.
    non_finite: bool = False

    @classmethod
    def of(cls, fault: Fault) -> Accepted:
        """Return the narrowest item that allows a fault."""
        found: dict[str, object] = {}
        if fault.kind:
            found["call"] = _describe_kind(fault.kind)
        elif fault.statement:
            found["at"] = scrub(fault.statement)
        if fault.cause.error and fault.cause.error.mismatch:
            found["check"] = scrub(" ".join(fault.key[1:]))
        elif fault.key[-1].startswith("values "):  # an item of the test's own comparison
            found["check"] = scrub(fault.key[-1])
        if size := fault.difference and fault.difference.size:
            found |= {"off_by": float(f"{_finite_gap(size):.3g}"), "non_finite": size.gap is None}
            found |= {"share": float(f"{size.wrong / size.elements:.3g}")} if size.elements else {}
        return cls.model_validate(found)

    def allows(self, fault: Fault, *, in_the_same_test: bool) -> bool:
        """Return whether a fault is in this place, and no worse."""
        seen = Accepted.of(fault)
        size = fault.difference.size if fault.difference else None
        if size is None:
            return self.covers(seen, slack=1)
        if mismatch.is_rounding(size) and seen.share:
            strays = min(size.wrong, _STRAY_ELEMENTS) / size.elements
            seen = seen.model_copy(update={"share": max(seen.share - strays, 0)})
        is_steady = in_the_same_test and fault.kind and not mismatch.is_rounding(size)
        return self.covers(seen, slack=_SLACK if is_steady else _WIDE_SLACK)

    def covers(self, other: Accepted, slack: float = 1) -> bool:
        """Return whether this item allows all that another does, give or take the slack."""
        places = zip(self._place, other._place, strict=True)
        bounds = [(self.off_by, other.off_by), (self.share, other.share)]
        return (
            all(mine is None or _is_same_text(mine, theirs) for mine, theirs in places)
            and all(
                mine is None or (theirs is not None and theirs <= slack * mine)
                for mine, theirs in bounds
            )
            and (self.non_finite or self.off_by is None or not other.non_finite)
        )

    @property
    def _place(self) -> tuple[str | None, ...]:
        return self.call, self.at, self.check


def describe(faults: Iterable[Fault]) -> list[Accepted]:
    """Return the fewest items that allow all of these faults."""
    items = list(dict.fromkeys(map(Accepted.of, faults)))
    return [
        a
        for a in items
        if not any(b is not a and b._place == a._place and b.covers(a) for b in items)
    ]


def _is_same_text(mine: str, theirs: str | None) -> bool:
    return theirs is not None and without_private(scrub(mine)) == without_private(theirs)


def _finite_gap(size: MismatchSize) -> float:
    return size.finite_gap if size.gap is None else size.gap


def _describe_kind(kind: CallKind) -> str:
    words = [*map(_describe_tensor, kind.tensors), *kind.flags]
    return scrub(", ".join(words if kind.grad_enabled else [*words, "no_grad"])) or "no tensor"


def _describe_tensor(kind: TensorKind) -> str:
    layout = "" if kind.layout == "contiguous" else f" {kind.layout}"
    return f"{kind.dtype} {kind.rank}d{layout}{' requires_grad' * kind.requires_grad}"
