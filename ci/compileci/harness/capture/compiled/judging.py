"""Compare a call that ran inside its test with the eager pass's note of it."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from compileci.harness.calls import noise
from compileci.harness.calls.comparison import Comparison, Rules, compare
from compileci.harness.calls.outcome import Outcome, Part, Values
from compileci.harness.capture.compiled.saved_calls import SavedCall
from compileci.harness.capture.notes import CallBehaviour, CallNote
from compileci.harness.values.arrays import Array


class JudgedCall(NamedTuple):
    """The comparison of a call, without its noise. The test is handed its `expected`."""

    comparison: Comparison
    #: Whether the call was given something else than in the eager pass, and that has shown.
    is_lost: bool = False


def is_another_call(before: Values, note: CallNote) -> bool:
    """Return whether a call's tensors differ from the noted ones in more than their values."""

    def tensors(values: Values) -> dict[str, object]:
        arrays = ((path, each) for path, each in values.items() if isinstance(each, Array))
        return {path: (a.dtype, a.shape) for path, a in arrays if not path.endswith(".grad")}

    return tensors(before) != tensors(note.before)


def judge(actual: Outcome, note: CallNote, saved: SavedCall | None, rules: Rules) -> JudgedCall:
    """Compare a call with its note, and keep the differences where eager repeats itself.

    `rules.ignored` are the arguments that differ from the noted ones. Most of those, such as a
    timestamp in an object, have no bearing on the call.
    """
    judged = _judge_by_the_note(actual, note, saved, rules)
    # The note says nothing of a write to a buffer that began with other values, as an empty one.
    written = set(note.outcome.products).intersection(rules.ignored)
    if written and not judged.is_lost and saved and saved.first:
        others = (actual.values.keys() | saved.first.values.keys()) - written
        only_written = dataclasses.replace(rules, parts=[Part.INPUTS], ignored=others)
        against_the_copy = compare(actual, saved.first, only_written, saved)
        noise.drop_unrepeatable(against_the_copy, saved)
        judged.comparison.found |= against_the_copy.found
    return judged


def _judge_by_the_note(
    actual: Outcome, note: CallNote, saved: SavedCall | None, rules: Rules
) -> JudgedCall:
    comparison = compare(actual, note.outcome, rules, saved)
    if not comparison.found:
        return JudgedCall(comparison)
    if saved is None or saved.first is None:  # so only the note can tell what varies
        if rules.ignored or CallBehaviour.UNSEEDED in note.behaviour:
            comparison.drop(list(comparison.found))
        elif CallBehaviour.READS_A_CLOCK in note.behaviour:
            noise.drop_what_a_clock_explains(comparison)
        return JudgedCall(comparison, is_lost=bool(rules.ignored))
    is_lost = bool(rules.ignored) and not saved.repeats_its_note
    if is_lost:  # a wrong result still shows against that of the copy
        comparison = compare(actual, saved.first, dataclasses.replace(rules, ignored=()), saved)
    by_chance = note.behaviour & (CallBehaviour.DRAWS | CallBehaviour.UNSEEDED)
    noise.drop_unrepeatable(
        comparison, saved, noise.TURNS_WITH_CHANCE if by_chance else noise.TURNS
    )
    return JudgedCall(comparison, is_lost)
