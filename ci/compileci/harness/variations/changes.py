"""Define one way to vary a call, and apply several together."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.replacing import given_tensors, map_tensors
from compileci.protocol.diffing import Rank


class Stage(enum.IntEnum):
    """The order in which changes are applied, so that a later one keeps what an earlier one did."""

    SCALARS = enum.auto()
    SIZES = enum.auto()
    DTYPES = enum.auto()
    VALUES = enum.auto()
    SHRINKING = enum.auto()
    LAYOUTS = enum.auto()
    SHARING = enum.auto()
    MODES = enum.auto()


class MisfitError(Exception):
    """A change cannot be made to a call."""


@dataclass(frozen=True)
class CallChange:
    """One way to vary a call. `apply` returns a new call, and may raise if it does not fit."""

    name: str
    stage: Stage
    apply: Callable[[Call], Call] = lambda call: call
    #: The fields of `Modes` to replace.
    modes: dict[str, Any] = field(default_factory=dict)
    #: How often the call is made on the same objects. The last result counts.
    times: int = 1
    rank: Rank = Rank.ORDINARY


@dataclass(frozen=True)
class Variation:
    """A saved call, and the changes to make to it."""

    original: Call
    original_modes: Modes
    changes: tuple[CallChange, ...] = ()

    @property
    def name(self) -> str:
        """Return the names of the changes, for a reader."""
        return (
            ", ".join(filter(None, (each.name for each in self.changes))) or "the test's own call"
        )

    @property
    def modes(self) -> Modes:
        """Return the modes to make the call under."""
        changed = {key: value for each in self.changes for key, value in each.modes.items()}
        return replace(self.original_modes, **changed)

    @property
    def times(self) -> int:
        """Return how often the call is made on the same objects."""
        return max((each.times for each in self.changes), default=1)

    def make_call(self) -> Call:
        """Return the changed call, the same each time. Unchanged tensors are the original's."""
        call = self.original
        with torch.inference_mode(False), torch.enable_grad():
            for change in sorted(self.changes, key=lambda change: change.stage):
                try:
                    call = change.apply(call)
                except Exception as error:
                    raise MisfitError(change.name) from error
        return call

    def with_changes(self, *changes: CallChange) -> Variation:
        return replace(self, changes=(*self.changes, *changes))

    def without_change(self, change: CallChange) -> Variation:
        return replace(self, changes=tuple(each for each in self.changes if each is not change))


def tensor_change(
    name: str,
    stage: Stage,
    which: int | None,
    change: Callable[[torch.Tensor], torch.Tensor],
    rank: Rank = Rank.ORDINARY,
) -> CallChange:
    """Return a change of the given tensor with the index `which`, or of all if that is None."""

    def apply(call: Call) -> Call:
        tensors = given_tensors(call)
        return map_tensors(call, tensors if which is None else [tensors[which]], change)

    name = name if which is None else f"{name} in tensor {which + 1}"
    return CallChange(name, stage, apply, rank=rank)


def tensor_choices(call: Call) -> list[int | None]:
    """Return the values for `which`: None for all tensors, and of several the first indices."""
    count = len(given_tensors(call))
    return [None, *range(min(count, 3))] if count > 1 else [None] * count
