"""End a child that a test has forked, before it can go on as if it were pytest."""

from __future__ import annotations

import os
from collections.abc import Generator

import pytest


class ForkedChildExit:
    """The plugin that ends a forked child as it returns from a test or a fixture.

    Left alone, the child would report the test as passed, and run the next ones too.
    """

    def __init__(self) -> None:
        # The real ones: a test may replace them.
        self._getpid, self._exit = os.getpid, os._exit

    @pytest.hookimpl(wrapper=True, trylast=True)
    def _only_in_this_process(self) -> Generator[None, object, object]:
        pid, status = self._getpid(), 0
        try:
            return (yield)
        except SystemExit as error:
            status = error.code if isinstance(error.code, int) else int(error.code is not None)
            raise
        except BaseException:
            status = 1
            raise
        finally:
            if self._getpid() != pid:
                self._exit(status)

    pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = _only_in_this_process
    pytest_fixture_setup = _only_in_this_process
