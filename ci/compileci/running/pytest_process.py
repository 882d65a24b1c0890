"""Start pytest once and watch it from outside, where a crash or a hang inside C cannot reach."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from compileci.common import files
from compileci.common.errors import UsageError
from compileci.protocol import events, masking
from compileci.protocol.encoding import to_json
from compileci.protocol.forking import Forked
from compileci.protocol.keys import Mode
from compileci.protocol.launch import LaunchFolder, LaunchSettings, RunOrder
from compileci.results.header import Problem
from compileci.results.journal import Journal
from compileci.running import processes
from compileci.running.fork_servers import ForkServer, ForkServers
from compileci.running.processes import ending_of
from compileci.running.stop import Stop
from compileci.running.workers import _death_entry, _Running

_POLL = 0.02
#: The least time allowed for importing and collecting, and for exiting after the last test.
_STARTUP_SECONDS = 120
_EXIT_SECONDS = 30

_Process = subprocess.Popen[bytes] | Forked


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
    keeps_groups: bool = False
    #: Whether the workers first prove that the checks can tell right from wrong.
    self_test: bool = False
    is_a_later_suite: bool = False
    #: For a run on the base: the tree whose files it must not use.
    tree_of_the_change: Path | None = None
    #: Without them, each process imports torch for itself.
    servers: ForkServers | None = None


class PytestProcess:
    """One pytest with its workers. It starts with `collect` or `run`, and ends with its `with`."""

    def __init__(
        self, target: Target, journal: Journal, observe: Callable[[events.Event], None], stop: Stop
    ) -> None:
        self.target = target
        self.stop = stop
        self._journal = journal
        self._observe = observe
        self._resources = ExitStack()
        self._reset()

    def _reset(self) -> None:
        self._folder = LaunchFolder(Path(tempfile.mkdtemp(dir=self.target.scratch)))
        self._groups = processes.Groups(str(self._folder.path))
        self._process: _Process | None = None
        self._server: ForkServer | None = None
        self._running: dict[int, _Running] = {}
        self._collecting: set[int] = set()
        #: By worker, the last test that it has ended.
        self._previous: dict[int, str] = {}
        self._ids: list[str] | None = None
        self._collected: events.Collected | None = None
        self._last_event = time.monotonic()
        self._copied = 0
        self._modes: dict[str, Mode] = {}
        self._has_ended = False
        #: The chosen tests that have no result yet. None until they have been chosen.
        self.pending: dict[str, None] | None = None
        self.problem: Problem | None = None
        self.deaths = 0
        #: pytest's exit status, unless it had to be stopped.
        self.status: int | None = None

    def __enter__(self) -> PytestProcess:
        return self

    def __exit__(self, *_error: object) -> None:
        self._resources.close()

    def collect(self) -> events.Collected | None:
        """Wait for the collection. None if pytest has ended instead; `problem` then says why."""
        if self._process is None:
            self._process = self._start()
            self._wait(self._process, until=lambda: bool(self._collected and not self.problem))
            if self._server and not self._server.is_usable:
                self._resources.close()
                self._read()
                self._reset()
                return self.collect()
            if self._has_ended and not self.stop.reason:
                self.fail(
                    f"pytest ended before it had collected the tests ({ending_of(self.status)})"
                )
        return None if self._has_ended else self._collected

    def run(self, tests: list[str], modes: Mapping[str, Mode]) -> None:
        """Run those of these tests that it has, and return with no process left."""
        collected = self.collect()
        if collected is None or self._process is None:
            return
        present = set(collected.tests)
        order = [test for test in tests if test in present]
        self.pending = dict.fromkeys(order)
        self._modes = {test: modes[test] for test in order if test in modes}
        if not (self.target.keeps_groups or collected.whole_files):
            order = self._dealt(order)
        chosen = RunOrder(tests=order, whole_files=collected.whole_files, modes=self._modes)
        files.replace(self._folder.order, to_json(chosen).encode())
        self._last_event = time.monotonic()
        self._wait(self._process, until=lambda: False)

    def fail(self, message: str, log: str = "") -> None:
        """Note the first problem, with the end of pytest's output."""
        log = log or files.tail(self._folder.output)
        self.problem = self.problem or Problem(message=message, log=log)

    def _start(self) -> _Process:
        target = self.target
        settings = LaunchSettings(
            journal=str(self._journal.path.absolute()),
            describe=target.describe,
            one_test_each=target.one_test_each,
            self_test=target.self_test and bool(target.describe),
            is_a_later_suite=target.is_a_later_suite,
            tree_of_the_change=str(tree) if (tree := target.tree_of_the_change) else None,
        )
        self._folder.settings.write_text(to_json(settings))
        os.mkfifo(self._folder.lifeline)
        # Only this process holds the pipe open. However it dies, the workers' guards notice.
        self._resources.enter_context(self._folder.lifeline.open("r+b", buffering=0))
        arguments = [
            *("-m", "pytest", "-p", "compileci.harness.plugin"),
            *("-p", "xdist"),  # even if the project turns it off
            f"--compileci-launch={self._folder.path}",
            f"--compileci-timeout={target.timeout}",
            f"--rootdir={target.root}",
            f"--override-ini=cache_dir={self._folder.path / 'pytest'}",
            *(f"--numprocesses={target.workers}", "--dist=load", "--maxschedchunk=1"),
            *("--max-worker-restart=1000000", "--continue-on-collection-errors"),
            "--maxfail=0",  # a project's own -x would end the shard at its first known failure
            *("--tb=short", "--color=no"),
            *target.arguments,
        ]
        env = {**target.env, processes.MARKER: str(self._folder.path)}
        self._resources.callback(self._copy_output, to_the_end=True)
        with self._folder.output.open("ab") as log:
            process = self._fork(arguments, env, log.fileno()) or subprocess.Popen(
                [str(target.python), *arguments],
                cwd=target.root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._groups.add(process.pid)
        self._resources.callback(process.wait)
        self._resources.callback(self._groups.end_all)
        return process

    def _fork(self, arguments: list[str], env: dict[str, str], log: int) -> Forked | None:
        target, until = self.target, time.monotonic() + _STARTUP_SECONDS
        servers = target.servers
        server = servers.get(target.python, target.root, target.env) if servers else None
        if server is None:
            return None
        with Path(os.devnull).open("rb") as nothing:
            process = Forked.start(
                server.address,
                arguments,
                cwd=target.root,
                env=env,
                descriptors={0: nothing.fileno(), 1: log, 2: log},
                group=0,
                gives_up=lambda: bool(self.stop.reason) or time.monotonic() > until,
            )
        self._server = server if process else None
        server.is_usable = process is not None
        self._last_event = time.monotonic()
        return process

    def _wait(self, process: _Process, until: Callable[[], bool]) -> None:
        """Follow the journal until something holds, or else to the end."""
        while process.poll() is None and not (self.stop.reason or self._is_over()):
            time.sleep(_POLL)
            self._read()
            self._watch()
            if until():
                return
        self.status = process.poll()
        self._read()
        if self.status is not None and process.pid in self._running:
            self._died(process.pid, self.status)  # pytest ran the tests itself (-n 0)
        self._resources.close()
        self._running.clear()
        self._read()
        self._has_ended = True

    def _is_over(self) -> bool:
        done = self.pending == {}
        if self.problem or (done and self.target.one_test_each):
            return True
        patience = _EXIT_SECONDS if done else max(_STARTUP_SECONDS, self.target.timeout)
        if self._running or time.monotonic() - self._last_event < patience:
            return False
        if not done:
            stacks = "".join(map(self._stack, list(self._collecting)))
            self.fail(f"pytest started no test for {patience:g} s", stacks)
        return True

    def _copy_output(self, *, to_the_end: bool = False) -> None:
        """Add pytest's new lines to the log, masked. The log lies among the reports."""
        with self._folder.output.open("rb") as output:
            output.seek(self._copied)
            new = output.read()
        masking.learn_shared(self._folder.secrets)
        if new := new if to_the_end else new[: new.rfind(b"\n") + 1]:
            self._copied += len(new)
            files.append(self.target.log, masking.masked(new.decode(errors="replace")).encode())

    def _read(self) -> None:
        self._copy_output()
        for event in self._journal.read():
            self._last_event = time.monotonic()
            self._observe(event)
            match event:
                case events.WorkerStarted():
                    self._groups.add(event.pid)
                    self._collecting.add(event.pid)
                case events.NeedsItsOwnImport() if self._server:
                    self._server.is_usable = False
                    self.fail(f"the project has set {event.variable} in only some processes")
                case events.Collected():
                    self._on_collected(event)
                case events.CollectionRefused(mistake=True):
                    raise UsageError(event.message)
                case events.CollectionRefused():
                    self.fail(event.message, event.log)
                case events.TestStarted():
                    self._running[event.pid] = _Running(event.test, time.monotonic())
                case events.TestEnded():
                    self._running.pop(event.pid, None)
                    self._previous[event.pid] = event.entry["nodeid"]
                    (self.pending or {}).pop(event.entry["nodeid"], None)
                case events.WorkerDied():
                    self._died(event.worker, event.status)

    def _on_collected(self, event: events.Collected) -> None:
        self._collecting.discard(event.pid)
        ids = sorted(event.tests)
        if self._ids is None:
            self._ids = ids
        if len(set(ids)) != len(ids):
            self.fail("two tests have the same id, so one of them could be lost")
        elif ids != self._ids:
            differing = sorted(set(ids).symmetric_difference(self._ids))
            self.fail(
                "workers collected different tests; ids must not vary", "\n".join(differing[:50])
            )
        elif self._collected is None and (event.facts or not self.target.describe):
            self._collected = event

    def _dealt(self, order: list[str]) -> list[str]:
        """pytest-xdist gives each worker two neighbours to begin with: keep the longest apart."""
        workers = self.target.workers
        if len(order) < 2 * workers:
            return order
        pairs = zip(order[:workers], reversed(order[workers : 2 * workers]), strict=True)
        return [test for pair in pairs for test in pair] + order[2 * workers :]

    def _watch(self) -> None:
        self._groups.tick()
        for pid, running in self._running.items():
            seconds = time.monotonic() - running.since
            if seconds > self.target.timeout and not running.timed_out:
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
        path = self._folder.stderr_of(pid)
        return files.tail(path, 28_000) if path.exists() else ""

    def _died(self, pid: int, status: int | None) -> None:
        self.deaths += 1
        self._groups.end(pid)
        if running := self._running.pop(pid, None):
            ending = "timeout" if running.timed_out else ending_of(status)
            seconds = time.monotonic() - running.since
            entry = _death_entry(running.test, ending, seconds, self._last_words(pid))
            if pid in self._previous:
                entry["metadata"] = {"compileci_after": self._previous[pid]}
            if (mode := self._modes.get(running.test, "backend")) != "backend":
                entry.setdefault("metadata", {})["compileci_mode"] = mode
            self._journal.write(events.TestEnded(entry=entry))
        elif pid in self._collecting or self.pending is None:
            message = f"a worker died while collecting the tests ({ending_of(status)})"
            self.fail(message, self._last_words(pid))
