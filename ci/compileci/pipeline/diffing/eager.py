"""Hold one subject's eager calls against the base's: the tests' own, and then their variations."""

from __future__ import annotations

import dataclasses
import itertools
import textwrap
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from compileci.pipeline.diffing import judging, schedule
from compileci.pipeline.diffing.judging import Judge, Observed
from compileci.pipeline.diffing.sides import NEW, OLD, CallPair, Sides
from compileci.protocol.diffing import Aspect, Care, Rank, Trial, ValueChange
from compileci.results.diffs import Drift, EagerDiff

#: The trials whose values are on disk together, and the most elements that they may have.
_BATCH, _BATCH_ELEMENTS = 200, 10_000_000
#: A subject's variations end early if they take longer than this on average.
_SECONDS_A_TRIAL = 0.06
#: A test's call that draws random numbers is made with so many seeds.
_SEEDS = 6
#: How many of a subject's calls are varied, and with how many of the changed code's numbers, and
#: of its strings.
_VARIED_CALLS, _CONSTANTS = 8, 6
_CUT_TO = (1, 2, 3)


class _Found(NamedTuple):
    pair: CallPair
    observed: Observed
    change: ValueChange


class EagerComparison:
    """Compares one subject. `compare` runs the trials, and `result` tells what they have shown."""

    def __init__(self, sides: Sides, subject: str) -> None:
        self._sides = sides
        self._diff = EagerDiff(function=subject)
        #: By the aspect, and by whether it counts, the first change of that kind.
        self._found: dict[tuple[Aspect, bool], _Found] = {}
        self._gaps: Counter[str] = Counter()
        self._has_a_gap_that_counts = False
        self._has_copied_on_base = False
        #: The `file:line` of the changed files' lines that compared trials have run on the change.
        self.lines: set[str] = set()
        self.lines_on_base: set[str] = set()
        #: The attributes that a test's own call leaves otherwise, so their meaning has changed.
        self._redefined: set[str] = set()

    def leave_out(self, reason: str, *, is_new: bool = False) -> None:
        """Count a call that cannot be compared. One that the base lacks leaves no doubt."""
        self._gaps[reason] += 1
        self._has_a_gap_that_counts |= not is_new

    def compare(self, pairs: list[CallPair], budget: int) -> None:
        """Make the tests' calls, and then up to `budget` variations of the first few."""
        for pair in pairs:
            has_drawn = any(facts.run.has_drawn for facts in pair.facts)
            trials = [Trial(seed=seed) for seed in range(_SEEDS if has_drawn else 1)]
            if reason := next(filter(None, self._try(pair, trials)), ""):
                self.leave_out(reason)
            else:
                self._diff.calls += 1
        varied, deadline = pairs[:_VARIED_CALLS], time.monotonic() + budget * _SECONDS_A_TRIAL
        chosen = schedule.order_trials(list(map(self._list_trials, varied)))[:budget]
        largest = max((pair.facts[NEW].size for pair in varied), default=0)
        step = max(1, min(_BATCH, _BATCH_ELEMENTS // max(largest, 1)))
        for start in range(0, len(chosen), step):
            if start >= _BATCH and (Aspect.RESULT, True) in self._found:
                break  # the gravest kind of difference has been found
            if time.monotonic() > deadline:
                self._diff.left_out = len(chosen) - start
                break
            for number, pair in enumerate(varied):
                if trials := [trial for n, trial in chosen[start : start + step] if n == number]:
                    self._diff.variations += self._try(pair, trials).count("")

    def result(self, scripts: Path | None, base: str) -> EagerDiff:
        """Make each difference as small as it can be, write its script, and return the verdict."""
        diff, counting = self._diff, set()
        by_rank = sorted(self._found.items(), key=lambda item: _order(item[1]))
        for (aspect, counts), found in by_rank:
            # No caller can count on a view that the base returns for only some inputs.
            if counts and not (aspect == Aspect.NOW_COPIES and self._has_copied_on_base):
                counting.add(aspect)
                diff.differences.append(self._describe(self._shrink(found), scripts, base))
        remarks = {a: found for (a, _), found in reversed(by_rank) if a not in counting}
        diff.remarks = [
            self._describe(each, None, base) for each in sorted(remarks.values(), key=_order)
        ]
        diff.not_compared = dict(self._gaps)
        if diff.differences:
            diff.eager = "differs"
        elif diff.calls and not self._has_a_gap_that_counts:
            diff.eager = "same"
        return diff

    def _list_trials(self, pair: CallPair) -> list[Trial]:
        """Return a call's variations, also with the constants of its arguments and edited code."""
        old, new = (facts.constants for facts in pair.facts)
        edited = [each for key, each in (old | new).items() if key not in old.keys() & new.keys()]
        found = dict.fromkeys(itertools.chain(*edited, new[""]))
        strings = [each for each in found if isinstance(each, str)]
        numbers = [each for each in found if not isinstance(each, str)]
        pair.add_constants((*numbers[:_CONSTANTS], *strings[:_CONSTANTS]))
        return self._sides.list_trials(pair)

    def _try(self, pair: CallPair, trials: list[Trial]) -> list[str]:
        """Make trials, and keep each new kind of change. Return why each was not compared."""
        reasons = []
        for quick, refusal in judging.observe(self._sides, pair, trials, Care.QUICK):
            reason = refusal
            if not quick.trial.changes:
                self._redefined |= {change.paths[OLD] for change in quick.changes}
            if not reason and any(
                self._kind_of(quick, c) not in self._found for c in quick.changes
            ):
                observed, reason = Judge(self._sides, pair).confirm(quick)
                for change in observed.changes:
                    kind = self._kind_of(observed, change)
                    self._found.setdefault(kind, _Found(pair, observed, change))
            if not reason:
                self.lines |= quick.new.lines
                self.lines_on_base |= quick.old.lines
                is_a_copy = not (quick.old.error or quick.old.shares_memory)
                self._has_copied_on_base |= is_a_copy and quick.trial.rank <= Rank.ORDINARY
            reasons.append(reason)
        self._sides.forget_runs()
        return reasons

    def _kind_of(self, observed: Observed, change: ValueChange) -> tuple[Aspect, bool]:
        old, new = change.paths
        means_the_same = change.is_of_values and old == new and old not in self._redefined
        counts = judging.was_written_for(observed, change)
        counts &= means_the_same or not change.is_private
        return change.aspect, counts or (change.aspect, True) in self._found

    def _shrink(self, found: _Found) -> _Found:
        """Drop each change of the call that is not needed, and then cut each axis down."""
        if found.observed.new.death == "timeout":
            return found
        for name in found.observed.trial.changes:
            others = tuple(each for each in found.observed.trial.changes if each != name)
            found = self._first_alike(found, [{"changes": others}] if others else [])
        for axis in range(-len(found.observed.old.shape), 0):
            size, cuts = found.observed.old.shape[axis], found.observed.trial.cuts
            smaller = ({"cuts": (*cuts, (axis, size, new))} for new in _CUT_TO if new < size)
            found = self._first_alike(found, smaller)
        return found

    def _first_alike(self, found: _Found, edits: Iterable[dict[str, Any]]) -> _Found:
        """Return the first of these edits of a trial that shows the same change, if any."""
        trials = [dataclasses.replace(found.observed.trial, **each) for each in edits]
        for quick, reason in judging.observe(self._sides, found.pair, trials, Care.QUICK):
            if not reason and _list_alike(quick, found):
                observed, _ = Judge(self._sides, found.pair).confirm(quick)
                for change in _list_alike(observed, found):
                    return _Found(found.pair, observed, change)
        return found

    def _write_script(self, found: _Found, folder: Path, base: str) -> str | None:
        name, aspect = self._diff.function, found.change.aspect.value
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{''.join(each if each.isalnum() else '_' for each in name)}_{aspect}.py"
        if not self._sides.write_script(found.pair, found.observed.trial, found.change, path):
            for unfit in (path, path.with_suffix(".pt")):
                unfit.unlink(missing_ok=True)
            return None
        heading = f"{name} does something else than at {base[:12]}. Run this script in the folder "
        heading += "that pytest runs in. " + (
            "It passes with that commit's code."
            if self._sides.passes_on_base(found.pair, path)
            else "Its objects are stored as your change has built them, so it fails with that "
            "commit's code too. After mending a constructor, run `diff` again."
        )
        comment = textwrap.fill(heading, 100, initial_indent="# ", subsequent_indent="# ")
        path.write_text(f"{comment}\n{path.read_text('utf-8')}", "utf-8")
        return str(path)

    def _describe(self, found: _Found, scripts: Path | None, base: str) -> Drift:
        pair, trial, change = found.pair, found.observed.trial, found.change
        can_be_run = not found.observed.new.death
        return Drift(
            kind=change.aspect,
            test=pair.saved.test,
            variation=", ".join(trial.changes),
            rank=trial.rank,
            arguments=self._sides.show_arguments(pair, trial),
            where=change.paths[NEW].replace("<result>", "result").replace("<gradient>", ""),
            before=change.before,
            after=change.after,
            worst=change.worst,
            script=self._write_script(found, scripts, base) if scripts and can_be_run else None,
        )


def _list_alike(observed: Observed, found: _Found) -> list[ValueChange]:
    """Return a smaller trial's changes that are the one found, and not new with its size."""
    errors = [
        (o.old.error_types, o.new.error_types, o.old.is_deliberate, o.old.is_finite)
        for o in (observed, found.observed)
    ]
    wanted = found.change
    return [
        each
        for each in (observed.changes if errors[0] == errors[1] else ())
        if (each.aspect, each.paths[OLD], each.is_of_values)
        == (wanted.aspect, wanted.paths[OLD], wanted.is_of_values)
    ]


def _order(found: _Found) -> tuple[Rank, int]:
    return found.observed.trial.rank, list(Aspect).index(found.change.aspect)
