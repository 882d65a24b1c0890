"""Decide whether the base has a subject's recompile too."""

from __future__ import annotations

from compileci.causes.identity import recompile_key
from compileci.protocol.counts import OTHER_SIZES
from compileci.results.outcomes import Repeats


def why_new(call: Repeats, earlier: list[Repeats]) -> str | None:
    """Return why a call's recompile is new, or None.

    `earlier` are the base's repeats of the subject. Without any of this way, nothing is known to be
    new. The same call decides, whichever guard fails, so that an attribute may be renamed.
    """
    earlier = [each for each in earlier if each.way == call.way]
    same = [each for each in earlier if each.call == call.call]
    alike = same or [each for each in earlier if recompile_key(each) == recompile_key(call)]
    if not earlier or any(_accounts_for(each, call) for each in alike):
        return None
    if any(each.recompiles for each in alike):
        return "on the base only one of the repeats compiles again, on the same build"
    if same and call.way == OTHER_SIZES:
        return "on the base one graph serves these sizes, on the same build"
    if same:
        return "the base repeats the same call without compiling again, on the same build"
    return "the base does not have this recompile on the same build"


def _accounts_for(old: Repeats, new: Repeats) -> bool:
    """Return whether the base's call recompiles as often as the change's.

    A call that compiled again at each of its repeats would have at a further one too.
    """
    return old.recompiles >= min(new.recompiles, old.repeats)
