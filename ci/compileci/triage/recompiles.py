"""Decide whether the base has a subject's recompile too."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from compileci.causes.identity import recompile_key
from compileci.protocol.counts import OTHER_SIZES
from compileci.results.compile_counts import Repeats


def why_new(call: Repeats, earlier: list[Repeats], *, has_the_same_code: bool) -> str | None:
    """Return why a call's recompile is new, or None.

    `earlier` are the base's repeats of the subject. Without any of this way, nothing is known to be
    new. The same call decides, whichever guard fails, so that an attribute may be renamed. Where
    the base lacks that very call and the subject's code is the same, a test has found an old fault.
    """
    earlier = [each for each in earlier if each.way == call.way]
    same = [each for each in earlier if each.call == call.call]
    in_this_test = [each for each in same if each.test == call.test]
    same = in_this_test or same
    alike = same or [each for each in earlier if recompile_key(each) == recompile_key(call)]
    is_old = has_the_same_code and not in_this_test
    if is_old or not earlier or any(_accounts_for(each, call) for each in alike):
        return None
    if any(each.recompiles for each in alike):
        return "on the base only one of the repeats compiles again, on the same build"
    if same and call.way == OTHER_SIZES:
        return "on the base one graph serves these sizes, on the same build"
    if same:
        return "the base repeats the same call without compiling again, on the same build"
    return "the base does not have this recompile on the same build"


def has_the_same_code(now: Iterable[tuple[str, str]], then: Iterable[tuple[str, str]]) -> bool:
    """Return whether both sides have traced some functions, and none of those has changed."""
    now, then = set(now), set(then)
    on_both = {name for name, _ in now} & {name for name, _ in then}
    return bool(on_both) and not any(name in on_both for name, _ in now - then)


def is_moved_warm_up(call: Repeats, now: Iterable[Repeats], then: Iterable[Repeats]) -> bool:
    """Return whether a call fills a global cache, as some call of any subject does on the base.

    Such a recompile falls to whichever call comes first in its process. The function that fills the
    cache may have been renamed: then the base has one that the change lacks.
    """
    if not _fills_a_global_cache(call):
        return False
    present = {_names_in(each) for each in now if _fills_a_global_cache(each)}
    for old in filter(_fills_a_global_cache, then):
        is_alike = old.subject == call.subject or recompile_key(old) == recompile_key(call)
        if _names_in(old) == _names_in(call) or (is_alike and _names_in(old) not in present):
            return True
    return False


def _fills_a_global_cache(call: Repeats) -> bool:
    return call.is_global and call.recompiles == 1 and call.way != OTHER_SIZES


def _names_in(call: Repeats) -> tuple[str, str]:
    """Return the file and the function of a guard. Its text may name the key that is missing."""
    return Path(call.place.partition(":")[0]).name, call.place.rpartition(" in ")[2]


def _accounts_for(old: Repeats, new: Repeats) -> bool:
    """Return whether the base's call recompiles as often as the change's.

    A call that compiled again at each of its repeats would have at a further one too.
    """
    return old.recompiles >= min(new.recompiles, old.repeats)
