"""Choose which variations of a subject's calls are made, where there is no time for all."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

from compileci.protocol.diffing import Rank, Trial


def order_trials(by_call: Sequence[Sequence[Trial]]) -> list[tuple[int, Trial]]:
    """Return each trial after the number of its call, the most telling first.

    Each call gets the ranges of values first, since they choose among its branches. Then every
    other change goes to one call, before any goes to a second.
    """
    by_name: dict[str, list[tuple[int, Trial]]] = defaultdict(list)
    for number, trials in enumerate(by_call):
        for trial in trials:
            by_name[re.sub(r" in place of \d+", "", ", ".join(trial.changes))].append(
                (number, trial)
            )
    keyed = []
    for name, alike in by_name.items():
        first = zlib.crc32(name.encode()) % len(alike)
        for turn, (number, trial) in enumerate([*alike[first:], *alike[:first]]):
            turn = -1 if trial.is_a_range else turn  # noqa: PLW2901
            keyed.append(((turn, trial.rank == Rank.FOREIGN, trial.is_a_guess), number, trial))
    return [(number, trial) for _, number, trial in sorted(keyed, key=lambda each: each[0])]
