"""See whether compiled code draws new random numbers from call to call, where eager does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

from compileci.harness.calls.outcome import RESULT
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.runners.base import Function
from compileci.harness.runtime import isolation
from compileci.harness.values.arrays import Array
from compileci.protocol.differences import SAME_DRAW, Difference

#: A value that a few calls leave the same is not random. A coin does so once in 32.
_FEW_CALLS, _CALLS = 6, 20


def find_frozen(pair: PairedCall, compiled: Function) -> list[Difference]:
    """Return the parts of the result that eager often draws anew, and compiled code never does.

    Equal seeds hide this, since the one draw that a graph has kept is eager's first.
    """
    with suppress(Exception):  # an error at some draw is no matter of this check
        if not _list_varying(_draw(pair, pair.runner.eager_function, _FEW_CALLS), 1):
            return []
        expected = _draw(pair, pair.runner.eager_function, _CALLS)
        actual = _draw(pair, compiled, 2 * _CALLS)
        frozen = (p for p in _list_varying(expected, _CALLS // 4) if len(set(actual[p])) == 1)
        return [
            Difference(SAME_DRAW, "the same at every call", "new draws", path.removeprefix(RESULT))
            for path in frozen
            if path not in _list_varying(_draw(pair, _seeded(pair), _FEW_CALLS), 1)
        ]
    return []


def _seeded(pair: PairedCall) -> Function:
    """Return the eager function with one seed. What then still varies is not drawn."""

    def call(*args: object, **kwargs: object) -> object:
        isolation.seed(pair.number)
        return pair.runner.eager_function(*args, **kwargs)

    return call


def _draw(pair: PairedCall, function: Function, times: int) -> dict[str, list[Hashable]]:
    """Call a function on new copies, without seeding, and list the numbers of each result."""
    found: dict[str, list[Hashable]] = defaultdict(list)
    for _ in range(times):
        for path, value in pair.run(function, pair.copy()).outcome.values.items():
            if path.startswith(RESULT) and isinstance(value, (Array, int, float)):
                found[path].append(value.digest if isinstance(value, Array) else repr(value))
    return found


def _list_varying(values: dict[str, list[Hashable]], least: int) -> list[str]:
    """Return the paths at which so many values are not the commonest one."""
    return [
        path for path, each in values.items() if len(each) - max(map(each.count, each)) >= least
    ]
