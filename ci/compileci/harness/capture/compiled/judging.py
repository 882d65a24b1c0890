"""Which of a compiled call's differences count: those where eager repeats its own note."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from compileci.harness.calls.comparison import Comparison, Found
from compileci.harness.calls.observation import Outcome, Values, is_same
from compileci.harness.capture.compiled.saved_calls import SavedCall
from compileci.harness.capture.notes import CallNote, Trait
from compileci.harness.spec import Tolerance
from compileci.harness.values.arrays import Array, Store
from compileci.harness.values.contents import Label

#: How often eager must repeat a value; and where chance could make it, as a coin would.
_TURNS, _TURNS_WITH_CHANCE = 2, 20


@dataclass
class Judged:
    """What has come of comparing one call."""

    found: Found
    #: What the test is to be handed.
    expected: Outcome
    #: The paths at which eager does not repeat itself, or the arguments differed.
    dropped: set[str] = field(default_factory=set)
    #: The call was given something else than in the eager pass, and that has shown.
    is_lost: bool = False


def unequal_arguments(before: Values, note: CallNote) -> set[str]:
    """Their paths. Most, such as a timestamp in an object, have no bearing on the call."""
    absent = Label("")
    return {
        path
        for path in before.keys() | note.before
        if not is_same(before.get(path, absent), note.before.get(path, absent))
    }


def is_another_call(before: Values, note: CallNote) -> bool:
    """Whether its tensors differ from the noted ones in more than their values."""

    def tensors(values: Values) -> dict[str, object]:
        arrays = ((path, each) for path, each in values.items() if isinstance(each, Array))
        return {path: (a.dtype, a.shape) for path, a in arrays if not path.endswith(".grad")}

    return tensors(before) != tensors(note.before)


def judge(
    actual: Outcome,
    note: CallNote,
    unequal: set[str],
    saved: SavedCall | None,
    store: Store,
    tolerance: Tolerance | None,
) -> Judged:
    """Without a saved call, only what the eager pass saw can tell whether eager repeats itself."""
    reference = functools.cache(lambda: saved.reference() if saved else None)
    is_narrower = bool(saved and saved.other_precision.is_narrower)
    comparison = Comparison(store, tolerance, reference, is_narrower, unequal)
    judged = Judged(comparison.differences(actual, note.outcome), note.outcome, set(unequal))
    if not judged.found:
        return judged
    if saved is None or saved.first is None:
        judged.is_lost = bool(unequal)
        judged.dropped |= (
            set(judged.found) if unequal else _seen_to_vary(judged.found, note, actual)
        )
    else:
        if unequal and not saved.repeats_its_note:  # a wrong result still shows against the copy's
            reference = functools.cache(lambda: saved.again(as_reference=True))
            comparison = Comparison(store, tolerance, reference, is_narrower)
            judged = Judged(comparison.differences(actual, saved.first), saved.first, is_lost=True)
        judged.dropped |= _not_repeated(judged, saved, note, Comparison(store))
    judged.found = {path: each for path, each in judged.found.items() if path not in judged.dropped}
    return judged


def _seen_to_vary(found: Found, note: CallNote, actual: Outcome) -> set[str]:
    if note.traits & Trait.UNSEEDED:
        return set(found)
    if not note.traits & Trait.READS_A_CLOCK:
        return set()
    values = note.outcome.values
    plain = {p for p in found if p in values and not isinstance(values[p], Array)}
    # A dict that has one key in place of another may be keyed by the time or a unique name.
    gone = values.keys() - actual.values.keys()
    extra = _under_varying_keys(actual.values.keys() - values.keys(), gone, actual.values)
    return plain | extra | _under_varying_keys(gone, extra, values)


def _under_varying_keys(paths: set[str], others: set[str], values: Values) -> set[str]:
    """Those of the paths that lie in a dict in which others lie under keys that it lacks."""
    dicts = {_dict_of(path, values) for path in others - values.keys()} - {None}
    return {path for path in paths if any(path.startswith(f"{each}[") for each in dicts)}


def _dict_of(path: str, values: Values) -> str | None:
    """The innermost of these values that the path leads through, if it goes on by a key."""
    holder = next((path[:end] for end in range(len(path), 0, -1) if path[:end] in values), "")
    label = values.get(holder)
    is_a_dict = isinstance(label, Label) and "dict" in label.text.lower()
    return holder if is_a_dict and path[len(holder) :].startswith("[") else None


def _not_repeated(judged: Judged, saved: SavedCall, note: CallNote, usual: Comparison) -> set[str]:
    by_chance = note.traits & (Trait.DRAWS | Trait.UNSEEDED)
    varying: set[str] = set()
    for turn in range(_TURNS_WITH_CHANCE if by_chance else _TURNS):
        if judged.found.keys() <= varying:
            break
        if again := saved.again(turn) if turn else saved.first:
            varying |= usual.differences(again, judged.expected).keys()
            extra = judged.found.keys() - judged.expected.values.keys()
            varying |= _under_varying_keys(extra, varying, judged.expected.values)
    return varying & judged.found.keys()
