"""Compare two outcomes of one call, path by path."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from compileci.harness.calls.outcome import (
    ABSENT,
    GLOBAL,
    GRADIENT,
    RESULT,
    Outcome,
    Part,
    brief,
    is_same,
)
from compileci.harness.calls.replay import Replay
from compileci.harness.spec import Tolerance
from compileci.harness.values import closeness
from compileci.harness.values.arrays import Array, Store
from compileci.harness.values.contents import Label
from compileci.harness.values.rounding import Reference
from compileci.protocol.differences import MISSING_ERROR, Difference

#: In `Comparison.found`, the key of a missing error, and the prefix of the keys of aliases.
_ERROR, _ALIAS = "<error>", "<alias>"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What a comparison asks for. The defaults are the strictest."""

    parts: Collection[Part] = tuple(Part)
    #: Replaces the rules for rounding.
    tolerance: Tolerance | None = None
    #: Whether strides must be eager's. Those of a gradient never need be.
    layout: bool = True
    #: Whether a result must not require a gradient where eager's does not.
    requires_grad: bool = True
    #: The paths to leave out, such as those of arguments that differed before the call.
    ignored: Collection[str] = ()
    #: Has the tensors of an outcome that comes from another process.
    store: Store | None = None


@dataclass
class Comparison:
    """How a compiled run differs from the eager one."""

    actual: Outcome
    expected: Outcome
    rules: Rules
    #: The differences that count so far, by path.
    found: dict[str, list[Difference]]
    #: The paths that were not compared, or whose differences are noise.
    dropped: set[str] = field(default_factory=set)
    #: Whether some were dropped because the config has drawn other random numbers than eager.
    has_other_draws: bool = False

    def differences(self, *parts: Part) -> list[Difference]:
        """Return the differences in these parts, or else in all."""
        found = (difference for each in self.found.values() for difference in each)
        return [each for each in found if not parts or Part.of_difference(each) in parts]

    def drop(self, paths: Iterable[str]) -> None:
        self.dropped.update(paths)
        self.found = {path: each for path, each in self.found.items() if path not in self.dropped}

    @property
    def has_compared_values(self) -> bool:
        """Return whether any of the values that the call has made counts."""
        paths = set(self.expected.made_values) - self.dropped
        return any(Part.of_path(path) in self.rules.parts for path in paths)

    @property
    def has_dropped_every_tensor(self) -> bool:
        """Return whether the call made tensors, and none of them could be compared."""
        products = self.expected.products
        return bool(products) and self.dropped.issuperset(products)


def compare(
    actual: Outcome, expected: Outcome, rules: Rules, replay: Replay | None = None
) -> Comparison:
    """Compare a compiled run with the eager one. Where eager raises, any error will do.

    With a `replay`, values that may be wrong are also held against eager in another precision.
    """
    comparison = Comparison(actual, expected, rules, {}, set(rules.ignored))
    found = comparison.found
    if actual.error or expected.error:
        if not (actual.error and expected.error):
            found[_ERROR] = [Difference(MISSING_ERROR, "no error", (expected.error or "")[:200])]
        elif Part.GLOBALS in rules.parts and actual.raises_like(expected):
            found |= _setting_differences(actual, expected)
        return comparison
    values = _ValueComparer(expected, rules, replay)
    for path in {**expected.values, **actual.values}:
        got, want = actual.values.get(path, ABSENT), expected.values.get(path, ABSENT)
        if is_same(got, want) or path in rules.ignored or Part.of_path(path) not in rules.parts:
            continue
        if differences := values.differences(path, got, want):
            found[path] = [_placed(difference, path) for difference in differences]
    for path, difference in _requires_grad_differences(actual, expected, rules):
        if Part.of_path(path) in rules.parts and path not in rules.ignored:
            found.setdefault(path, []).append(_placed(difference, path))
    if Part.ALIASING in rules.parts:
        found |= _alias_differences(actual, expected)
    if Part.GLOBALS in rules.parts:
        found |= _setting_differences(actual, expected)
    return comparison


def _setting_differences(actual: Outcome, expected: Outcome) -> dict[str, list[Difference]]:
    """Compare the settings of torch that either run has changed."""
    names = sorted(actual.changed_settings | expected.changed_settings)
    values = ((name, actual.settings.get(name), expected.settings.get(name)) for name in names)
    return {
        GLOBAL + name: [Difference("global setting", str(got), str(want), f"torch's {name}")]
        for name, got, want in values
        if got != want
    }


