"""Start pytest once and watch it from outside, where a crash or a hang inside C cannot reach."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from compileci.common import files
from compileci.common.errors import UsageError
from compileci.protocol import entry_points, events, masking
from compileci.protocol.encoding import to_json
from compileci.protocol.keys import Mode
from compileci.protocol.launch import LaunchFolder, LaunchSettings, RunOrder
from compileci.protocol.processes import STARTUP_SECONDS
from compileci.results.header import Problem
from compileci.results.journal import Journal
from compileci.running.fork_servers import ForkServer, ForkServers
from compileci.running.processes import Launch, describe_exit
from compileci.running.stop import Stop
from compileci.running.workers import WorkerMonitor

#: The time that pytest is allowed for exiting after the last test.
_EXIT_SECONDS = 30
#: How much of pytest's output a problem quotes.
_LOG_BYTES = 16_000


@dataclass(frozen=True, kw_only=True)
class PytestTarget:
    """How to start pytest for one suite."""

    python: Path
    root: Path
    env: dict[str, str]
    arguments: list[str]
    workers: int
    #: The seconds that one test may take.
    timeout: float
    scratch: Path
    #: The file to which pytest's output is appended, without secrets.
    log: Path
    #: Packages whose versions a worker should report, with the facts of the machine.
    describe: list[str] = field(default_factory=list)
    #: Whether each test gets a new worker.
    one_test_each: bool = False
    #: Whether the cases of a parametrised test must run in one process, in their own order.
    keeps_groups: bool = False
    #: Whether the workers first prove that the checks can tell right from wrong.
    self_test: bool = False
    #: Whether an earlier suite of the cell has made the self-test, so that a brief one will do.
    is_a_later_suite: bool = False
    #: In a run on the base, the tree whose files the tests must not use.
    tree_of_the_change: Path | None = None
    #: Whether the compiled pass also runs the tests that have no chosen call.
    runs_all_twice: bool = False
    #: See `LaunchSettings`.
    needless_files: list[str] = field(default_factory=list)
    #: The fork servers to start pytest from. Without them, each process imports torch for itself.
    servers: ForkServers | None = None


class PytestProcess:
    """One pytest with its workers. `collect` or `run` starts it, and leaving `with` ends it."""

    def __init__(
        self,
        target: PytestTarget,
        journal: Journal,
        observe: Callable[[events.Event], None],
        stop: Stop,
        first_runs: Path,
    ) -> None:
        self._first_runs = first_runs
        self.target = target
        self.stop = stop
        self._journal = journal
        self._observe = observe
        self._is_started = False
        self._modes: dict[str, Mode] = {}
        #: The chosen tests that have no result yet, or None until they have been chosen.
        self.pending: dict[str, None] | None = None
        self.problem: Problem | None = None
        self.deaths = 0
        #: pytest's exit status, unless it had to be stopped.
        self.status: int | None = None

    def __enter__(self) -> PytestProcess:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._is_started:
            self._close()

    def collect(self) -> events.Collected | None:
        """Wait for the collection. Return None if pytest has ended instead; `problem` says why."""
        if not self._is_started:
            self._start()
            self._follow_journal(until=lambda: bool(self._collected and not self.problem))
            if self._server and not self._server.is_usable:  # the project needs its own import
                self._finish()
                self._is_started, self.problem, self.deaths, self.status = False, None, 0, None
                return self.collect()
            if self._has_ended and not self.stop.reason:
                ending = describe_exit(self.status)
                self.fail(f"pytest ended before it had collected the tests ({ending})")
        return None if self._has_ended else self._collected

    def run(self, tests: list[str], modes: Mapping[str, Mode]) -> None:
        """Run each of these tests that pytest has collected, and return with no process left."""
        collected = self.collect()
        if collected is None:
            return
        present = set(collected.tests)
        order = [test for test in tests if test in present]
        self.pending = dict.fromkeys(order)
        self._modes = {test: modes[test] for test in order if test in modes}
        if not (self.target.keeps_groups or collected.whole_files):
            order = _keep_longest_apart(order, self.target.workers)
        chosen = RunOrder(
            tests=_gather_ties(order, collected.ties),
            ties=collected.ties,
            whole_files=collected.whole_files,
            groups=collected.groups,
            modes=self._modes,
        )
        files.replace(self._launch.folder.order, to_json(chosen).encode())
        self._last_event = time.monotonic()
        self._follow_journal(until=lambda: False)

    def fail(self, message: str, log: str = "") -> None:
        """Note a problem unless there is one already. `log` defaults to the end of the output."""
        if self.problem is None:
            self.problem = Problem(message=message, log=log or self._launch.read_output(_LOG_BYTES))

    def _start(self) -> None:
        target = self.target
        folder = LaunchFolder(Path(tempfile.mkdtemp(dir=target.scratch)))
        folder.settings.write_text(to_json(_make_settings(target, self._journal, self._first_runs)))
        if (started := target.scratch / "started").exists():
            folder.follows_another.touch()
        started.touch()
        servers = target.servers
        server = servers.get(target.python, target.root, target.env) if servers else None
        self._launch = Launch(
            target.python,
            _make_arguments(target, folder),
            folder=folder,
            cwd=target.root,
            env=target.env,
            stop=self.stop,
            fork_server=server.address if server else None,
        )
        if server:
            server.is_usable = self._launch.is_forked
        self._server: ForkServer | None = server if self._launch.is_forked else None
        self._workers = WorkerMonitor(self._launch, target.timeout)
        #: The sorted ids that the first worker has collected, and that all others must have.
        self._ids: list[str] | None = None
        self._collected: events.Collected | None = None
        self._last_event = time.monotonic()
        self._copied_bytes = 0
        self._is_started, self._has_ended = True, False

    def _follow_journal(self, until: Callable[[], bool]) -> None:
        """Handle the journal's events until a condition holds, or else until pytest is over."""

        def step() -> bool:
            self._read_journal()
            self._workers.end_stuck_workers()
            return until() or self._should_end()

        if self._launch.wait(None, until=step) and until():
            return
        self.status = self._launch.poll()
        self._read_journal()
        if self.status is not None and self._launch.pid in self._workers.running:
            self._on_death(self._launch.pid, self.status)  # pytest ran the tests itself (-n 0)
        self._finish()

    def _should_end(self) -> bool:
        """Return whether to wait no longer. If pytest hangs outside any test, note a problem."""
        is_done = self.pending == {}
        if self.problem or (is_done and self.target.one_test_each):
            return True
        patience = _EXIT_SECONDS if is_done else max(STARTUP_SECONDS, self.target.timeout)
        if self._workers.running or time.monotonic() - self._last_event < patience:
            return False
        if not is_done:
            stacks = self._workers.take_stacks_of_collecting()
            self.fail(f"pytest started no test for {patience:g} s", stacks)
        return True

    def _finish(self) -> None:
        """End pytest and read its last events. A test that is cut short gets no entry."""
        self._close()
        self._workers.running.clear()
        self._read_journal()
        self._has_ended = True

    def _close(self) -> None:
        self._launch.close()
        self._copy_output(to_the_end=True)

    def _copy_output(self, *, to_the_end: bool = False) -> None:
        """Add pytest's new lines to the log, masked. The log lies among the reports."""
        with self._launch.folder.output.open("rb") as output:
            output.seek(self._copied_bytes)
            new = output.read()
        masking.learn_shared(self._launch.folder.secrets)
        if not to_the_end:
            new = new[: new.rfind(b"\n") + 1]  # half a line may hold half a secret
        if new:
            self._copied_bytes += len(new)
            files.append(self.target.log, masking.mask(new.decode(errors="replace")).encode())

    def _read_journal(self) -> None:
        self._copy_output()
        for event in self._journal.read():
            self._last_event = time.monotonic()
            self._observe(event)
            self._workers.observe(event)
            match event:
                case events.NeedsItsOwnImport() if self._server:
                    self._server.is_usable = False
                    self.fail(f"the project has set {event.variable} in only some processes")
                case events.TestStarted():
                    self.stop.note_a_test()
                case events.Collected():
                    self._on_collected(event)
                case events.CollectionRefused(mistake=True):
                    raise UsageError(event.message)
                case events.CollectionRefused():
                    self.fail(event.message, event.log)
                case events.TestEnded() if self.pending:
                    self.pending.pop(event.entry["nodeid"], None)
                case events.WorkerDied():
                    self._on_death(event.worker, event.status)

    def _on_collected(self, event: events.Collected) -> None:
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

    def _on_death(self, pid: int, status: int | None) -> None:
        self.deaths += 1
        if entry := self._workers.record_death(pid, status):
            if (mode := self._modes.get(entry["nodeid"], "backend")) != "backend":
                entry.setdefault("metadata", {})["compileci_mode"] = mode
            self._journal.write(events.TestEnded(entry=entry))
        elif pid in self._workers.collecting or self.pending is None:
            message = f"a worker died while collecting the tests ({describe_exit(status)})"
            self.fail(message, self._workers.read_last_words(pid))


