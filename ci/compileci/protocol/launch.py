"""What the controller asks of one start of pytest, and the folder through which it asks."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from compileci.protocol.keys import Mode

#: Raise this when the settings, the order, the events or the fork server change their meaning.
#: A base commit may bring its own copy of the harness, which must not run under other rules.
#: A harness of protocol 1 looks for its settings in another file, and ends for lack of it.
PROTOCOL_VERSION = 4


class ProtocolMismatchError(Exception):
    """The controller and the harness come from copies of compileci that cannot work together."""


@dataclass(frozen=True, kw_only=True)
class LaunchSettings:
    """What the workers of one start of pytest are to do."""

    protocol_version: int = PROTOCOL_VERSION
    #: The file that the workers append events to.
    journal: str
    #: The packages to give `BuildFacts` of. An empty list asks for no facts.
    describe: list[str]
    #: Whether a worker ends after its first test.
    one_test_each: bool
    #: Whether the workers are to prove that the checks work, before they report the collection.
    self_test: bool
    #: Whether another suite has proved that already, under other settings.
    is_a_later_suite: bool
    #: In a run on the base, the change's tree. The workers report each file opened there.
    tree_of_the_change: str | None
    #: The folder in which tests with lasting effects leave what a later attempt may need.
    first_runs: str
    #: Whether the compiled pass also runs the tests that have no chosen call.
    runs_all_twice: bool
    #: Files of tests that need not be collected, as paths from pytest's root.
    needless_files: list[str]

    @classmethod
    def read(cls, path: Path) -> LaunchSettings:
        """Read the settings, or raise ProtocolMismatchError if they are of another protocol."""
        fields = json.loads(path.read_bytes())
        if (version := fields["protocol_version"]) != PROTOCOL_VERSION:
            raise ProtocolMismatchError(
                f"this copy of compileci's harness has launch protocol {PROTOCOL_VERSION}, "
                f"and the compileci that has started it has protocol {version}"
            )
        return cls(**fields)


@dataclass(frozen=True, kw_only=True)
class RunOrder:
    """The tests that the controller has chosen after seeing the collection."""

    #: The ids, in the order in which the tests are to run.
    tests: list[str]
    #: The files whose tests must share a worker.
    whole_files: list[str]
    #: See `Collected`.
    groups: dict[str, str]
    ties: dict[str, str]
    #: The mode of each test that is to have a key.
    modes: dict[str, Mode]


@dataclass(frozen=True)
class LaunchFolder:
    """The private scratch folder that the controller shares with a process that it starts."""

    path: Path

    @property
    def settings(self) -> Path:
        """Return the file of the `LaunchSettings`."""
        return self.path / "settings.json"

    @property
    def follows_another(self) -> Path:
        """Return the file that is there unless this is its shard's first start of pytest."""
        return self.path / "follows-another"

    @property
    def order(self) -> Path:
        """Return the file of the `RunOrder`, which appears once the tests are collected."""
        return self.path / "order.json"

    @property
    def lifeline(self) -> Path:
        """Return the named pipe that only the controller holds open, so that its death shows."""
        return self.path / "lifeline"

    @property
    def output(self) -> Path:
        """Return the file with all that the process prints, before secrets are masked."""
        return self.path / "output"

    @property
    def secrets(self) -> Path:
        """Return the file of the secrets that only the test processes have in their environment."""
        return self.path / "secrets"

    def stderr_of(self, pid: int) -> Path:
        """Return the file in which a worker leaves its stack when it crashes or is asked for it."""
        return self.path / f"stderr-{pid}"

    def subjects_of(self, pid: int) -> Path:
        """Return the file in which a worker lists its test's subjects, in case it dies.

        A line has a name, a tab and perhaps a `file:line`. The last is of the latest compiling.
        """
        return self.path / f"subjects-{pid}"
