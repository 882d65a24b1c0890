"""What the plugins of both passes do alike, so that a test meets the same state in each."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import pytest

from compileci.harness.runtime import randomness, seeding
from compileci.harness.worker import other_plugins


class Pass:
    """Watches a test's set-up, call and teardown."""

    def watching(self, item: pytest.Item) -> AbstractContextManager[object]:
        """Entered around each of the three."""
        raise NotImplementedError

    def aside(self, count: str) -> AbstractContextManager[object]:
        """Calls inside cannot be chosen. They go to this field of `SubjectCounts`."""
        raise NotImplementedError

    def begin(self, item: pytest.Item) -> None:
        """Before each attempt at a test."""
        raise NotImplementedError

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self.begin(item)
        other_plugins.fit_hypothesis(item)
        seeding.seed("")
        with self.watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self.watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        with self.watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        """A wider fixture runs for whichever test comes first, so it must not bear on that test."""
        if fixturedef.scope == "function":
            return (yield)
        teardown = ExitStack()
        fixturedef.addfinalizer(teardown.close)  # finalizers run last to first
        try:
            with self._wider(fixturedef.argname):
                return (yield)
        finally:
            fixturedef.addfinalizer(lambda: teardown.enter_context(self._wider(fixturedef.argname)))

    @contextmanager
    def _wider(self, name: str) -> Iterator[None]:
        with self.aside("wide_fixture"), randomness.preserved():
            seeding.seed(name)
            yield

    @contextmanager
    def beside_a_check(self, _job: object) -> Iterator[None]:
        """`compile_check` does its own comparing, and draws other numbers in each pass."""
        with self.aside("checked"), randomness.preserved():
            yield
