"""The plugin of a survey: under a time limit, a worker first runs all its tests eagerly."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from compileci.harness import stash_keys
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.describing import GroupDescriber
from compileci.harness.capture.eager.observer import CallObserver
from compileci.harness.capture.eager.plugin import ObservingPlugin
from compileci.harness.capture.noted_group import NotedGroup, choose_in_group
from compileci.harness.capture.subjects.patterns import SubjectSearch
from compileci.harness.values.arrays import Store
from compileci.protocol.groups import group_of


class Survey(ObservingPlugin):
    """Chooses each group's calls as the two passes would, but keeps none of their values."""

    def __init__(self, config: pytest.Config, search: SubjectSearch) -> None:
        context = PassContext.from_options(config, search, Store(-1))
        super().__init__(config, context, CallObserver(context, keeps_notes=False))
        self._describer = GroupDescriber(config, context)
        self._group = NotedGroup()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if not self._group.notes:
            self._observer.begin_group()
        result = yield
        self._group.notes[item.nodeid] = self.end_test(item)
        groups = item.config.stash[stash_keys.GROUPS]
        if not nextitem or group_of(nextitem.nodeid, groups) != group_of(item.nodeid, groups):
            choose_in_group(self._group, item.config)
            self._describer.send(self._group, item)
            self._group = NotedGroup()
        return result
