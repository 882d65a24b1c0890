"""Pair the two trees' saved calls, and keep those on which the change has a bearing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from compileci.pipeline.diffing.sides import NEW, OLD, CallPair, Sides
from compileci.project.changed_functions import ChangedCode
from compileci.project.trees import Trees
from compileci.protocol.diffing import CallToLoad
from compileci.protocol.saved import CallOnDisk

T = TypeVar("T")
#: How many of a subject's calls are compared, beside those that run a line of their own.
_MAX_CALLS = 40
_NO_OBJECTS = "its test does not get as far on the base, where its objects are built otherwise"


@dataclass
class SubjectCalls:
    """A subject's calls on which the change has a bearing."""

    name: str
    #: Those that both trees can make. Those with a new line or kind of tensor come first.
    pairs: list[CallPair] = field(default_factory=list)
    #: Those that only the change can make, and why each other one cannot be compared.
    only_new: list[CallPair] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    #: A `file:line` in each function that any of them has run, or that has built their objects.
    places: set[str] = field(default_factory=set)
    #: Whether they only name a changed function, which a variation or compiling may yet run.
    only_names_a_change: bool = True


@dataclass(frozen=True)
class Pairing:
    """Pairs the calls of one suite."""

    sides: Sides
    trees: Trees
    changed: ChangedCode
    seed: int

    def gather(self, calls: list[CallOnDisk], on_base: list[CallOnDisk]) -> list[SubjectCalls]:
        """Return the subjects with a call that runs changed code, or that reads a changed value."""
        counterparts = {call.key: call for call in on_base if call.file and call.number}
        by_subject = defaultdict(list)
        for call in calls:
            by_subject[call.subject].append(call)
        found = (self._gather_subject(each, counterparts) for each in by_subject.values())
        return [each for each in found if each.pairs or each.only_new or each.refusals]

    def _gather_subject(
        self, calls: list[CallOnDisk], others: dict[str, CallOnDisk]
    ) -> SubjectCalls:
        found = SubjectCalls(calls[0].subject)
        touching = [c for c in calls if self.changed.is_among([*c.lines, *c.helpers])]
        calls, distinct = novel_first(
            [*touching, *(c for c in calls if c not in touching)], lambda c: [c.code]
        )
        is_likely = bool(touching) or self.changed.reaches_far
        calls = calls[: max(distinct, _MAX_CALLS if is_likely else 0)]
        for call in calls:
            if not call.file and self.changed.is_among(call.lines):
                found.refusals.append(call.refused)
                found.places.update(call.lines)
                found.only_names_a_change = False
        pairs = [self._pair(call, others.get(call.key)) for call in calls if call.file]
        self.sides.gather_facts(pairs)
        for pair in pairs:
            self._add(found, pair)
        found.pairs, _ = novel_first(found.pairs, lambda pair: [pair.saved.kind, *list_lines(pair)])
        found.pairs, _ = novel_first(found.pairs, list_lines)
        return found

    def _pair(self, call: CallOnDisk, counterpart: CallOnDisk | None) -> CallPair:
        files, plain = self.changed.files, f"{call.file}.plain"
        theirs = counterpart or call
        of_base = tuple(str(self.trees.to_base(file)) for file in files)
        old = CallToLoad(
            call.subject, theirs.file, theirs.modules, plain, False, of_base, self.seed
        )
        new = CallToLoad(
            call.subject, call.file, call.modules, plain, True, tuple(map(str, files)), self.seed
        )
        return CallPair(call, counterpart, (old, new))

    def _add(self, found: SubjectCalls, pair: CallPair) -> None:
        """Add a pair to its subject's, unless the change has no bearing on it."""
        (old, new), saved, is_changed = pair.facts, pair.saved, self.changed.is_among
        builders = [*new.constructors, *saved.helpers] if new.has_objects else []
        is_built_otherwise = is_changed(builders)
        has_changed = is_built_otherwise or is_changed([*new.run.lines, *saved.lines])
        if not (old.run.refused or new.run.refused):
            seen = [(e.values, e.objects, e.run.code, e.run.error_types) for e in (old, new)]
            has_changed |= seen[0] != seen[1]
        if not (has_changed or is_changed(new.named)):
            return
        found.only_names_a_change &= not has_changed
        found.places.update(builders, saved.lines, new.run.lines)
        if new.run.refused:
            found.refusals.append(new.run.refused)
        elif is_changed(saved.lines) and not is_changed(new.run.lines):
            found.refusals.append("it runs the changed code only in its test")
        elif is_built_otherwise and not pair.counterpart and not old.run.refused:
            found.refusals.append(_NO_OBJECTS)
        else:
            (found.only_new if old.run.refused else found.pairs).append(pair)


def list_lines(pair: CallPair) -> list[str]:
    """Return the lines of the changed files that a call runs, in both trees."""
    return [*pair.facts[OLD].run.lines, *pair.facts[NEW].run.lines]


def novel_first(
    items: list[T], features_of: Callable[[T], Iterable[Hashable]]
) -> tuple[list[T], int]:
    """Return the items with those first that add a feature, and how many those are."""
    seen: set[Hashable] = set()
    novel: list[T] = []
    others: list[T] = []
    for item in items:
        features = set(features_of(item))
        (others if features <= seen else novel).append(item)
        seen |= features
    return [*novel, *others], len(novel)
