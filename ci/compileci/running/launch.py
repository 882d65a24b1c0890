"""Start pytest once and watch it from outside, where a crash or a hang inside C cannot reach."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compileci.common import files
from compileci.common.errors import UsageError
from compileci.results.header import Problem
from compileci.results.journal import Event, Journal
from compileci.results.outcomes import Entry
from compileci.running import processes
from compileci.running.stop import Stop

_POLL = 0.02
#: The least time allowed for importing and collecting, and for exiting after the last test.
_STARTUP_SECONDS = 120
_EXIT_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Target:
    """How to start pytest."""

    python: Path
    root: Path
    env: dict[str, str]
    arguments: list[str]
    workers: int
    timeout: float
    scratch: Path
    log: Path
    #: Packages whose versions a worker should report, with the facts of the machine.
    describe: list[str] = field(default_factory=list)
    one_test_each: bool = False
    #: Whether the cases of a parametrised test must run in one process, in their own order.
    keeps_families: bool = False


#: Given the collected ids, in pytest's order, and the facts, says which tests to run, in order.
Choose = Callable[[list[str], dict[str, Any] | None], list[str]]


@dataclass
class _Running:
    test: str
    since: float
    timed_out: bool = False


class Launch:
    """One pytest process with its workers. Read its attributes after `run`."""

    def __init__(
        self, target: Target, journal: Journal, choose: Choose, observe: Callable[[Event], None]
    ) -> None:
        self._target = target
        self._journal = journal
        self._choose = choose
        self._observe = observe
        self._folder = Path(tempfile.mkdtemp(dir=target.scratch))
        self._groups = processes.Groups(str(self._folder))
        self._running: dict[int, _Running] = {}
        self._collecting: set[int] = set()
        self._collected: list[str] | None = None
        self._last_event = time.monotonic()
        self._log_start = 0
        #: The chosen tests that have no result yet. None until the collection has arrived.
        self.pending: dict[str, None] | None = None
        self.problem: Problem | None = None
        self.deaths = 0
        #: pytest's exit status, unless it had to be stopped.
        self.status: int | None = None

    def run(self, stop: Stop) -> None:
        """Return when pytest has ended or `stop` has a reason, with no process left."""
        settings = {
            "journal": str(self._journal.path.absolute()),
            "describe": self._target.describe,
            "one_test_each": self._target.one_test_each,
        }
        (self._folder / "launch.json").write_text(json.dumps(settings))
        os.mkfifo(self._folder / "lifeline")
        # Only this process holds the pipe open. However it dies, the workers' guards notice.
        with (self._folder / "lifeline").open("r+b", buffering=0):
            process = self._start()
            try:
                while process.poll() is None and not (stop.reason or self._is_over()):
                    time.sleep(_POLL)
                    self._read()
                    self._watch()
                self.status = process.poll()
                self._read()
                if self.status is not None and process.pid in self._running:
                    self._died(process.pid, self.status)  # pytest ran the tests itself (-n 0)
            finally:
                self._groups.end_all()
                process.wait()
        self._running.clear()
        self._read()
        if self.pending is None and not stop.reason:
            self.fail(f"pytest ended before it had collected the tests ({_ending(self.status)})")

    def fail(self, message: str, log: str = "") -> None:
        """Note the first problem, with the end of pytest's output."""
        log = log or files.tail(self._target.log, start=self._log_start)
        self.problem = self.problem or Problem(message=message, log=log)

    def _start(self) -> subprocess.Popen[bytes]:
        target = self._target
        command = [
            *(str(target.python), "-m", "pytest", "-p", "compileci.harness.plugin"),
            f"--compileci-launch={self._folder}",
            f"--rootdir={target.root}",
            f"--override-ini=cache_dir={self._folder / 'pytest'}",
            *(f"--numprocesses={target.workers}", "--dist=load", "--maxschedchunk=1"),
            *("--max-worker-restart=1000000", "--continue-on-collection-errors"),
            *("--capture=sys", "--tb=short", "--color=no"),
            *target.arguments,
        ]
        with target.log.open("ab") as log:
            self._log_start = log.tell()
            process = subprocess.Popen(
                command,
                cwd=target.root,
                env={**target.env, processes.MARKER: str(self._folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._groups.add(process.pid)
        return process

    def _is_over(self) -> bool:
        done = self.pending == {}
        if self.problem or (done and self._target.one_test_each):
            return True
        patience = _EXIT_SECONDS if done else max(_STARTUP_SECONDS, self._target.timeout)
        if self._running or time.monotonic() - self._last_event < patience:
            return False
        if not done:
            stacks = "".join(map(self._stack, list(self._collecting)))
            self.fail(f"pytest started no test for {patience:g} s", stacks)
        return True

    def _read(self) -> None:
        for event in self._journal.read():
            self._last_event = time.monotonic()
            self._observe(event)
            pid = event.get("pid", 0)
            match event["event"]:
                case "worker":
                    self._groups.add(pid)
                    self._collecting.add(pid)
                case "collected":
                    self._collecting.discard(pid)
                    self._on_collected(event["tests"], event["facts"])
                case "refused" if event["mistake"]:
                    raise UsageError(event["message"])
                case "refused":
                    self.fail(event["message"], event["log"])
                case "start":
                    self._running[pid] = _Running(event["test"], time.monotonic())
                case "result":
                    self._running.pop(pid, None)
                    (self.pending or {}).pop(event["entry"]["nodeid"], None)
                case "died":
                    self._died(event["worker"], event["status"])

    def _on_collected(self, tests: list[str], facts: dict[str, Any] | None) -> None:
        self._collected = self._collected if self._collected is not None else sorted(tests)
        if len(set(tests)) != len(tests):
            self.fail("two tests have the same id, so one of them could be lost")
        elif sorted(tests) != self._collected:
            differing = sorted(set(tests).symmetric_difference(self._collected))
            self.fail(
                "workers collected different tests; ids must not vary", "\n".join(differing[:50])
            )
        elif self.pending is None and (facts or not self._target.describe):
            order = self._choose(tests, facts)
            self.pending = dict.fromkeys(order)
            files.replace(self._folder / "order.json", json.dumps(self._dealt(order)).encode())

    def _dealt(self, order: list[str]) -> list[str]:
        """pytest-xdist gives each worker two neighbours to begin with: keep the longest apart."""
        workers = self._target.workers
        if len(order) < 2 * workers or self._target.keeps_families:
            return order
        pairs = zip(order[:workers], reversed(order[workers : 2 * workers]), strict=True)
        return [test for pair in pairs for test in pair] + order[2 * workers :]

    def _watch(self) -> None:
        self._groups.tick()
        for pid, running in self._running.items():
            seconds = time.monotonic() - running.since
            if seconds > self._target.timeout and not running.timed_out:
                running.timed_out = True
                self._stack(pid)
                self._groups.end(pid)
            elif seconds > 1 and processes.is_dead(pid):
                self._groups.end(pid)  # a child that it forked hides its death from pytest-xdist

    def _stack(self, pid: int) -> str:
        processes.send(pid, signal.SIGUSR2)
        time.sleep(0.25)
        return self._last_words(pid)

    def _last_words(self, pid: int) -> str:
        path = self._folder / f"stderr-{pid}"
        return files.tail(path, 28_000) if path.exists() else ""

    def _died(self, pid: int, status: int | None) -> None:
        self.deaths += 1
        self._groups.end(pid)
        if running := self._running.pop(pid, None):
            ending = "timeout" if running.timed_out else _ending(status)
            seconds = time.monotonic() - running.since
            entry = _death_entry(running.test, ending, seconds, self._last_words(pid))
            self._journal.write("result", entry=entry)
        elif pid in self._collecting or self.pending is None:
            message = f"a worker died while collecting the tests ({_ending(status)})"
            self.fail(message, self._last_words(pid))


def _ending(status: int | None) -> str:
    if status is not None and -status in list(signal.Signals):
        return signal.Signals(-status).name
    return f"exit status {status}"


def _death_entry(test: str, ending: str, seconds: float, last_words: str) -> Entry:
    if ending == "timeout":
        message = f"timeout: the test was stopped after {seconds:.0f} s"
    else:
        hint = ", which is how the system ends a process when memory runs out"
        message = f"crash: the test's process ended with {ending}{hint * (ending == 'SIGKILL')}"
    call = {
        "duration": seconds,
        "outcome": "failed",
        "death": ending,
        "crash": {"path": test.partition("::")[0], "lineno": 0, "message": message},
        "longrepr": f"{message}\n{last_words}",
    }
    return {"nodeid": test, "lineno": 0, "outcome": "failed", "call": call}