def _requires_grad_differences(
    actual: Outcome, expected: Outcome, rules: Rules
) -> Iterator[tuple[str, Difference]]:
    for path in sorted(expected.detached - actual.detached):
        if rules.requires_grad and isinstance(actual.values.get(path), Array):
            yield path, Difference("requires_grad", "True", "False")
    for path in sorted(expected.switched ^ actual.switched):
        words = ("switched", "left it as it was")
        yield (
            path,
            Difference("requires_grad", *(words if path in actual.switched else words[::-1])),
        )


def _alias_differences(actual: Outcome, expected: Outcome) -> dict[str, list[Difference]]:
    found: dict[str, list[Difference]] = {}
    for result, given in sorted(actual.aliases ^ expected.aliases):
        where, other = result.removeprefix(RESULT), given.removeprefix(RESULT)
        check = "result alias" if given.startswith(RESULT) else "alias"
        if (result, given) in actual.aliases:
            difference = Difference(f"extra {check}", got=other, path=where)
        else:
            difference = Difference(f"lost {check}", expected=other, path=where)
        if result in actual.values and result in expected.values:
            found.setdefault(_ALIAS + result, []).append(difference)
    return found


def _placed(difference: Difference, path: str) -> Difference:
    """Say in a difference which part it is in, and where."""
    if path.startswith(RESULT):
        return dataclasses.replace(difference, path=path.removeprefix(RESULT))
    if path.startswith(GLOBAL):
        return dataclasses.replace(difference.prefixed("global"), path=path.removeprefix(GLOBAL))
    part = "gradient" if path.startswith(GRADIENT) else "input"
    return dataclasses.replace(difference.prefixed(part), path=path.removeprefix(GRADIENT))


@dataclass
class _ValueComparer:
    """Compares the two values at a path. It makes the reference once, and only if needed."""

    expected: Outcome
    rules: Rules
    replay: Replay | None

    def differences(self, path: str, got: Any, want: Any) -> list[Difference]:
        is_gradient = path.startswith(GRADIENT) or path.endswith(".grad")
        if is_gradient and ABSENT in (got, want):  # compiled code gives zeros for "none"
            present = self._tensor(want if got is ABSENT else got)
            if present is not None:
                zeros = torch.zeros_like(present)
                return self._of_tensors(
                    path, *((zeros, present) if got is ABSENT else (present, zeros))
                )
        if isinstance(got, Array) and isinstance(want, Array):
            return self._of_arrays(path, got, want, layout=self.rules.layout and not is_gradient)
        if isinstance(got, Label) or isinstance(want, Label):
            return [Difference("structure", brief(got), brief(want))]
        if type(got) is not type(want):
            return [Difference("type", _type_name(got), _type_name(want))]
        if isinstance(want, (float, complex)):
            reference = functools.partial(self._reference_at, path)
            return closeness.of_numbers(got, want, self.rules.tolerance, reference)
        return [Difference("value", brief(got), brief(want))]

    def _of_arrays(self, path: str, got: Array, want: Array, *, layout: bool) -> list[Difference]:
        if got.type_name != want.type_name and not path.startswith(GRADIENT):
            return [Difference("type", got.type_name, want.type_name)]
        found = []
        if got.device != want.device:
            found.append(Difference("device", got.device, want.device))
        if layout and got.shape == want.shape and got.layout != want.layout:
            found.append(Difference("layout", f"strides {got.strides}", str(want.strides)))
        if (got.digest, got.dtype, got.shape) == (want.digest, want.dtype, want.shape):
            return found
        mine, theirs = self._tensor(got), self._tensor(want)
        if mine is None or theirs is None:
            return [*found, Difference("values", "other values", "left it as it was")]
        return found + self._of_tensors(path, mine, theirs)

    def _of_tensors(self, path: str, got: torch.Tensor, want: torch.Tensor) -> list[Difference]:
        reference = functools.partial(self._reference_at, path)
        return closeness.of_tensors(got, want, self.rules.tolerance, reference)

    @functools.cached_property
    def _reference(self) -> Outcome | None:
        return self.replay.reference(self.expected) if self.replay else None

    def _reference_at(self, path: str) -> Reference | None:
        value = self._reference.values.get(path) if self._reference else None
        value = value if isinstance(value, (float, complex)) else self._tensor(value)
        if value is None or self.replay is None:
            return None
        is_narrower = self.replay.other_precision.is_narrower
        values = closeness.as_double(value)
        return Reference(values, is_narrower, self.replay.reference_lacks_autocast)

    def _tensor(self, value: Any) -> torch.Tensor | None:
        return value.values(self.rules.store) if isinstance(value, Array) else None


def _type_name(value: Any) -> str:
    return value.type_name if isinstance(value, Array) else type(value).__name__
