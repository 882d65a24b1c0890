"""Start the eager pass as a child process, and have it run tests ahead of the compiled pass."""

from __future__ import annotations

import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import IO, Any

import pytest

from compileci.harness.capture.notes import Order, TestNotes
from compileci.harness.values.arrays import Store
from compileci.harness.worker import other_plugins
from compileci.protocol.forking import Forked, own_fork_server
from compileci.protocol.groups import group_of

#: With this much in its notes, the eager pass waits for the compiled pass to use them up.
_AHEAD_BYTES = 2 << 30
#: The least time allowed for collecting, and the most for ending.
_STARTUP_SECONDS, _EXIT_SECONDS = 120, 20
_LAST_WORDS = 3000


class EagerPassError(Exception):
    """The eager pass gave no notes of a test, so none of its calls can be compared."""


class EagerProcess:
    """It starts when it is first needed, and again after a test has ended it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._timeout = config.option.compileci_timeout or math.inf
        self._environment = dict(os.environ)
        self._notes = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self.store = Store(self._notes.fileno())
        self._running: _Child | None = None
        self._cannot_start: EagerPassError | None = None
        # The real ones: a session's fixture may replace them.
        self._truncate = os.ftruncate

    def run(
        self, tests: list[str], *, are_all: bool, progress: Callable[[int], None]
    ) -> dict[str, TestNotes | EagerPassError]:
        """The notes of the first groups, or of all. Earlier notes are gone afterwards."""
        self._truncate(self._notes.fileno(), 0)
        found: dict[str, TestNotes | EagerPassError] = {}
        for previous, test, then in zip(["", *tests], tests, [*tests[1:], None], strict=False):
            try:
                begins_a_group = group_of(previous) != group_of(test)
                order = Order(test, begins_a_group, then, is_last=are_all and then is None)
                found[test] = self._ask(order, lambda: progress(len(found)))
            except EagerPassError as error:
                found[test] = error
            if then and group_of(then) != group_of(test) and self.store.size > _AHEAD_BYTES:
                return found
        if are_all:
            self._end()
        return found

    def close(self) -> None:
        """End it, after its fixtures' teardown."""
        self._end()
        self._notes.close()

    def _ask(self, order: Order, waiting: Callable[[], None]) -> TestNotes:
        if self._cannot_start:
            raise self._cannot_start
        if self._running is None:
            self._running = _Child(self._config, self._environment, self._notes.fileno())
            try:
                self._answer(self._running, max(self._timeout, _STARTUP_SECONDS), waiting)
            except EagerPassError as error:
                self._cannot_start = EagerPassError(f"it could not collect the tests: {error}")
                raise self._cannot_start from None
        with suppress(OSError):  # it has died, which the answer will show
            self._running.connection.send(order)
        answer = self._answer(self._running, self._timeout, waiting)
        if not isinstance(answer, TestNotes):
            raise EagerPassError(answer)
        return answer

    def _answer(self, child: _Child, seconds: float, waiting: Callable[[], None]) -> Any:
        deadline = child.clock() + seconds
        with suppress(EOFError, OSError):
            while child.clock() < deadline:
                waiting()
                has_ended = child.process.poll() is not None
                if child.connection.poll(0 if has_ended else 0.5):
                    return child.connection.recv()
                if has_ended:
                    break
        is_late = child.clock() >= deadline
        if is_late:
            child.process.kill()
        self._running = None
        said = child.end()
        ending = "was stopped at the timeout" if is_late else f"ended ({child.process.returncode})"
        error = EagerPassError(f"its process {ending}")
        error.__notes__ = [said]
        raise error

    def _end(self) -> None:
        if child := self._running:
            self._running = None
            child.end()


class _Child:
    """pytest, with the arguments that this one was started with."""

    def __init__(self, config: pytest.Config, environment: dict[str, str], notes: int) -> None:
        self.clock = time.monotonic
        self._resources = ExitStack()
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        folder = tempfile.TemporaryDirectory(prefix="eager-", ignore_cleanup_errors=True)
        self.connection: Connection
        self.connection, theirs = multiprocessing.Pipe()
        own = [
            f"--compileci-eager-pass={theirs.fileno()},{notes}",
            f"--basetemp={self._resources.enter_context(folder)}/tmp",
            *other_plugins.arguments_of_the_eager_pass(config),
        ]
        given = list(map(str, config.invocation_params.args))
        at = given.index("--") if "--" in given else len(given)
        arguments = ["-m", "pytest", *given[:at], *own, *given[at:]]
        self.process = _start(config, arguments, environment, self._log, [theirs.fileno(), notes])
        theirs.close()

    def end(self) -> str:
        """The last of what it has printed."""
        with self._resources:
            with suppress(OSError):
                self.connection.send(None)
            self.connection.close()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS)
            self.process.kill()
            self.process.wait()
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS))
            return self._log.read().decode(errors="replace")


def _start(
    config: pytest.Config,
    arguments: list[str],
    environment: dict[str, str],
    log: IO[bytes],
    shared: list[int],
) -> Forked | subprocess.Popen[bytes]:
    """In this process's group, so that it ends with it."""
    folder, forked = config.invocation_params.dir, None
    if server := own_fork_server():
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            standard = {0: nothing.fileno(), 1: log.fileno(), 2: log.fileno()}
            forked = Forked.start(
                server,
                arguments,
                cwd=folder,
                env=environment,
                descriptors=standard | {number: number for number in shared},
                group=os.getpgrp(),
            )
    return forked or subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=shared,
    )
