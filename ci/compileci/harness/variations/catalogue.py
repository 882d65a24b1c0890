"""Name every change of a saved call, so that two processes can make the same variations of it."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence

from compileci.harness.checks.request import CheckRequest
from compileci.harness.values.replacing import given_tensors
from compileci.harness.variations import forms, scalars, values
from compileci.harness.variations.changes import CallChange, MisfitError, Stage
from compileci.protocol.diffing import Rank, Trial

_GRADIENTS = "with gradients"
#: How many pairs of a scalar and another change are tried.
_PAIRS = 60


class Catalogue:
    """The changes of one saved call. The seed fixes which there are, and their values."""

    def __init__(self, request: CheckRequest, seed: int, numbers: Sequence[float]) -> None:
        assert request.modes
        [call] = request.calls
        self._seed = seed
        families = (forms.vary_sizes, forms.vary_dtypes, forms.vary_layouts, forms.vary_sharing)
        sequences = [
            values.list_changes(call, seed),
            *(values.list_changes_to(number, call, seed) for number in numbers),
            *scalars.list_changes(request.function, call, random.Random(seed), numbers),
            *forms.vary_modes(call, request.modes),
            *(each for family in families for each in family(call, random.Random(seed))),
        ]
        self._batch = [forms.make_larger_batch(call)] if given_tensors(call) else []
        changes = itertools.chain(*sequences, self._batch)
        self._changes = {change.name: change for change in changes if change.name}

    def list_trials(self) -> list[Trial]:
        """Return each change alone, and then the pairs that show what neither does.

        A rewrite often goes wrong only in a batch of unlike samples, or in the gradient at the very
        values that had a branch of their own.
        """
        rng, changes = random.Random(self._seed), list(self._changes.values())
        ordinary = [each for each in changes if each.rank == Rank.ORDINARY]
        of_values = [each for each in ordinary if each.stage == Stage.VALUES]
        mixing = [each for each in of_values if "sample" in each.name or "batch" in each.name]
        gradients = [each for each in changes if each.name == _GRADIENTS]
        of_scalars = [each for each in ordinary if each.stage == Stage.SCALARS]
        with_scalars = list(itertools.product(of_scalars, [*of_values, *gradients]))
        with_scalars += itertools.combinations(of_scalars, 2)
        groups: list[Sequence[CallChange]] = [
            *([each] for each in changes),
            *itertools.product(self._batch, mixing),
            *itertools.product(gradients, of_values),
        ]
        guesses = rng.sample(with_scalars, min(_PAIRS, len(with_scalars)))
        return [
            Trial(
                tuple(each.name for each in group),
                max(each.rank for each in group),
                self._seed + 1 + number,
                is_a_range=len(group) == 1
                and group[0] in of_values
                and group[0].name in values.NAMES,
                is_a_guess=number >= len(groups),
            )
            for number, group in enumerate([*groups, *guesses])
        ]

    def changes_of(self, trial: Trial) -> list[CallChange]:
        """Return a trial's changes. Raise MisfitError if this tree's call has no such change."""
        if lacking := set(trial.changes) - self._changes.keys():
            raise MisfitError(*lacking)
        cuts = (forms.make_resizing(*cut, Stage.SHRINKING) for cut in trial.cuts)
        return [*map(self._changes.__getitem__, trial.changes), *cuts]
