"""Start the eager pass as a child process, and have it run tests ahead of the compiled pass."""

from __future__ import annotations

import itertools
import math
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import pytest

from compileci.harness import stash_keys
from compileci.harness.capture.notes import RunTestRequest, TestNotes
from compileci.harness.runtime.processes import ChildProcess
from compileci.harness.values.arrays import Store
from compileci.harness.worker import other_plugins
from compileci.protocol.groups import group_of
from compileci.protocol.processes import STARTUP_SECONDS

#: The size of the notes at which the eager pass waits for the compiled pass to use them up.
_AHEAD_BYTES = 2 << 30
#: The time that the eager pass is allowed for its last teardown.
_EXIT_SECONDS = 20
_LAST_WORDS_BYTES = 3000


class EagerPassError(Exception):
    """The eager pass gave no notes of a test, so none of its calls can be compared."""


class EagerProcess:
    """The compiled pass's handle on the eager pass.

    The process starts when it is first needed, and again after a test has ended it.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._timeout = config.option.compileci_timeout or math.inf
        self._environment = dict(os.environ)
        self._notes = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self.store = Store(self._notes.fileno())
        self._running: _EagerPytest | None = None
        self._cannot_start: EagerPassError | None = None
        # The real one: a session's fixture may replace it.
        self._truncate = os.ftruncate

    def run(
        self, tests: list[str], *, then: str | None, progress: Callable[[int], None]
    ) -> dict[str, TestNotes | EagerPassError]:
        """Run tests eagerly, and return their notes or errors. Earlier notes are gone afterwards.

        If the notes grow too large, only the first groups run. `then` is the shard's next test
        after these, if any. With "" all fixtures are torn down, but the process stays. `progress`
        is told again and again how many tests have run.
        """
        self._truncate(self._notes.fileno(), 0)
        found: dict[str, TestNotes | EagerPassError] = {}
        wants_reports = other_plugins.writes_a_report(self._config)
        following = dict(itertools.pairwise(tests))
        for _, cases in itertools.groupby(tests, self.group_of):
            if found and self.store.size > _AHEAD_BYTES:
                return found
            orders = [
                RunTestRequest(
                    test,
                    begins_a_group=not place,
                    next_test=following.get(test, then),
                    wants_reports=wants_reports,
                )
                for place, test in enumerate(cases)
            ]
            for place, order in enumerate(orders):
                unsent = orders[place:] if not (place and self._running) else []
                try:
                    found[order.test] = self._next_notes(unsent, lambda: progress(len(found)))
                except EagerPassError as error:
                    found[order.test] = error
        if then is None:
            self._end()
        return found

    def group_of(self, test: str) -> str:
        return group_of(test, self._config.stash[stash_keys.GROUPS])

    def close(self) -> None:
        """End the process after its fixtures' teardown, and discard the notes."""
        self._end()
        self._notes.close()

    def _next_notes(self, orders: list[RunTestRequest], on_wait: Callable[[], None]) -> TestNotes:
        """Send any further orders, after starting the process if need be, and await one answer."""
        if self._cannot_start:
            raise self._cannot_start
        if self._running is None:
            self._running = _EagerPytest(self._config, self._environment, self._notes.fileno())
            try:
                self._receive(self._running, max(self._timeout, STARTUP_SECONDS), on_wait)
            except EagerPassError as error:
                self._cannot_start = EagerPassError(f"it could not collect the tests: {error}")
                raise self._cannot_start from None
        with suppress(OSError):  # it has died, which the answer will show
            if orders:
                self._running.connection.send(orders)
        answer = self._receive(self._running, self._timeout, on_wait)
        if not isinstance(answer, TestNotes):
            raise EagerPassError(answer)
        return answer

    def _receive(self, eager: _EagerPytest, seconds: float, on_wait: Callable[[], None]) -> Any:
        """Return the next message. If none comes, end the process and raise EagerPassError."""

        def has_a_message() -> bool:
            on_wait()
            # To wake a process that waits on the pipe costs the sender as much as a quick test.
            return eager.connection.poll()

        is_late = False
        with suppress(EOFError, OSError):
            if eager.process.wait(seconds, until=has_a_message):
                return eager.connection.recv()
            is_late = eager.process.poll() is None
        if is_late:
            eager.process.kill()
        self._running = None
        last_words = eager.end()
        ending = "was stopped at the timeout" if is_late else f"ended ({eager.process.poll()})"
        error = EagerPassError(f"its process {ending}")
        error.__notes__ = [last_words]
        raise error

    def _end(self) -> None:
        if eager := self._running:
            self._running = None
            eager.end()


class _EagerPytest:
    """One start of the eager pass: pytest, with the arguments that this one was started with."""

    def __init__(self, config: pytest.Config, environment: dict[str, str], notes: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="eager-", ignore_cleanup_errors=True)
        self.connection: Connection
        self.connection, theirs = multiprocessing.Pipe()
        own = [
            f"--compileci-eager-pass={theirs.fileno()},{notes}",
            f"--basetemp={self._folder.name}/tmp",
            *other_plugins.arguments_of_the_eager_pass(config),
        ]
        given = list(map(str, config.invocation_params.args))
        end_of_options = given.index("--") if "--" in given else len(given)
        with theirs:
            self.process = ChildProcess(
                ["-m", "pytest", *given[:end_of_options], *own, *given[end_of_options:]],
                cwd=config.invocation_params.dir,
                env=environment,
                pass_fds=[theirs.fileno(), notes],
            )

    def end(self) -> str:
        """Ask the process to end, kill it if it does not, and return the end of its output."""
        with self._folder, self.process:
            with suppress(OSError):
                self.connection.send(None)
            self.connection.close()
            self.process.wait(_EXIT_SECONDS)
            self.process.kill()
            return self.process.read_output(_LAST_WORDS_BYTES)
