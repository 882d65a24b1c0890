"""Compare the base's run of a trial with the change's, though attributes may have been renamed."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import torch

from compileci.harness.calls import nudging
from compileci.harness.calls.comparison import Rules, compare
from compileci.harness.calls.outcome import ABSENT, GRADIENT, RESULT, Outcome, Part, brief, is_same
from compileci.harness.diffing.noise import numbers_of
from compileci.harness.diffing.varied_call import BACKWARD_ERROR, KeptRun, Noise
from compileci.harness.spec import Call
from compileci.harness.values import rounding
from compileci.harness.values.arrays import Array
from compileci.harness.values.contents import Label
from compileci.harness.values.plain import is_plain_data
from compileci.harness.values.tensors import briefly, has_values
from compileci.protocol.differences import Difference
from compileci.protocol.diffing import Aspect, TrialComparison, ValueChange

_RULES = Rules(parts=(Part.RESULT, Part.INPUTS, Part.GRADIENTS), layout=False, requires_grad=False)
_ASPECTS = {Part.RESULT: Aspect.RESULT, Part.INPUTS: Aspect.ARGUMENT}
#: A few nudges do not find the furthest that rounding can move an element.
_MARGIN = 8
#: A tensor is shown with its values up to so many elements.
_SHOWN_ELEMENTS = 24
_UNREPEATABLE = "eager does not repeat its result"
#: The types in which ordinary values do not overflow.
_WIDE = {torch.float32, torch.float64}


def compare_runs(old: KeptRun, new: KeptRun) -> TrialComparison:
    """Return where two runs that have both returned differ.

    Without their `noise`, the answer also has what may turn out to be rounding.
    """
    pair = _TwoRuns(old, new)
    changes = [*pair.list_value_changes(), *pair.list_alias_changes()]
    if not (changes and old.noise and new.noise):
        return TrialComparison(changes)
    if old.noise.undefined and old.is_a_variation:
        return TrialComparison(refused=old.noise.undefined)
    certain = [each for each in changes if each.paths[0] not in old.noise.unrepeatable]
    real = [each for each in certain if not pair.is_noise(each, old.noise, new.noise)]
    has_lost_a_tensor = any(c.paths[0] in old.outcome.products for c in changes if c not in certain)
    return TrialComparison(real, _UNREPEATABLE if has_lost_a_tensor and not real else "")


class _TwoRuns:
    def __init__(self, old: KeptRun, new: KeptRun) -> None:
        self._old, self._new = old, new
        #: The change's path for each of the base's that has another name there.
        self._renamed = _find_renames(old, new)

    def list_value_changes(self) -> Iterator[ValueChange]:
        old, new = self._old.outcome, self._new.outcome
        paths = dict.fromkeys(old.values)
        paths |= dict.fromkeys(self._path_on_base(path) for path in new.values)
        pairs = {path: self._values_at(path) for path in paths if self._is_compared(path)}
        before, after = (
            Outcome({path: pair[side] for path, pair in pairs.items() if pair[side] is not ABSENT})
            for side in (0, 1)
        )
        before.switched, after.switched = old.switched, set(map(self._path_on_base, new.switched))
        for path, found in compare(after, before, _RULES).found.items():
            yield self._describe(path, found)

    def list_alias_changes(self) -> Iterator[ValueChange]:
        """Yield the results that have begun or ceased to share memory with an argument."""
        old = self._old.outcome.aliases
        new = {(self._path_on_base(a), self._path_on_base(b)) for a, b in self._new.outcome.aliases}
        for result, given in sorted(old ^ new):
            values = [*self._values_at(result), *self._values_at(given)]
            if given.startswith(RESULT) or ABSENT in values:
                continue
            words = f"shares memory with {given}", "has memory of its own"
            did_share = (result, given) in old
            yield ValueChange(
                aspect=Aspect.NOW_COPIES if did_share else Aspect.NOW_SHARES,
                paths=(result, self._path_on_change(result)),
                inputs=(given, self._path_on_change(given)),
                before=words[not did_share],
                after=words[did_share],
            )

    def is_noise(self, change: ValueChange, old: Noise, new: Noise) -> bool:
        """Return whether rounding in either tree, or a pick among equals, explains a change."""
        is_a_gradient = change.aspect == Aspect.GRADIENT
        moved = [old.moved.get(change.paths[0], 0.0)]
        if not _has_lost_digits(old.floats, new.floats):  # else that is the change
            moved.append(new.moved.get(change.paths[1], 0.0))
        if any(each is None for each in moved):
            return True
        if not change.is_of_values:
            return False
        want, got = map(numbers_of, self._values_at(change.paths[0]))
        if want is None and got is None:
            return False
        if is_a_gradient and None in (want, got):  # autograd has not reached it
            zeros = torch.zeros_like(got if want is None else want)
            want, got = (zeros if each is None else each for each in (want, got))
        if want is None or got is None:
            return False
        has_picked = old.has_picked_among_equals or new.has_picked_among_equals
        is_an_index = want.dtype == torch.int64 and self._old.is_a_variation
        gaps = nudging.distance(got, want)
        must_stay_finite = is_a_gradient or (self._old.is_ordinary and old.floats <= _WIDE)
        if must_stay_finite and (want.isfinite() & ~got.isfinite()).any():
            return False
        if has_picked and (is_a_gradient or is_an_index):
            return True
        wrong = gaps > self._allowed(want, old.floats)
        if is_a_gradient or (self._old.is_a_variation and not self._old.has_finite_inputs):
            # Whether an infinity ends as NaN depends on how a formula is written.
            has_a_value = _is_finite(want) | (_is_finite(got) & (not is_a_gradient))
            wrong &= has_a_value
        real = wrong.clone()
        for each in moved:
            real &= gaps > _MARGIN * each  # type: ignore[operator]
        return bool(2 * real.sum() <= wrong.sum())

    def _allowed(self, want: torch.Tensor, floats: set[torch.dtype]) -> torch.Tensor | float:
        """Return the gaps that are too small to count, whatever their cause."""
        if want.dtype not in rounding.LIMITS:
            return 0.0
        used = (floats | self._old.given_floats) & rounding.LIMITS.keys()
        share = max(rounding.LIMITS[dtype].rtol for dtype in used or [want.dtype])
        wide = nudging.widened(want)
        sizes = wide.abs().nan_to_num(0.0, 0.0).clamp(min=rounding.usual_size(wide))
        return (2 * share * sizes if wide.any() else share) + torch.finfo(want.dtype).tiny

    def _path_on_change(self, path: str) -> str:
        return _translate(path, self._renamed)

    def _path_on_base(self, path: str) -> str:
        return _translate(path, {new: old for old, new in self._renamed.items()})

    def _values_at(self, path: str) -> tuple[Any, Any]:
        old, new = self._old.outcome.values, self._new.outcome.values
        return old.get(path, ABSENT), new.get(self._path_on_change(path), ABSENT)

    def _is_compared(self, path: str) -> bool:
        """Return whether a path holds what a caller may count on.

        An object may gain and lose attributes, and keep its state in other ways than before.
        """
        old, new, other = self._old, self._new, self._path_on_change(path)
        then, now = self._values_at(path)
        if path.startswith(GRADIENT):
            given = path.removeprefix(GRADIENT)
            is_shared = given in old.before and self._path_on_change(given) in new.before
            results = (old.outcome.values[each] for each in old.outcome.products)
            has_gradients = BACKWARD_ERROR not in old.outcome.values and all(
                map(_is_a_number, results)
            )
            return has_gradients and (is_shared or path == BACKWARD_ERROR)
        if path in old.state or other in new.state:
            is_a_lost_field = path.startswith(RESULT) and now is ABSENT and not _is_private(path)
            if isinstance(then, Label) or isinstance(now, Label):
                return is_a_lost_field
        if path.startswith(RESULT):
            return True
        is_written = path in old.outcome.changed or other in new.outcome.changed
        return is_written and is_same(old.before.get(path, ABSENT), new.before.get(other, ABSENT))

    def _describe(self, path: str, found: list[Difference]) -> ValueChange:
        then, now = self._values_at(path)
        aspect = _ASPECTS.get(Part.of_path(path), Aspect.GRADIENT)
        is_of_values = all(each.check.endswith(("values", "value")) for each in found)
        worst = next((each for each in found if each.size), None)
        words = ""
        if worst and worst.size and worst.size.elements > 1:
            size = worst.size
            words = f"{size.wrong:,} of {size.elements:,} elements differ; "
            words += f"at {list(size.index)}, {worst.expected} has become {worst.got}"
        is_a_guess = path in self._renamed and path in self._old.state
        return ValueChange(
            aspect=aspect,
            paths=(path, self._path_on_change(path)),
            is_of_values=is_of_values,
            is_private=aspect == Aspect.ARGUMENT and (_is_private(path) or is_a_guess),
            before=show(then) if then != now else found[0].expected,
            after=show(now) if then != now else found[0].got,
            worst=words,
            gap=worst.size.gap if worst and worst.size else None,
        )


def show(value: Any) -> str:
    """Show one of an outcome's values, and a small tensor with its elements."""
    tensor = value.values() if isinstance(value, Array) else None
    if tensor is None or not 0 < tensor.numel() <= _SHOWN_ELEMENTS or tensor.is_complex():
        return brief(value)
    numbers = (f"{each:.6g}" for each in tensor.flatten().tolist())
    return f"{value.brief}({', '.join(numbers)})"


