"""Compare two outcomes of one call, path by path."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from compileci.harness.calls.observation import ERROR, GRADIENT, RESULT, Outcome, brief, is_same
from compileci.harness.spec import Tolerance
from compileci.harness.values import closeness
from compileci.harness.values.arrays import Array, Store
from compileci.harness.values.contents import Label
from compileci.protocol.differences import Difference

#: Comparing takes many times a tensor's memory, so a large one is first tried in pieces.
_PIECE = 1 << 20
_ABSENT = Label("nothing")

#: By path. An alias is listed under its result's path, after `ALIAS`.
Found = dict[str, list[Difference]]
ALIAS = "<alias>"


@dataclass(frozen=True)
class Comparison:
    """The rules for one call."""

    store: Store
    tolerance: Tolerance | None = None
    #: Gives the outcome in another precision, if there can be one.
    reference: Callable[[], Outcome | None] = lambda: None
    reference_is_narrower: bool = False
    #: Arguments that differed before the call, and so say nothing afterwards.
    ignored: Collection[str] = ()

    def differences(self, actual: Outcome, expected: Outcome) -> Found:
        """Where eager raises, any error will do."""
        if actual.error or expected.error:
            missing = Difference("missing error", "no error", (expected.error or "")[:200])
            return {} if actual.error and expected.error else {ERROR: [missing]}
        found: Found = {}
        for path in {**expected.values, **actual.values}:
            got, want = actual.values.get(path, _ABSENT), expected.values.get(path, _ABSENT)
            if not (is_same(got, want) or path in self.ignored) and (
                differences := self._of_values(path, got, want)
            ):
                found[path] = [_placed(difference, path) for difference in differences]
        for path in sorted(expected.detached - actual.detached):
            if isinstance(actual.values.get(path), Array):
                difference = Difference("requires_grad", "True", "False")
                found.setdefault(path, []).append(_placed(difference, path))
        for result, given in sorted(actual.aliases ^ expected.aliases):
            where = result.removeprefix(RESULT)
            if (result, given) in actual.aliases:
                difference = Difference("extra alias", got=given, path=where)
            else:
                difference = Difference("lost alias", expected=given, path=where)
            if result in actual.values and result in expected.values:
                found.setdefault(ALIAS + result, []).append(difference)
        return found

    def _of_values(self, path: str, got: Any, want: Any) -> list[Difference]:
        is_gradient = path.startswith(GRADIENT) or path.endswith(".grad")
        if is_gradient and _ABSENT in (got, want):  # compiled code gives zeros for "none"
            present = want if got is _ABSENT else got
            zeros = self._tensor(present)
            if zeros is not None:
                pair = (torch.zeros_like(zeros), zeros)[:: 1 if got is _ABSENT else -1]
                return self._of_tensors(path, *pair)
        if isinstance(got, Array) and isinstance(want, Array):
            return self._of_arrays(path, got, want, layout=not is_gradient)
        if isinstance(got, Label) or isinstance(want, Label):
            return [Difference("structure", brief(got), brief(want))]
        if type(got) is not type(want):
            return [Difference("type", _type_name(got), _type_name(want))]
        if isinstance(want, (float, complex)):
            return list(closeness.differences(got, want, self.tolerance, self._rules(path)))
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
        if got.numel() > _PIECE and got.shape == want.shape and self._agree_in_pieces(got, want):
            return []
        return list(closeness.differences(got, want, self.tolerance, self._rules(path)))

    def _agree_in_pieces(self, got: torch.Tensor, want: torch.Tensor) -> bool:
        """So plainly that no piece asks for a reference."""
        asked: list[bool] = []
        rules = closeness.Rules(reference=lambda: asked.append(True))
        pieces = zip(got.flatten().split(_PIECE), want.flatten().split(_PIECE), strict=True)
        return not any(
            list(closeness.differences(a, b, self.tolerance, rules)) or asked for a, b in pieces
        )

    def _rules(self, path: str) -> closeness.Rules:
        def reference() -> Any:
            outcome = self.reference()
            value = outcome.values.get(path) if outcome else None
            return value if isinstance(value, (float, complex)) else self._tensor(value)

        return closeness.Rules(False, reference, self.reference_is_narrower)

    def _tensor(self, value: Any) -> torch.Tensor | None:
        return value.values(self.store) if isinstance(value, Array) else None


def _type_name(value: Any) -> str:
    return value.type_name if isinstance(value, Array) else type(value).__name__


def _placed(difference: Difference, path: str) -> Difference:
    if path.startswith(RESULT):
        return dataclasses.replace(difference, path=path.removeprefix(RESULT))
    part = "gradient" if path.startswith(GRADIENT) else "input"
    return dataclasses.replace(difference.of(part), path=path.removeprefix(GRADIENT))
