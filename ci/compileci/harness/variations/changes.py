"""One way to vary a call, and how several are applied together."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.copying import with_tensors
from compileci.harness.values.tensors import is_inexact
from compileci.harness.values.walking import tensors_in


class Stage(enum.IntEnum):
    """Changes are applied in this order, so that a later one keeps what an earlier one did."""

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
class Change:
    """`apply` leaves its call as it is. It may raise if the change does not fit the call."""

    name: str
    stage: Stage
    apply: Callable[[Call], Call] = lambda call: call
    #: Fields of `Modes`.
    modes: dict[str, Any] = field(default_factory=dict)
    #: How often the call is made on the same objects. The last result counts.
    times: int = 1


@dataclass(frozen=True)
class Variation:
    """A saved call, changed."""

    original: Call
    original_modes: Modes
    changes: tuple[Change, ...] = ()

    @property
    def name(self) -> str:
        """For a reader."""
        return (
            ", ".join(filter(None, (each.name for each in self.changes))) or "the test's own call"
        )

    @property
    def modes(self) -> Modes:
        """Those to make it under."""
        changed = {key: value for each in self.changes for key, value in each.modes.items()}
        return replace(self.original_modes, **changed)

    @property
    def times(self) -> int:
        """As for a change."""
        return max((each.times for each in self.changes), default=1)

    def call(self) -> Call:
        """The same each time. It shares its unchanged tensors with the original."""
        call = self.original
        with torch.inference_mode(False), torch.enable_grad():
            for change in sorted(self.changes, key=lambda change: change.stage):
                try:
                    call = change.apply(call)
                except Exception as error:
                    raise MisfitError(change.name) from error
        return call

    def plus(self, *changes: Change) -> Variation:
        """With more changes."""
        return replace(self, changes=(*self.changes, *changes))

    def without(self, change: Change) -> Variation:
        """With one change less."""
        return replace(self, changes=tuple(each for each in self.changes if each is not change))


def given_tensors(call: Call) -> list[torch.Tensor]:
    """Its dense tensors, without those of modules."""
    arguments = [*call.args, *call.kwargs.values()]
    found = tensors_in([each for each in arguments if not isinstance(each, torch.nn.Module)])
    return [t for t in found if t.layout == torch.strided and not (t.is_nested or t.is_quantized)]


def with_changed(
    call: Call, chosen: Iterable[torch.Tensor], change: Callable[[torch.Tensor], torch.Tensor]
) -> Call:
    """`change` gets and gives plain tensors. Each keeps its class and its need of a gradient."""
    changed = {id(t): like(t, change(t.detach().as_subclass(torch.Tensor))) for t in chosen}
    return with_replaced(call, changed)


def with_replaced(call: Call, by_id: dict[int, torch.Tensor]) -> Call:
    """With new containers and objects, around the old tensors and these."""
    given = call.args, call.kwargs
    args, kwargs = with_tensors(given, (by_id.get(id(t), t) for t in tensors_in(given)))
    return Call(*args, **kwargs)


def like(old: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """A tensor that can take the old one's place."""
    requires_grad = old.requires_grad and is_inexact(data)
    new = torch.Tensor._make_subclass(type(old), data, requires_grad)
    vars(new).update(vars(old))
    return new.clone() if requires_grad and not old.is_leaf else new


def on_tensors(
    name: str, stage: Stage, which: int | None, change: Callable[[torch.Tensor], torch.Tensor]
) -> Change:
    """A change of one of the given tensors, or with None of all."""

    def apply(call: Call) -> Call:
        tensors = given_tensors(call)
        return with_changed(call, tensors if which is None else [tensors[which]], change)

    return Change(name if which is None else f"{name} in tensor {which + 1}", stage, apply)


def each_and_all(call: Call) -> list[int | None]:
    """The values for `which`: all tensors, and of several each of the first few."""
    count = len(given_tensors(call))
    return [None, *range(min(count, 3))] if count > 1 else [None] * count
