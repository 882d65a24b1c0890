"""Tell a renamed subject by the calls that tests make to it, and not by reading its source."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from compileci.protocol.names import Rename
from compileci.results.outcomes import Result
from compileci.results.subjects import breaks_of

T = TypeVar("T")
#: Fields that hold words of compileci's own, which a subject may be called too.
_KEYWORD_FIELDS = ("status", "check", "kind", "death")


class CommitFacts(NamedTuple):
    """The results and the subjects of one commit."""

    results: Mapping[str, Result]
    #: The subjects that its patterns match, whether a test calls them or not.
    watched: Collection[str]


class _FirstCall(NamedTuple):
    subject: str
    test: str
    #: Digests of the arguments' types and sizes and, if known, of eager's result and the bytecode.
    call: str = ""
    result: str = ""
    code: str = ""


def find_renames(base: CommitFacts, head: CommitFacts) -> dict[str, str]:
    """Return the new name for each old one.

    A subject that only the change has takes the place of one that only the base has, if the same
    test makes the same call of both. If the test has a new name too, or the old subject stays
    without being called, both must also have given the same result. If several still fit, the one
    with the same code is taken, or else the one that would excuse least.
    """
    then, now = list(_first_calls(base)), list(_first_calls(head))
    had, called = {*base.watched, *(c.subject for c in then)}, {c.subject for c in now}
    called |= {name for result in head.results.values() for name in result.reach or ()}
    gone: dict[str, list[_FirstCall]] = defaultdict(list)
    for old in then:
        gone[old.call] += [] if old.subject in called else [old]
    pairs = [(old, new) for new in now if new.subject not in had for old in gone[new.call]]
    found: dict[str, str] = {}
    taken: set[str] = set()
    pairs.sort(key=lambda pair: _count_faults(pair[0].subject, base.results[pair[0].test]))
    for old, new in sorted(pairs, key=lambda pair: _likeness(*pair), reverse=True):
        same_test, same_result, _ = _likeness(old, new)
        is_alike = same_result or (same_test and old.subject not in head.watched)
        if is_alike and old.subject not in found and new.subject not in taken:
            found[old.subject] = new.subject
            taken.add(new.subject)
    return found


def apply_renames(rename: Rename, value: T) -> T:
    """Return a copy of the base's result with the change's names, wherever they stand in it."""

    def visit(part: Any) -> Any:
        if isinstance(part, str):
            return rename(part)
        if isinstance(part, dict):
            return {visit(key): visit(each) for key, each in part.items()}
        if isinstance(part, (tuple, frozenset)):
            return getattr(type(part), "_make", type(part))(map(visit, part))
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            names = (
                field.name
                for field in dataclasses.fields(part)
                if field.name not in _KEYWORD_FIELDS
            )
            return dataclasses.replace(part, **{n: visit(getattr(part, n)) for n in names})
        return part

    return cast(T, visit(value))


def _first_calls(side: CommitFacts) -> Iterator[_FirstCall]:
    for test, result in side.results.items():
        for subject, digests in (result.first_calls or {}).items():
            yield _FirstCall(subject, test, *digests)


def _likeness(old: _FirstCall, new: _FirstCall) -> tuple[bool, bool, bool]:
    """Return whether two first calls have the same test, the same result and the same code."""
    return old.test == new.test, bool(old.result) and old.result == new.result, old.code == new.code


def _count_faults(subject: str, result: Result) -> int:
    return len(result.failures) + sum(each.subject == subject for each in breaks_of(result))
