"""Drop the differences that eager shows against itself, such as a timestamp or an unseeded draw."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable

from compileci.harness.calls.comparison import Comparison, compare
from compileci.harness.calls.outcome import Outcome, Part, Values
from compileci.harness.calls.replay import Replay
from compileci.harness.values.arrays import Array
from compileci.harness.values.closeness import EXACT
from compileci.harness.values.contents import Label
from compileci.protocol.differences import Difference

#: How often eager must repeat a value; and how often where chance could, as with a coin.
TURNS, TURNS_WITH_CHANCE = 2, 20


def drop_unrepeatable(
    comparison: Comparison,
    replay: Replay,
    turns: int = TURNS,
    among: Collection[str] | None = None,
) -> None:
    """Drop the paths, of all or of those in `among`, at which eager does not repeat itself."""
    expected = comparison.expected
    suspects = set(comparison.found if among is None else among)
    rules = dataclasses.replace(comparison.rules, tolerance=None, ignored=())
    varying: set[str] = set()
    for turn in range(turns):
        if suspects <= varying:
            break
        if again := replay.repeat(expected, turn):
            varying |= compare(again, expected, rules).found.keys()
            extra = suspects - expected.values.keys()
            varying |= _under_varying_keys(extra, varying, expected.values)
    where_initialised = _comparer_of_the_initialised(comparison, replay)
    for path in varying & suspects:
        if found := where_initialised(path):
            comparison.found[path] = found
        else:
            comparison.drop([path])


def drop_other_draws(
    comparison: Comparison, redraw: Callable[[int], Iterable[tuple[Outcome, Outcome]]]
) -> None:
    """Drop the differences that either side shows against itself, when it draws other numbers.

    So a random tensor must still have eager's dtype, and its shape unless that is random too.
    """
    rules = dataclasses.replace(comparison.rules, tolerance=EXACT, ignored=())
    for turn in range(TURNS_WITH_CHANCE):
        for again, first in redraw(turn) if comparison.found else ():
            for path, varying in compare(again, first, rules).found.items():
                checks = {each.check for each in varying}
                kept = [
                    each
                    for each in comparison.found.get(path, ())
                    if each.check not in checks and not each.check.endswith("values")
                ]
                if kept:
                    comparison.found[path] = kept
                elif path in comparison.found:
                    comparison.drop([path])
                    comparison.has_other_draws = True


def drop_unrepeatable_beside_tensors(comparison: Comparison, replay: Replay) -> None:
    """Drop what varies, except tensors. Of a tensor in an argument, drop what is uninitialised.

    A check has no ledger, in which it could say that it has not compared a tensor.
    """
    others, where_initialised = [], _comparer_of_the_initialised(comparison, replay)
    for path in list(comparison.found):
        sides = comparison.actual.values, comparison.expected.values
        values = [side[path] for side in sides if path in side]
        is_an_input, tensors = Part.of_path(path) == Part.INPUTS, [type(v) is Array for v in values]
        if is_an_input and tensors == [True, True]:
            found = where_initialised(path)
            if found:
                comparison.found[path] = found
            elif found is not None:
                comparison.drop([path])
        elif values and (is_an_input or not any(tensors)):
            others.append(path)
    drop_unrepeatable(comparison, replay, among=others)


def _comparer_of_the_initialised(
    comparison: Comparison, replay: Replay
) -> Callable[[str], list[Difference] | None]:
    """Return `_differences_where_initialised` for any path. All share one more eager run."""
    # New memory holds NaN in that turn.
    repeat = functools.cache(lambda: replay.repeat(comparison.expected, turn=1) or Outcome())
    return functools.partial(_differences_where_initialised, comparison, replay, repeat)


def _differences_where_initialised(
    comparison: Comparison, replay: Replay, repeat: Callable[[], Outcome], path: str
) -> list[Difference] | None:
    """Compare a tensor without its uninitialised elements.

    Return None unless it has some, and eager repeats all the others.
    """
    expected, rules = comparison.expected, comparison.rules
    if not isinstance(expected.values.get(path), Array):
        return None
    arrays = (each.values.get(path) for each in (comparison.actual, expected, repeat()))
    tensors = [
        t for a in arrays if isinstance(a, Array) if (t := a.values(rules.store)) is not None
    ]
    if [tensor.shape for tensor in tensors] != [expected.values[path].shape] * 3:
        return None
    unset = tensors[-1].isnan()
    got, want, repeated = (
        Outcome({path: Array.from_value(tensor.masked_fill(unset, 0))}) for tensor in tensors
    )
    if not unset.any() or compare(repeated, want, rules).found:
        return None
    return compare(got, want, rules, replay).found.get(path, [])


def drop_what_a_clock_explains(comparison: Comparison) -> None:
    """Drop all but tensors, for a call that has read a clock and cannot be made again."""
    actual, expected = comparison.actual.values, comparison.expected.values
    plain = {p for p in comparison.found if p in expected and not isinstance(expected[p], Array)}
    # A dict that has one key in place of another may be keyed by the time or a unique name.
    gone = expected.keys() - actual.keys()
    extra = _under_varying_keys(actual.keys() - expected.keys(), gone, actual)
    comparison.drop(plain | extra | _under_varying_keys(gone, extra, expected))


def _under_varying_keys(paths: set[str], others: set[str], values: Values) -> set[str]:
    """Return those of `paths` that lie in a dict which lacks the key of one of `others`."""
    dicts = {_dict_of(path, values) for path in others - values.keys()} - {None}
    return {path for path in paths if any(path.startswith(f"{each}[") for each in dicts)}


def _dict_of(path: str, values: Values) -> str | None:
    """Return the path of the innermost value that a path leads through, if that is a dict."""
    holder = next((path[:end] for end in range(len(path), 0, -1) if path[:end] in values), "")
    label = values.get(holder)
    is_a_dict = isinstance(label, Label) and "dict" in label.text.lower()
    return holder if is_a_dict and path[len(holder) :].startswith("[") else None
