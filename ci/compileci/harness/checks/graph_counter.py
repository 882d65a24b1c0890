"""Record which of a test's calls need a new graph, so that the base's can be held against them."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from compileci.harness.calls import records
from compileci.harness.keys.describing import describe_code
from compileci.harness.runners import recompiles
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.protocol.counts import CompiledCall, TestCounts


class GraphCounter:
    """Counts the graphs of calls that share their compiled functions: a group's, or a check's."""

    def __init__(self, activity: CompilerActivity, name: str) -> None:
        """`name` tells this counter's calls from all others of the run."""
        self._activity = activity
        self._series = records.short_digest(name)
        self._totals: Counter[str] = Counter()
        #: By subject, dynamo's ids of the graphs that ran for its last call.
        self._served: dict[str, set[str]] = {}

    @contextmanager
    def counting(
        self, stats: TestCounts, subject: str, place: str, keys: list[str]
    ) -> Iterator[None]:
        """Record the call that is made inside, if a graph runs. See `CompiledCall`."""
        activity = self._activity
        graphs, runs = activity.graphs, activity.graph_runs
        activity.forget_guards()
        yield
        if activity.graph_runs == runs:
            return
        is_new, served = activity.graphs > graphs, self._served.get(subject)
        guard = recompiles.find_failed_guard(activity, served) if is_new and served else None
        self._served[subject] = set(activity.ran)
        self._totals[subject] += is_new
        call = CompiledCall(
            series=self._series, keys=keys, graphs=int(is_new), total=self._totals[subject]
        )
        if guard:
            call["guard"], call["where"] = guard.text, guard.where
        stats.setdefault("compiled_calls", {}).setdefault(subject, {}).setdefault(place, call)


def digest_test(item: pytest.Item) -> str:
    """Digest the code of a test and its fixtures, wherever in their files they stand."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    functions = [getattr(item, "function", print), *(each[-1].func for each in definitions)]
    codes = (getattr(inspect.unwrap(function), "__code__", None) for function in functions)
    return records.short_digest(list(map(describe_code, codes)))


def makes_up_its_arguments(item: pytest.Item) -> bool:
    """Return whether Hypothesis runs a test. Its examples change with the library's constants."""
    return hasattr(getattr(item, "function", None), "hypothesis")
