"""Make a round: the variations that go through one compiled function, fixed by seed and number."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress

from compileci.harness.checks.request import CheckRequest
from compileci.harness.values.walking import tensors_in
from compileci.harness.variations import forms, scalars, values
from compileci.harness.variations.changes import CallChange, Stage, Variation
from compileci.protocol.diffing import Rank

#: The most elements in all of a form's variations of values, and the fewest such variations.
_MAX_ELEMENTS, _MIN_VARIATIONS = 20_000_000, 8
_SCALARS_IN_A_ROW = 3
_CALLS_IN_A_ROW = 4
#: The share of a round's forms that get a second change.
_SHARE_COMBINED = 0.75


def make_forms(requests: list[CheckRequest], seed: int, number: int) -> list[Variation]:
    """Return a round's forms: its variations that may each need another graph.

    The first request has the saved call to vary. The others may be called after it. The families of
    changes take turns. Two changes cost no more to compile than one, so most forms have two.
    """
    request, rng = requests[0], random.Random(f"{seed} {requests[0].name} {number}")
    assert request.modes
    plain = Variation(request.calls[0], request.modes)
    families = _make_families(request, random.Random(f"{seed} {request.name}"))
    turn, place = divmod(number, len(families))
    family = families[place]
    if family is None or turn >= len(family):
        family = rng.choice([each for each in families if each] or [None]) if turn else None
    if family is None:
        alike = [
            each
            for each in requests
            if (each.function, each.modes) == (request.function, request.modes)
        ]
        return [Variation(each.calls[0], request.modes) for each in alike[:_CALLS_IN_A_ROW]]
    is_new = family is families[place] and turn < len(family)
    sequence = family[turn] if is_new else rng.choice(family)
    partners = _choose_partners([each for each in families if each and each is not family], rng)
    if not partners or (is_new and rng.random() > _SHARE_COMBINED):
        return [plain.with_changes(change) for change in sequence]
    # The first rounds stay short, so that a short hunt comes to every subject.
    pairs = itertools.product(sequence, partners if len(sequence) == 1 and turn else partners[:1])
    return [plain.with_changes(*pair) for pair in pairs]


def _choose_partners(
    families: list[list[list[CallChange]]], rng: random.Random
) -> list[CallChange]:
    """Return a sequence of changes to go with another. Eager seldom refuses a size or a layout."""
    usual = [
        [each for each in family if all(change.rank == Rank.ORDINARY for change in each)]
        for family in families
    ]
    usual = list(filter(None, usual))
    weights = [3 if each[0][0].stage in (Stage.SIZES, Stage.LAYOUTS) else 1 for each in usual]
    return rng.choice(rng.choices(usual, weights)[0]) if usual else []


def _make_families(
    request: CheckRequest, rng: random.Random
) -> list[list[list[CallChange]] | None]:
    """Return the families of changes in a random order, each as a list of sequences.

    None stands for the family of the saved calls as they are.
    """
    [call] = request.calls
    assert request.modes
    modes = list(forms.vary_modes(call, request.modes))
    found = [
        *(
            list(family(call, rng))
            for family in (forms.vary_sizes, forms.vary_dtypes, forms.vary_layouts)
        ),
        list(forms.vary_sharing(call, rng)),
        rng.sample(modes, len(modes)),
        list(forms.vary_surroundings(request.modes)),
        list(_vary_scalars(request, rng)),
    ]
    families: list[list[list[CallChange]] | None] = [None, *filter(None, found)]
    return rng.sample(families, len(families))


def _vary_scalars(request: CheckRequest, rng: random.Random) -> Iterator[list[CallChange]]:
    """Yield several values of each scalar in a row.

    A compiler takes a scalar's first value for a constant, and makes it a variable later.
    """
    by_scalar = list(scalars.list_changes(request.function, request.calls[0], rng))
    rng.shuffle(by_scalar)
    for start in range(0, max(map(len, by_scalar), default=0), _SCALARS_IN_A_ROW):
        yield from filter(None, (each[start : start + _SCALARS_IN_A_ROW] for each in by_scalar))


def with_other_values(form: Variation, seed: int, number: int) -> list[Variation]:
    """Return a form and its variations of values, or nothing if the form does not fit its call."""
    with suppress(Exception):  # the form does not fit the call
        call = form.make_call()
        changes = values.list_changes(call, seed + number)
        size = sum(tensor.numel() for tensor in tensors_in((call.args, call.kwargs)))
        most = min(len(changes), max(_MIN_VARIATIONS, _MAX_ELEMENTS // max(size, 1)))
        kept = sorted(random.Random(f"{seed} {number}").sample(range(len(changes)), most))
        return [form, *(form.with_changes(changes[index]) for index in kept)]
    return []
