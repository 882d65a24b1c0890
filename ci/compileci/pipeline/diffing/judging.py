"""Decide whether a trial does something else on the change. See docs/reference/comparison.md."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from compileci.pipeline.diffing.sides import OLD, CallPair, Sides
from compileci.protocol.diffing import Aspect, Care, Rank, Trial, TrialRun, ValueChange

OTHER_DRAWS = "it draws other random numbers than before"
OTHER_OBJECTS = "its objects were built from other random numbers"
#: A call with other draws is made with so many seeds, and a change must show with a quarter.
_SEEDS = 32
#: The order in which the changes of one trial are looked at. The first may explain the others.
_ORDER = list(Aspect)


class Observed(NamedTuple):
    """A trial's runs in both trees, and the first place at which they may differ."""

    trial: Trial
    old: TrialRun
    new: TrialRun
    changes: list[ValueChange]

    @property
    def why_not_made(self) -> str:
        """Return why the two runs cannot be held against each other, or nothing."""
        old, new = self.old, self.new
        if old.refused or new.refused:
            return old.refused or new.refused
        if old.death:
            return "it ends its process on the base"
        return "" if new.death or old.given == new.given else "its tensors differ between the trees"


def observe(
    sides: Sides, pair: CallPair, trials: list[Trial], care: Care
) -> list[tuple[Observed, str]]:
    """Make trials in both trees. Return each with why its values could not be compared, if so."""
    runs = sides.run(pair, trials, care)
    found = []
    for trial, (old, new), compared in zip(trials, runs, sides.compare(runs), strict=True):
        changes = [*_change_of_error(trial, old, new), *compared.changes]
        changes.sort(key=lambda each: (each.is_private, _ORDER.index(each.aspect)))
        if any(each.aspect == Aspect.RESULT for each in changes):
            changes = [each for each in changes if each.aspect != Aspect.GRADIENT]
        observed = Observed(trial, old, new, changes)
        is_larger = math.prod(old.shape) > math.prod(pair.facts[OLD].run.shape)
        is_slow = new.death == "timeout" and is_larger  # and no sign of an endless loop
        refusal = "it takes too long" if is_slow else observed.why_not_made or compared.refused
        found.append((observed, refusal))
    return found


def _change_of_error(trial: Trial, old: TrialRun, new: TrialRun) -> list[ValueChange]:
    """Return how the error differs. A subclass of the old one does not, as it is still caught."""
    if new.death:
        aspect = Aspect.ERROR_TYPE if old.error else Aspect.NOW_RAISES
    elif bool(old.error) != bool(new.error):
        aspect = Aspect.NOW_RETURNS if old.error else Aspect.NOW_RAISES
    elif old.error and old.error_types[0] not in new.error_types:
        aspect = Aspect.ERROR_TYPE
    else:
        return []
    if aspect == Aspect.ERROR_TYPE and trial.changes and not old.is_deliberate:
        return []  # both refuse the input, and the base has promised no way to
    before, after = (f"raises {r.error}" if r.error else f"returns {r.summary}" for r in (old, new))
    after = f"ends its process: {new.death}" if new.death else after
    return [ValueChange(aspect=aspect, paths=("", ""), before=before, after=after)]


def was_written_for(observed: Observed, change: ValueChange) -> bool:
    """Return whether the base's code was meant for a trial's input, so that a change counts."""
    trial, old = observed.trial, observed.old
    if not trial.changes:
        return True
    if trial.rank == Rank.GUESSED:
        new = observed.new
        return not old.error and (new.is_deliberate or not (new.error or new.death))
    if old.error:
        return old.is_deliberate
    if change.aspect == Aspect.NOW_RAISES and trial.rank != Rank.EXTREME and not old.is_finite:
        return False
    return trial.rank != Rank.FOREIGN or old.has_other_lines


@dataclass
class Judge:
    """Confirms what a quick look at a pair's trials has found."""

    sides: Sides
    pair: CallPair

    def confirm(self, quick: Observed) -> tuple[Observed, str]:
        """Return a trial with only the changes that are no rounding or chance, and any doubt."""
        observed, reason = quick, ""
        has_drawn = quick.old.has_drawn or quick.new.has_drawn
        if has_drawn or not (quick.old.error or quick.new.error) or quick.new.death:
            [(observed, reason)] = observe(self.sides, self.pair, [quick.trial], Care.WITH_NOISE)
        if reason or not observed.changes:
            return observed._replace(changes=[]), reason
        if self._has_objects_of_chance():
            return observed._replace(changes=[]), OTHER_OBJECTS
        if not has_drawn or self._has_the_same_draws(observed):
            return observed, ""
        certain = self._keep_those_of_any_seed(observed)
        return observed._replace(changes=certain), "" if certain else OTHER_DRAWS

    def _has_objects_of_chance(self) -> bool:
        """Return whether other random numbers have gone into the objects, as into their weights."""
        (old, new), counterpart = self.pair.facts, self.pair.counterpart
        if sorted(old.weights.values()) != sorted(new.weights.values()):
            return True
        if any(new.weights.get(path, each) != each for path, each in old.weights.items()):
            return True
        has_drifted = counterpart and counterpart.generators != self.pair.saved.generators
        return bool(has_drifted) and old.objects != new.objects

    def _has_the_same_draws(self, observed: Observed) -> bool:
        """Return whether both trees draw the same numbers, and in the same order."""
        if observed.old.draws != observed.new.draws:
            return False
        [(again, _)] = observe(self.sides, self.pair, [observed.trial], Care.IN_ANY_ORDER)
        return bool(again.changes) or bool(observed.old.error or observed.new.error)

    def _keep_those_of_any_seed(self, observed: Observed) -> list[ValueChange]:
        """Return the changes to what was the same with every seed on the base."""
        seeds = range(observed.trial.seed + 1, observed.trial.seed + 1 + _SEEDS)
        runs = self.sides.run(
            self.pair, [dataclasses.replace(observed.trial, seed=s) for s in seeds]
        )

        def is_certain(change: ValueChange) -> bool:
            read = _reader_of(change)
            before = {read(observed.old), *(read(old) for old, _ in runs)}
            return (
                len(before) == 1 and sum(read(new) not in before for _, new in runs) >= _SEEDS / 4
            )

        return list(filter(is_certain, observed.changes))


def _reader_of(change: ValueChange) -> Callable[[TrialRun], object]:
    """Return the function that reads, from any run, the field that shows a change."""
    field = {
        Aspect.RESULT: "result" if change.is_of_values else "form",
        Aspect.ARGUMENT: "writes",
        Aspect.GRADIENT: "given",  # no field shows it, and this one never changes
        Aspect.NOW_SHARES: "shares_memory",
        Aspect.NOW_COPIES: "shares_memory",
    }.get(change.aspect, "error_types")
    return lambda run: getattr(run, field)
