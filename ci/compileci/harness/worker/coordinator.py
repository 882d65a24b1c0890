"""The plugin of pytest's first process, which hands out the tests and sees workers die."""

from __future__ import annotations

import functools
import subprocess
from contextlib import suppress
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from compileci.harness.worker.channel import Channel
from compileci.protocol import events
from compileci.protocol.groups import unit_of

#: While many tests are left, a worker whose last one was this quick gets a batch of them.
_MANY_TESTS, _QUICK_SECONDS, _BATCH_SIZE = 2000, 0.02, 10


class Coordinator:
    """Keeps the tests of a unit on one worker, and journals how each dead worker ended."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        keeps_groups = bool(config.option.compileci_compile)
        if config.option.dist != "load" and not keeps_groups:
            return None  # the user has asked for another
        return _UnitScheduling(config, log, self._channel, keeps_groups=keeps_groups)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not error:
            return
        # pytest-xdist does not publish the exit status, hence the private path and its pin.
        process = node.gateway._io.popen
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=2)
        self._channel.send(events.WorkerDied(worker=process.pid, status=process.returncode))


class _UnitScheduling(LoadScheduling):  # type: ignore[misc, unused-ignore]
    """pytest-xdist's load scheduling, except that it never parts the tests of one unit.

    The controller has put each unit's tests in a row.
    """

    def __init__(
        self, config: pytest.Config, log: Any, channel: Channel, *, keeps_groups: bool
    ) -> None:
        super().__init__(config, log)
        self._order = functools.cache(channel.wait_for_order)
        self._keeps_groups = keeps_groups
        self._has_lost_a_worker = False

    def remove_node(self, node: Any) -> Any:
        self._has_lost_a_worker = True
        return super().remove_node(node)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        """Send a worker its next tests, in a batch if they are quick.

        One at a time balances best, but a message costs as much as a quick test.
        """
        is_worth_a_batch = 0 < duration < _QUICK_SECONDS and len(self.pending) > _MANY_TESTS
        if not is_worth_a_batch or node.shutting_down:
            super().check_schedule(node, duration)
        elif len(self.node2pending[node]) < _BATCH_SIZE:
            self._send_tests(node, _BATCH_SIZE)

    def _send_tests(self, node: Any, num: int) -> None:
        if self._has_lost_a_worker:  # its tests have come back at the end
            self.pending.sort()
        while 0 < num < len(self.pending) and self._unit_at(num) == self._unit_at(num - 1):
            num += 1
        super()._send_tests(node, num)

    def _unit_at(self, place: int) -> str:
        test = (self.collection or [])[self.pending[place]]
        order = self._order()
        unit = unit_of(test, order.whole_files, order.groups, keeps_groups=self._keeps_groups)
        return order.ties.get(test, unit)
