"""Time the tests in pytest's workers, and write the result of a test whose process has died."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from compileci.common import files
from compileci.protocol import events
from compileci.running import processes
from compileci.running.processes import Launch

#: What `faulthandler_timeout` prints before it ends a process.
_OWN_TIMEOUT = re.compile(r"(?m)^Timeout \(\d+:[\d:.]+\)!$")


@dataclass
class _RunningTest:
    test: str
    since: float
    timed_out: bool = False


class WorkerMonitor:
    """Knows from the journal's events what each worker of one pytest is doing."""

    def __init__(self, launch: Launch, timeout: float) -> None:
        self._launch = launch
        self._timeout = timeout
        #: The ids of the processes that have not reported their collection yet.
        self.collecting: set[int] = set()
        #: By process id, the test that a worker is in.
        self.running: dict[int, _RunningTest] = {}
        #: By process id, the last test that a worker has ended.
        self._previous: dict[int, str] = {}

    def observe(self, event: events.Event) -> None:
        match event:
            case events.WorkerStarted():
                self._launch.groups.add(event.pid)
                self.collecting.add(event.pid)
            case events.Collected():
                self.collecting.discard(event.pid)
            case events.TestStarted():
                self.running[event.pid] = _RunningTest(event.test, time.monotonic())
            case events.TestEnded():
                self.running.pop(event.pid, None)
                self._previous[event.pid] = event.entry["nodeid"]

    def end_stuck_workers(self) -> None:
        """End the process group of each worker whose test has timed out, or that is dead."""
        for pid, running in self.running.items():
            seconds = time.monotonic() - running.since
            if seconds > self._timeout and not running.timed_out:
                running.timed_out = True
                processes.dump_stack(pid)
                self._launch.groups.end(pid)
            elif seconds > 1 and processes.is_dead(pid):
                # A child that it has forked hides its death from pytest-xdist.
                self._launch.groups.end(pid)

    def record_death(self, pid: int, status: int | None) -> events.Entry | None:
        """End what a dead worker has left, and return the entry of its test if it was in one."""
        self._launch.groups.end(pid)
        running = self.running.pop(pid, None)
        if running is None:
            return None
        last_words = self.read_last_words(pid)
        has_timed_out = running.timed_out or (status == 1 and _OWN_TIMEOUT.search(last_words))
        ending = "timeout" if has_timed_out else processes.describe_exit(status)
        seconds = time.monotonic() - running.since
        entry = _make_death_entry(running.test, ending, seconds, last_words)
        if (noted := self._launch.folder.subjects_of(pid)).exists():
            lines = noted.read_text("utf-8", "replace").splitlines()
            distinct = reversed(dict.fromkeys(reversed(lines)))
            entry["call"]["subjects"] = [line.partition("\t")[::2] for line in distinct]
        if pid in self._previous:
            entry["metadata"] = {"compileci_after": self._previous[pid]}
        return entry

    def take_stacks_of_collecting(self) -> str:
        """Return the stacks of the workers that are still collecting, which ends them."""
        for pid in self.collecting:
            processes.dump_stack(pid)
        return "".join(map(self.read_last_words, self.collecting))

    def read_last_words(self, pid: int) -> str:
        """Return the end of what a worker has written to its stderr in its last test, masked."""
        path = self._launch.folder.stderr_of(pid)
        return files.read_tail(path, processes.LAST_WORDS_BYTES) if path.exists() else ""


def _make_death_entry(test: str, ending: str, seconds: float, last_words: str) -> events.Entry:
    """Return the entry of a failed test, in the form that its worker would have given it."""
    if ending == "timeout":
        message = f"timeout: the test was stopped after {seconds:.0f} s"
    else:
        message = f"crash: the test's process ended with {ending}"
        if ending == "SIGKILL":
            message += ", which is how the system ends a process when memory runs out"
    call = {
        "duration": seconds,
        "outcome": "failed",
        "death": ending,
        "crash": {"path": test.partition("::")[0], "lineno": 0, "message": message},
        "longrepr": f"{message}\n{last_words}",
    }
    return {"nodeid": test, "lineno": 0, "outcome": "failed", "call": call}
