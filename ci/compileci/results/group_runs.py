"""Compare a test group's traced run with its run on the backend, and carry results over."""

from __future__ import annotations

import copy
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from compileci.common import files
from compileci.protocol import keys
from compileci.protocol.events import Entry
from compileci.protocol.keys import Key, TensorSketch
from compileci.results import subjects
from compileci.results.backend_work import GroupKey, GroupRecord
from compileci.results.outcomes import Result, merge_attempts, result_of

OTHER_SETTINGS, OTHER_GRAPHS, OTHER_INPUTS = "other settings", "other graphs", "other inputs"
NO_RECORD = "no record"
ONLY_ONCE = "a test that cannot run twice"
TRACES_OTHERWISE = "other calls or graph breaks without the backend"
WRONG_AT_A_BREAK = "a result at a graph break that is not eager's"
#: Where a test's metadata has the counts to which a backend may add.
_COUNTS = ("graphs", "recompiles", "subjects", "work", "compiled_calls")

_Path = tuple[str, ...]


@dataclass(frozen=True)
class GroupRun:
    """The attempts at each of a group's tests, in the group's order."""

    attempts: Mapping[str, list[Entry]]

    @classmethod
    def from_attempts(
        cls, attempts: Mapping[str, list[Entry]], tests: list[str]
    ) -> GroupRun | None:
        """Return the run of these tests, or None unless each has an attempt."""
        if not attempts.keys() >= set(tests):
            return None
        return cls({test: attempts[test] for test in tests})

    @functools.cached_property
    def _results(self) -> list[Result]:
        return list(map(merge_attempts, self.attempts.values()))

    @functools.cached_property
    def _keys(self) -> list[Key]:
        metadata = (first.get("metadata", {}) for first, *_ in self.attempts.values())
        return [each["compileci_key"] for each in metadata if "compileci_key" in each]

    @property
    def has_failed(self) -> bool:
        """Return whether a test has failed in a way that it does not without compiling."""
        has_failures = any(each.failures and not each.fails_eagerly for each in self._results)
        return has_failures or any(key["barred"] == keys.FAILED for key in self._keys)

    def newly_fails_before_compiling(self, first: GroupRun) -> bool:
        """Return whether a test that has passed in a first run now fails before any graph."""
        return any(
            now.failures and not before.failures and not self._has_compiled(test)
            for test, now, before in zip(self.attempts, self._results, first._results, strict=True)
        )

    def _has_compiled(self, test: str) -> bool:
        result = result_of(entry := self.attempts[test][0])
        has_died = any(failure.death for failure in result.failures)
        return has_died or "compileci_key" in entry.get("metadata", {})

    @property
    def is_carried(self) -> bool:
        """Return whether the backend's work in this run was carried over from another."""
        return any(each.carried_from for each in self._results)

    @property
    def needs_the_backend(self) -> bool:
        """Return whether the group has made a graph, or may have died on its way to one."""
        failures = (failure for result in self._results for failure in result.failures)
        return bool(self._keys) or any(failure.death for failure in failures)

    @property
    def barred(self) -> str:
        """Return why the group cannot be carried over whatever its key, or else ""."""
        reasons = (key["barred"] for key in self._keys)
        return next(filter(None, reasons), keys.FAILED if self.has_failed else "")

    @functools.cached_property
    def key(self) -> GroupKey:
        """Return the keys of the group's tests, combined."""
        return GroupKey(
            files.digest(sorted({key["settings"] for key in self._keys})),
            files.digest([key["graphs"] for key in self._keys]),
            files.digest([key["inputs"] for key in self._keys], self._calls),
        )

    @property
    def _calls(self) -> object:
        """Return the calls that were made, and how many of them came to be compared."""
        compared = [
            sorted((name, n.compared) for name, n in (each.reach or {}).items() if n.chosen)
            for each in self._results
        ]
        return [key["calls"] for key in self._keys], list(filter(None, compared))

    @property
    def _graphs(self) -> list[str]:
        return [graph for key in self._keys for graph in key["seen"]]

    @property
    def _backend_independent_facts(self) -> object:
        """Return what must not depend on the backend, if a record is to join two runs.

        A carried result takes its graph breaks and recompiles from tracing. Of the graphs, only the
        first is sure to be made before the backend has had a say. A break's reason is left out, as
        it may hold an address. Each call that needs a graph is repeated, so only the repeats that
        compile again are sure to be the same.
        """
        costs = [
            (
                {each._replace(reason="") for each in subjects.breaks_of(result)},
                {(r.call, r.recompiles) for r in subjects.repeats_of(result) if r.recompiles},
            )
            for result in self._results
        ]
        return self._calls, self._graphs[:1], costs

    @property
    def has_the_key_of_tracing(self) -> bool:
        """Return whether tracing would give the key that this run with the backend has.

        The backend has a say in every graph after the first: it turns floats into constants, adds
        guards, and makes the tensors that a later graph is given.
        """
        return len(self._graphs) <= 1 and not self._has_breaks

    @property
    def _has_breaks(self) -> bool:
        return any(map(subjects.breaks_of, self._results))

    def _has_the_results_of(self, traced: GroupRun) -> bool:
        """Return whether each graph gave the results that tracing did, apart from rounding.

        After a graph break, Python code sees a graph's result. That code may hide a fault of the
        backend, and a change could stop hiding it without changing any graph.
        """
        expected = defaultdict(list)
        for each in traced._sketches:
            expected[each.form].append(each)
        return all(any(map(each.agrees_with, expected[each.form])) for each in self._sketches)

    @property
    def _sketches(self) -> list[TensorSketch]:
        return [TensorSketch(*each) for key in self._keys for each in key["results"]]

    def record(self, traced: GroupRun | None, source: str) -> GroupRecord:
        """Record this run with the backend, under the key of a traced run or else its own."""
        if self.barred:
            return GroupRecord(barred=self.barred)
        counts = Counter(dict(self._counts()))
        if traced is None:
            kernels = [(path, n) for path, n in counts.items() if path[-1] == "kernels" and n]
            return GroupRecord(key=self.key, counts=kernels, source=source)
        if traced.barred or traced._backend_independent_facts != self._backend_independent_facts:
            return GroupRecord(barred=TRACES_OTHERWISE)
        if self._has_breaks and not self._has_the_results_of(traced):
            return GroupRecord(barred=WRONG_AT_A_BREAK)
        counts.subtract(dict(traced._counts()))
        added = [(path, number) for path, number in counts.items() if number]
        return GroupRecord(key=traced.key, counts=added, source=source)

    def _counts(self) -> Iterator[tuple[_Path, int]]:
        """Yield each count that a backend may add to, with its test and path in the metadata."""
        for test, [entry, *_] in self.attempts.items():
            metadata = entry.get("metadata", {})
            stats = metadata.get("compileci", {})
            yield from _walk_numbers(
                {name: stats.get(name) for name in _COUNTS}, (test, "compileci")
            )
            for subject, ledger in metadata.get("compileci_calls", {}).items():
                yield (test, "compileci_calls", subject, "graphs"), ledger.get("graphs", 0)

    def match(self, records: list[GroupRecord]) -> GroupRecord | str:
        """Return the record of this traced run's key, or else why there is none."""
        if self.barred:
            return self.barred
        known = {each.key: each for each in records if each.key}
        if record := known.get(self.key):
            has_its_tests = {path[0] for path, _ in record.counts} <= self.attempts.keys()
            return record if has_its_tests else OTHER_INPUTS  # a case has been renamed
        if any(key[:2] == self.key[:2] for key in known):
            return OTHER_INPUTS
        is_set_alike = any(key.settings == self.key.settings for key in known)
        return OTHER_GRAPHS if is_set_alike else OTHER_SETTINGS

    def as_results(self, record: GroupRecord | None) -> Iterator[Entry]:
        """Turn this traced run's entries into results, with a record's share of the counts."""
        for test, attempts in copy.deepcopy(dict(self.attempts)).items():
            for entry in attempts:
                del entry["metadata"]["compileci_mode"]
                if record:
                    entry["metadata"]["compileci_carried"] = record.source
                    _add_counts(
                        entry["metadata"], [(p[1:], n) for p, n in record.counts if p[0] == test]
                    )
                yield entry


def _walk_numbers(value: object, path: _Path) -> Iterator[tuple[_Path, int]]:
    if isinstance(value, int):
        yield path, value
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _walk_numbers(each, (*path, name))


def _add_counts(metadata: dict[str, Any], counts: list[tuple[_Path, int]]) -> None:
    """Add each number at its path in a test's metadata."""
    for (*parents, name), number in counts:
        holder = metadata
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = holder.get(name, 0) + number