def _make_settings(target: PytestTarget, journal: Journal, first_runs: Path) -> LaunchSettings:
    return LaunchSettings(
        journal=str(journal.path.absolute()),
        describe=target.describe,
        one_test_each=target.one_test_each,
        self_test=target.self_test and bool(target.describe),
        is_a_later_suite=target.is_a_later_suite,
        tree_of_the_change=str(tree) if (tree := target.tree_of_the_change) else None,
        first_runs=str(first_runs),
        runs_all_twice=target.runs_all_twice,
        needless_files=target.needless_files,
    )


def _make_arguments(target: PytestTarget, folder: LaunchFolder) -> list[str]:
    return [
        *("-m", "pytest", "-p", entry_points.PLUGIN),
        *("-p", "xdist"),  # even if the project turns it off
        f"--compileci-launch={folder.path}",
        f"--compileci-timeout={target.timeout}",
        f"--rootdir={target.root}",
        f"--override-ini=cache_dir={folder.path / 'pytest'}",
        *(f"--numprocesses={target.workers}", "--dist=load", "--maxschedchunk=1"),
        *("--max-worker-restart=1000000", "--continue-on-collection-errors"),
        "--maxfail=0",  # a project's own -x would end the shard at its first known failure
        *("--tb=short", "--color=no"),
        *target.arguments,
    ]


def _gather_ties(order: list[str], ties: Mapping[str, str]) -> list[str]:
    """Move the tests of each `xdist_group` up to its first, so that one worker can take them."""
    first: dict[str, int] = {}
    places = {test: first.setdefault(ties.get(test, test), n) for n, test in enumerate(order)}
    return sorted(order, key=places.__getitem__)


def _keep_longest_apart(order: list[str], workers: int) -> list[str]:
    """Reorder the first tests, which are the longest, so that each worker gets one of them.

    pytest-xdist gives each worker two neighbours to begin with.
    """
    if len(order) < 2 * workers:
        return order
    pairs = zip(order[:workers], reversed(order[workers : 2 * workers]), strict=True)
    return [test for pair in pairs for test in pair] + order[2 * workers :]
