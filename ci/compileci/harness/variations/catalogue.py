"""Name every change of a saved call, so that two processes can make the same variations of it."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence

from compileci.harness.checks.request import CheckRequest
from compileci.harness.values.replacing import given_tensors
from compileci.harness.variations import forms, options, rebuilding, scalars, values
from compileci.harness.variations.changes import CallChange, MisfitError, Stage
from compileci.protocol.diffing import Constant, Rank, Trial

#: Its call is made after the test's own, on the same objects, so that a stale cache shows.
AFTER_ITS_OWN = CallChange("the test's own call before it", Stage.MODES)
#: How many pairs of a scalar and another change are tried.
_PAIRS = 60


class Catalogue:
    """The changes of one saved call. The seed fixes which there are, and their values."""

    def __init__(self, request: CheckRequest, seed: int, constants: Sequence[Constant]) -> None:
        assert request.modes
        [call] = request.calls
        self._seed = seed
        families = (forms.vary_sizes, forms.vary_dtypes, forms.vary_layouts, forms.vary_sharing)
        sequences = [
            values.list_changes(call, seed),
            *(values.list_changes_to(c, call, seed) for c in constants if not isinstance(c, str)),
            values.list_changes_of_weights(call),
            *scalars.list_changes(request.function, call, random.Random(seed), constants),
            options.list_changes(request.function, call),
            rebuilding.list_changes(call, seed, constants),
            *forms.vary_modes(call, request.modes),
            *(each for family in families for each in family(call, random.Random(seed))),
        ]
        self._batch = [forms.make_larger_batch(call)] if given_tensors(call) else []
        changes = itertools.chain(*sequences, self._batch, [AFTER_ITS_OWN])
        self._changes = {change.name: change for change in changes if change.name}

    def list_trials(self) -> list[Trial]:
        """Return each change alone, the pairs that show what neither does, and some at random."""
        of_values, of_scalars = map(self._list_ordinary, (Stage.VALUES, Stage.SCALARS))
        others = [*of_values, *self._find("with gradients")]
        pairs = [*itertools.product(of_scalars, others), *itertools.combinations(of_scalars, 2)]
        groups = [*([each] for each in self._changes.values()), *self._list_telling_pairs()]
        guesses = random.Random(self._seed).sample(pairs, min(_PAIRS, len(pairs)))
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

    def _list_telling_pairs(self) -> Iterator[Sequence[CallChange]]:
        of_values = self._list_ordinary(Stage.VALUES)
        # A loop that has become one operation goes wrong in a batch of unlike samples.
        mixing = [each for each in of_values if "sample" in each.name or "batch" in each.name]
        yield from itertools.product(self._batch, mixing)
        # `where` spoils the gradient at the very values that had a branch of their own.
        yield from itertools.product(self._find("with gradients"), of_values)
        # Multiplying by a mask lets through what indexing left out.
        for data, mask in itertools.permutations((1, 2, 3), 2):
            infinite = self._find(f"only infinities in tensor {data}")
            yield from itertools.product(infinite, self._find(f"only zeros in tensor {mask}"))
        # Squares overflow in float16, unless they are taken in float32.
        yield from itertools.product(
            self._find("float16"), self._find("values from -60,000 to 60,000")
        )
        # A cache may lack a key.
        keys = [*self._batch, *self._find("float64", "values from -1 to 1")]
        keys += self._list_ordinary(Stage.SIZES)[:3] + self._list_ordinary(Stage.SCALARS)[:3]
        yield from itertools.product(keys, [AFTER_ITS_OWN])

    def _list_ordinary(self, stage: Stage) -> list[CallChange]:
        return [c for c in self._changes.values() if (c.stage, c.rank) == (stage, Rank.ORDINARY)]

    def _find(self, *names: str) -> list[CallChange]:
        return [self._changes[name] for name in names if name in self._changes]
