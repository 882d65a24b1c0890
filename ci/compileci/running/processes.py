"""Start the user's code, wait for it, and end it together with everything that it has started."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from compileci.common import files
from compileci.protocol import masking
from compileci.protocol.forking import ForkedProcess
from compileci.protocol.launch import LaunchFolder
from compileci.protocol.processes import KILL_SECONDS, start_guard, start_python
from compileci.running.stop import Stop

#: Every process of a launch inherits this variable, even one that leaves its process group.
_MARKER = "COMPILECI_LAUNCH"
#: The time between TERM and KILL, in which a compiler deletes its unfinished output from the cache.
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.02
#: How much is kept of what a dying process has printed. The stacks of its threads must fit.
LAST_WORDS_BYTES = 28_000


class Launch:
    """A running Python with all its descendants: the controller's one way to start the user's code.

    `close` leaves nothing running. If the controller is killed first, a guard ends the process's
    group. What the process prints stays in the private folder, and is masked as it is read.
    """

    def __init__(
        self,
        python: Path,
        arguments: Sequence[str],
        *,
        folder: LaunchFolder,
        cwd: Path,
        env: Mapping[str, str],
        stop: Stop,
        descriptors: Mapping[int, int] | None = None,
        keeps_stdout: bool = True,
        fork_server: Path | None = None,
    ) -> None:
        """Start the process, forked from `fork_server` if that is given and answers.

        `folder` must be new. `descriptors` are passed on as `start_python` says.
        """
        self.folder = folder
        self.groups = ProcessGroups(str(folder.path))
        self._stop = stop
        os.mkfifo(folder.lifeline)
        with ExitStack() as resources, folder.output.open("ab") as output:
            # Only this process holds the pipe open. However it dies, the guards notice.
            resources.enter_context(folder.lifeline.open("r+b", buffering=0))
            streams = dict.fromkeys((1, 2) if keeps_stdout else (2,), output.fileno())
            self._process = start_python(
                python,
                arguments,
                cwd=cwd,
                env={**env, _MARKER: str(folder.path)},
                descriptors={**streams, **(descriptors or {})},
                new_group=True,
                server=fork_server,
                gives_up=lambda: bool(stop.reason),
            )
            self.pid = self._process.pid
            self.groups.add(self.pid)
            self._guard: subprocess.Popen[bytes] | None = None
            resources.callback(self._end_everything)
            self._guard = start_guard(folder.lifeline, self.pid)
            self._resources = resources.pop_all()

    def __enter__(self) -> Launch:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def is_forked(self) -> bool:
        """Return whether the process comes from a fork server."""
        return isinstance(self._process, ForkedProcess)

    def poll(self) -> int | None:
        """Return the exit status, or None while the process runs."""
        return self._process.poll()

    def wait(self, seconds: float | None, until: Callable[[], bool] = lambda: False) -> bool:
        """Wait until a condition holds, and return whether it does.

        The wait also ends with the process, after `seconds`, and when the run has to stop. Without
        `seconds`, the condition must keep time itself. It is asked again after the process's end.
        """
        limit = self._stop.within(seconds)
        while True:
            has_ended = self.poll() is not None
            if until():
                return True
            if has_ended or limit.reason:
                return False
            self.groups.kill_overdue()
            time.sleep(_POLL_SECONDS)

    def read_output(self, size: int, start: int = 0) -> str:
        """Return the end of what has been printed, from byte `start` on at the earliest, masked."""
        masking.learn_shared(self.folder.secrets)
        return files.read_tail(self.folder.output, size, start)

    def close(self) -> None:
        """End the process and all that it has started. A second call does nothing."""
        self._resources.close()

    def _end_everything(self) -> None:
        self.groups.end_all()
        if self._guard:
            self._guard.kill()
            self._guard.wait()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(KILL_SECONDS)


class ProcessGroups:
    """The process groups of one launch, each known by the id of its leader."""

    def __init__(self, marker: str) -> None:
        self._marker = marker
        #: By leader, when the group's grace is over. It is None until the group is ended.
        self._kill_at: dict[int, float | None] = {}

    def add(self, leader: int) -> None:
        """Take charge of a group, such as that of a worker."""
        self._kill_at.setdefault(leader, None)

    def end(self, leader: int) -> None:
        """Kill a group's leader, and send the rest TERM. `kill_overdue` kills them later."""
        if leader in self._kill_at and self._kill_at[leader] is None:
            self._kill_at[leader] = time.monotonic() + _GRACE_SECONDS
            _send_signal(leader, signal.SIGKILL)
            _send_signal(-leader, signal.SIGTERM)

    def kill_overdue(self) -> None:
        """Kill the groups whose grace is over."""
        for leader, when in list(self._kill_at.items()):
            if when is not None and when <= time.monotonic():
                _send_signal(-leader, signal.SIGKILL)
                del self._kill_at[leader]

    def end_all(self) -> None:
        """End every group, and every process of the launch that has left its group."""
        for leader in self._kill_at:
            self.end(leader)
        survivors = self._find_marked()
        for pid in survivors:
            _send_signal(pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while not all(map(is_dead, survivors)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        for target in [*(-leader for leader in self._kill_at), *self._find_marked()]:
            _send_signal(target, signal.SIGKILL)
        self._kill_at.clear()

    def _find_marked(self) -> list[int]:
        everyone = psutil.process_iter(["environ"])
        return [p.pid for p in everyone if (p.info["environ"] or {}).get(_MARKER) == self._marker]


def dump_stack(pid: int) -> None:
    """Have a worker or a service print its stack, and give it a moment to. A worker then dies."""
    _send_signal(pid, signal.SIGUSR2)
    time.sleep(0.25)


def is_dead(pid: int) -> bool:
    """Return whether a process has ended, even if its parent has not noticed."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def describe_exit(status: int | None) -> str:
    """Return the name of the signal that ended a process, or else `exit status N`."""
    if status is not None and -status in list(signal.Signals):
        return signal.Signals(-status).name
    return f"exit status {status}"


def _send_signal(pid: int, number: int) -> None:
    """Signal a process, or with a negative id its group, unless it is gone."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
