"""Start a Python process from the harness, wait for it, and end it.

Each process joins the group of the one that starts it. So under the controller, it and all that it
starts end with their worker at the latest: at a timeout, at a stop, or when the controller dies.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from compileci.protocol import masking
from compileci.protocol.forking import own_fork_server
from compileci.protocol.processes import KILL_SECONDS, Process, start_python

_POLL_SECONDS = 0.02


def spawn(
    arguments: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    descriptors: Mapping[int, int],
    python: Path | None = None,
) -> Process:
    """Start Python for a caller that does its own waiting, as pytest-xdist does.

    Without `python` it is this interpreter, forked from this process's fork server if there is one.
    With `python` it always starts afresh. `start_python` explains the descriptors.
    """
    return start_python(
        python or Path(sys.executable),
        arguments,
        cwd=cwd,
        env=env,
        descriptors=descriptors,
        new_group=False,
        server=None if python else own_fork_server(),
    )


class ChildProcess:
    """A running Python whose output is kept in an unnamed file. Leaving `with` ends it."""

    # The real ones, where a fixture that replaces the clock does not look for them.
    _clock, _sleep = staticmethod(time.monotonic), staticmethod(time.sleep)

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        python: Path | None = None,
        pass_fds: Sequence[int] = (),
        keeps_stdout: bool = True,
    ) -> None:
        """Start the process as `spawn` does. It inherits the descriptors in `pass_fds`."""
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        streams = dict.fromkeys((1, 2) if keeps_stdout else (2,), self._output.fileno())
        descriptors = streams | {number: number for number in pass_fds}
        self._process = spawn(arguments, cwd=cwd, env=env, descriptors=descriptors, python=python)

    def __enter__(self) -> ChildProcess:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def poll(self) -> int | None:
        """Return the exit status, or None while the process runs."""
        return self._process.poll()

    def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Wait until a condition holds, and return whether it does.

        The wait also ends with the process, and after `seconds`. The condition is asked again
        after the process's end.
        """
        deadline = self._clock() + seconds
        while True:
            has_ended = self.poll() is not None
            if until():
                return True
            if has_ended or self._clock() >= deadline:
                return False
            self._sleep(_POLL_SECONDS)

    def kill(self) -> None:
        """Kill the process, unless it has ended, and wait for it."""
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(KILL_SECONDS)

    def read_output(self, size: int) -> str:
        """Return the last `size` bytes that the process has printed, masked, once it has ended."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - size))
        return masking.mask(self._output.read().decode(errors="replace"))

    def close(self) -> None:
        """Kill the process, unless it has ended, and discard its output."""
        with self._output:
            self.kill()
