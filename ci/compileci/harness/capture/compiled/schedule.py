"""Decide how far the eager pass runs ahead of the compiled pass."""

from __future__ import annotations

import itertools

import pytest

from compileci.harness import stash_keys
from compileci.harness.capture.compiled.eager_process import EagerPassError, EagerProcess
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.describing import GroupDescriber
from compileci.harness.capture.noted_group import NotedGroup, choose_in_group
from compileci.harness.capture.notes import TestNotes


class Schedule:
    """Has the eager pass run just the tests that this process runs, in the same order."""

    def __init__(self, config: pytest.Config, eager: EagerProcess, context: PassContext) -> None:
        self._config = config
        self._eager = eager
        self._ahead: dict[str, TestNotes | EagerPassError] = {}
        self._positions: dict[pytest.Item, int] = {}
        self._done = 0
        self._describer = GroupDescriber(config, context) if context.changes else None
        settings = config.stash.get(stash_keys.SETTINGS, None)
        # Under a time limit, the later groups may never have their turn.
        self._runs_ahead = not context.changes or bool(settings and settings.runs_all_twice)

    def group_from(self, item: pytest.Item) -> NotedGroup:
        """Return the group of this test and the cases after it, once they have run eagerly."""
        items = item.session.items
        self._positions = self._positions or {each: place for place, each in enumerate(items)}
        coming = (items[place].nodeid for place in range(self._positions[item], len(items)))
        name = self._eager.group_of(item.nodeid)
        tests = list(itertools.takewhile(lambda test: self._eager.group_of(test) == name, coming))
        workers = getattr(self._config, "workerinput", {}).get("workercount", 1)
        if workers > 1 and not self._config.option.compileci_launch:
            tests = tests[:1]  # plain pytest-xdist may give the next case to another worker
        if not self._ahead.keys() >= set(tests):
            first = self._positions[item]
            end = len(items) if workers == 1 and self._runs_ahead else first + len(tests)
            ties = self._config.stash.get(stash_keys.TIES, {})
            tie = ties.get(items[end - 1].nodeid)
            while tie and end < len(items) and ties.get(items[end].nodeid) == tie:
                end += 1
            self._ahead = self._eager.run(
                [each.nodeid for each in items[first:end]],
                # What an `xdist_group` shares must be free again before it runs here.
                then=None if end == len(items) else "" if tie else items[end].nodeid,
                progress=self._report_progress,
            )
            self._report_progress(len(self._ahead))
            self._done += len(self._ahead)
        group = NotedGroup()
        for test in tests:
            if isinstance(found := self._ahead.pop(test), EagerPassError):
                group.errors[test], found = found, TestNotes()
            group.notes[test] = found
        choose_in_group(group, self._config)
        if self._describer:
            self._describer.send(group, item)
        return group

    def _report_progress(self, more: int) -> None:
        if tell := self._config.stash.get(stash_keys.EAGER_PROGRESS, None):
            tell(self._done + more)
