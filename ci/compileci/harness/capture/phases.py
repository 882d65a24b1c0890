"""The hooks that both passes share, so that a test meets the same state in each."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import pytest

from compileci.harness.runtime import randomness, seeding
from compileci.harness.worker import other_plugins


class PassPlugin:
    """The base of both passes' plugins, which watch a test's set-up, call and teardown."""

    def watching(self, item: pytest.Item) -> AbstractContextManager[object]:
        """Return the context in which each of a test's three phases runs."""
        raise NotImplementedError

    def excluding_calls(self, reason: str) -> AbstractContextManager[object]:
        """Return a context in which no call can be chosen.

        Calls inside are counted under `reason`, a field of `SubjectCounts`.
        """
        raise NotImplementedError

    def in_wide_set_up(self, fixturedef: Any) -> AbstractContextManager[object]:
        """Return the context in which a fixture of a wider scope than the test's is set up."""
        raise NotImplementedError

    def begin_test(self, item: pytest.Item) -> None:
        """Prepare for an attempt at a test."""
        raise NotImplementedError

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self.begin_test(item)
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
        """Keep a fixture of wider scope from affecting the test that happens to set it up."""
        if fixturedef.scope == "function":
            return (yield)
        teardown = ExitStack()
        fixturedef.addfinalizer(teardown.close)  # finalizers run last to first
        try:
            with self.in_wide_set_up(fixturedef), _own_seed(fixturedef.argname):
                return (yield)
        finally:
            fixturedef.addfinalizer(
                lambda: teardown.enter_context(self._in_wide_teardown(fixturedef.argname))
            )

    @contextmanager
    def _in_wide_teardown(self, name: str) -> Iterator[None]:
        """Exclude the calls of a teardown, which the two passes may run in different tests."""
        with self.excluding_calls("wide_fixture"), _own_seed(name):
            yield

    @contextmanager
    def around_check(self, _request: object) -> Iterator[None]:
        """Exclude the calls of a `compile_check`, and undo its use of random numbers.

        A check does its own comparing, and draws other numbers in each pass.
        """
        with self.excluding_calls("checked"), randomness.preserved():
            yield


@contextmanager
def _own_seed(name: str) -> Iterator[None]:
    with randomness.preserved():
        seeding.seed(name)
        yield
