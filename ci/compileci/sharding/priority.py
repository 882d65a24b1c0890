"""Order test groups for a run with a time limit: first those that tell the most."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Candidate:
    """A test group with chosen calls, and what compiling it would cover."""

    name: str
    #: The number of its chosen calls.
    cost: int
    #: How many runs ago it was last compiled.
    age: int
    subjects: Collection[str]
    #: Each subject with each line and kind of tensor that its calls have.
    features: Collection[Hashable]
    #: Those of the features that no limit may leave out.
    changed: Collection[Hashable] = ()
    is_near_a_change: bool = False
    is_required: bool = False


@dataclass
class Order:
    """The names of the groups that must be compiled, and of the others in their turn."""

    required: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)


def order_groups(candidates: Iterable[Candidate]) -> Order:
    """Apply the five steps of docs/reference/running.md."""
    waiting = sorted(candidates, key=lambda each: (-each.age, each.cost, each.name))
    taken: dict[str, Candidate] = {}

    def take(groups: Iterable[Candidate]) -> None:
        taken.update((each.name, each) for each in groups)

    def cover(wanted: Callable[[Candidate], Collection[Hashable]], groups: list[Candidate]) -> None:
        covered = {part for each in taken.values() for part in wanted(each)}
        for each in groups:
            if not covered.issuperset(wanted(each)):
                covered.update(wanted(each))
                take([each])

    take(each for each in waiting if each.is_required)
    # Age has no say here, or the same change could get another verdict in its next run.
    cover(
        lambda each: each.changed,
        sorted(waiting, key=lambda g: (-len(g.changed) / max(g.cost, 1), g.name)),
    )
    required = len(taken)
    take(each for each in waiting if each.changed or each.is_near_a_change)
    cover(lambda each: each.subjects, waiting)
    cover(lambda each: each.features, waiting)
    take(waiting)
    return Order(list(taken)[:required], list(taken)[required:])
