"""The plugin that journals a footprint for each test, each wider fixture, and the collection."""

from __future__ import annotations

import json
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from compileci.harness.dependencies import choosing, code_runs
from compileci.harness.dependencies.recorder import Recorder
from compileci.harness.worker.channel import Channel
from compileci.protocol import events, footprints
from compileci.protocol.footprints import CHOOSING, COLLECTING, Footprint, Scope


def register(config: pytest.Config, channel: Channel) -> None:
    """If the controller asks for it, and before any conftest file is imported."""
    if channel.folder.scope.exists() and (runs := code_runs.for_this_python()):
        scope = Scope(**json.loads(channel.folder.scope.read_bytes()))
        config.pluginmanager.register(Dependencies(channel, Recorder(scope, runs)))


class Dependencies:
    """Every process has one, the eager pass too. The controller adds up what they say."""

    def __init__(self, channel: Channel, recorder: Recorder) -> None:
        self._channel = channel
        self._recorder = recorder
        #: Those at work, the innermost last, each with what it has used so far.
        self._owners: list[tuple[str, Footprint]] = [(COLLECTING, Footprint())]
        self._wide_fixtures: set[str] = set()
        self._told_files = 0
        #: For each import that is under way, whether it has an owner of its own.
        self._imports: list[bool] = []
        choosing.listeners.append(self._choosing)
        recorder.around_imports(self._begin_import, self._end_import)

    def _begin_import(self, file: str) -> None:
        """Its work is for everyone who uses the module, and not for who happens to be first."""
        owner, footprint = self._owners[-1]
        self._imports.append(owner != COLLECTING)
        if owner == CHOOSING:
            self._begin(COLLECTING)
        elif owner != COLLECTING:
            footprint.fixtures.add(footprints.late_import(file))
            self._begin(footprints.late_import(file))

    def _end_import(self) -> None:
        if self._imports.pop():
            self._end()

    @contextmanager
    def _choosing(self) -> Iterator[None]:
        self._begin(CHOOSING)
        try:
            yield
        finally:
            self._end()

    def _begin(self, owner: str) -> Footprint:
        self._owners[-1][1].add(self._recorder.take())
        self._owners.append((owner, footprint := Footprint()))
        return footprint

    def _end(self) -> None:
        owner, footprint = self._owners.pop()
        footprint.add(self._recorder.take())
        self._channel.send(events.Used(owner=owner, footprint=footprint))
        if len(whole := self._recorder.whole_files) > self._told_files:
            self._told_files = len(whole)
            self._channel.send(events.Used(owner=COLLECTING, footprint=Footprint(read=set(whole))))

    def _tell_the_rest(self) -> None:
        if len(self._owners) == 1:
            self._end()
            self._owners.append((COLLECTING, Footprint()))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        """Before the worker says that it has collected, and waits for its tests."""
        yield
        self._tell_the_rest()
        packages = {name.partition(".")[0] for name in list(sys.modules)}
        self._channel.send(
            events.Loaded(
                modules=self._recorder.modules,
                packages=sorted(packages - sys.stdlib_module_names),
            )
        )

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        self._tell_the_rest()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._tell_the_rest()

    @pytest.hookimpl(wrapper=True)
    def _only_printing(self) -> Generator[None, object, object]:
        """No result rests on these hooks, and a header often asks other programs for versions."""
        self._begin(COLLECTING)
        try:
            return (yield)
        finally:
            self._recorder.take()
            self._owners.pop()

    pytest_report_header = pytest_terminal_summary = _only_printing

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        footprint = self._begin(item.nodeid)
        if not isinstance(item, pytest.Function):
            footprint.doubt = "is not a Python function"
        try:
            return (yield)
        finally:
            self._end()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """By now it has also asked for those that it does not name."""
        names = getattr(getattr(item, "_request", None), "fixturenames", ())
        used = self._wide_fixtures.intersection(names)
        self._owners[-1][1].fixtures.update(map(footprints.fixture, used))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        owner = footprints.fixture(fixturedef.argname)
        self._wide_fixtures.add(fixturedef.argname)
        fixturedef.addfinalizer(self._end)  # finalizers run last to first
        footprint = self._begin(owner)
        try:
            value = yield
            footprint.is_shared = value is not None
            return value
        finally:
            self._end()
            fixturedef.addfinalizer(lambda: self._begin(owner))
