"""A round is the variations that go through one compiled function. Its number and a seed fix it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import suppress

from compileci.harness.checks.request import CheckRequest
from compileci.harness.values.walking import tensors_in
from compileci.harness.variations import forms, scalars, values
from compileci.harness.variations.changes import Change, Variation

#: The variations of values for one form may have so many elements in all, but are at least so many.
_ELEMENTS, _FEWEST = 20_000_000, 8
_SCALARS_IN_A_ROW = 3
_CALLS_IN_A_ROW = 4


def forms_of(jobs: list[CheckRequest], seed: int, number: int) -> list[Variation]:
    """The first job is the saved call to vary. The others may be called after it.

    The families of changes take turns. Once each has had a few, half of the rounds combine two.
    """
    job, rng = jobs[0], random.Random(f"{seed} {jobs[0].name} {number}")
    assert job.modes
    plain = Variation(job.calls[0], job.modes)
    families = _families(job, random.Random(f"{seed} {job.name}"))
    turn, place = divmod(number, len(families))
    family = families[place]
    if family is None or turn >= len(family):
        family = rng.choice([each for each in families if each] or [None]) if turn else None
    if family is None:
        alike = [each for each in jobs if (each.function, each.modes) == (job.function, job.modes)]
        return [Variation(each.calls[0], job.modes) for each in alike[:_CALLS_IN_A_ROW]]
    is_new = family is families[place] and turn < len(family)
    sequence = family[turn] if is_new else rng.choice(family)
    others = [each for each in families if each and each is not family]
    if others and (not is_new or (turn > 4 and rng.random() < 0.5)):
        plain = plain.plus(rng.choice(rng.choice(rng.choice(others))))
    return [plain.plus(change) for change in sequence]


def _families(job: CheckRequest, rng: random.Random) -> list[list[list[Change]] | None]:
    """Each is a list of sequences. None stands for the saved calls as they are, in any order."""
    [call] = job.calls
    assert job.modes
    modes = list(forms.modes(call, job.modes))
    found = [
        *(list(family(call, rng)) for family in (forms.sizes, forms.dtypes, forms.layouts)),
        list(forms.sharing(call, rng)),
        rng.sample(modes, len(modes)),
        list(_of_scalars(job, rng)),
    ]
    families: list[list[list[Change]] | None] = [None, *filter(None, found)]
    return rng.sample(families, len(families))


def _of_scalars(job: CheckRequest, rng: random.Random) -> Iterator[list[Change]]:
    """A compiler takes a scalar's first value for a constant, and makes it a variable later."""
    by_scalar = list(scalars.changes(job.function, job.calls[0], rng))
    rng.shuffle(by_scalar)
    for start in range(0, max(map(len, by_scalar), default=0), _SCALARS_IN_A_ROW):
        yield from filter(None, (each[start : start + _SCALARS_IN_A_ROW] for each in by_scalar))


def with_other_values(form: Variation, seed: int, number: int) -> list[Variation]:
    """The form itself, and then its variations of values."""
    with suppress(Exception):  # the form does not fit the call
        call = form.call()
        changes = values.changes(call, seed + number)
        size = sum(tensor.numel() for tensor in tensors_in((call.args, call.kwargs)))
        most = min(len(changes), max(_FEWEST, _ELEMENTS // max(size, 1)))
        kept = sorted(random.Random(f"{seed} {number}").sample(range(len(changes)), most))
        return [form, *(form.plus(changes[index]) for index in kept)]
    return []