def show_arguments(call: Call) -> list[str]:
    """Show each argument as `show` does, and a module with its own words."""

    def shown(value: Any) -> str:
        if has_values(value):
            return show(Array.from_value(value))
        if type(value) is dict:
            return f"{{{', '.join(f'{key!r}: {shown(each)}' for key, each in value.items())}}}"
        if type(value) in (list, tuple) and any(map(has_values, value)):
            return f"[{', '.join(map(shown, value))}]"
        if isinstance(value, torch.nn.Module) and "\n" not in repr(value):
            return textwrap.shorten(repr(value), 200, placeholder=" ...)")
        return briefly(value) if is_plain_data(value) else type(value).__name__

    return [*map(shown, call.args), *(f"{key}={shown(each)}" for key, each in call.kwargs.items())]


def _find_renames(old: KeptRun, new: KeptRun) -> dict[str, str]:
    """Pair the attributes and parameters that only one tree has: by value, or else by form."""

    def own(run: KeptRun, other: KeptRun) -> dict[str, Any]:
        values = run.outcome.values | run.before
        return {
            path: value
            for path, value in values.items()
            if path not in other.outcome.values and path not in other.before
            if path in run.state or not path.startswith("<")
        }

    mine, theirs, found = own(old, new), own(new, old), {}
    for key in (_without_layout, _form):
        waiting: dict[object, list[str]] = {}
        for path, value in theirs.items():
            waiting.setdefault((path.startswith(RESULT), key(value)), []).append(path)
        for path, value in list(mine.items()):
            if alike := waiting.get((path.startswith(RESULT), key(value))):
                found[path] = alike.pop(0)
                del mine[path], theirs[found[path]]
    return found


def _without_layout(value: Any) -> object:
    return (value.brief, value.digest) if isinstance(value, Array) else repr(value)


def _form(value: Any) -> object:
    return value.brief if isinstance(value, Array) else type(value)


def _translate(path: str, names: dict[str, str]) -> str:
    given = path.removeprefix(GRADIENT)
    return path.removesuffix(given) + names.get(given, given)


def _is_private(path: str) -> bool:
    return bool(re.search(r"\._", path))


def _is_a_number(value: Array) -> bool:
    """Return whether no element is NaN or infinite, beside which a gradient means nothing."""
    tensor = value.values()
    return tensor is None or bool(tensor.isfinite().all())


def _is_finite(tensor: torch.Tensor) -> torch.Tensor:
    return nudging.widened(tensor).isfinite()


def _has_lost_digits(old: set[torch.dtype], new: set[torch.dtype]) -> bool:
    """Return whether a run computes in a coarser type than before, or no longer leaves half."""
    return _coarsest(new) > _coarsest(old) or bool(old & _WIDE and new and not new & _WIDE)


def _coarsest(floats: set[torch.dtype]) -> float:
    """Return the spacing of the least precise of some types. Any code may use float32."""
    return max(float(torch.finfo(dtype).eps) for dtype in {*floats, torch.float32})
