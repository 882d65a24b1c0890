"""What the controller asks of one start of pytest, and the folder through which it asks."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LaunchFolder:
    """The scratch folder through which the controller instructs one start of pytest."""

    path: Path

    @property
    def settings(self) -> Path:
        """Holds the `LaunchSettings`."""
        return self.path / "launch.json"

    @property
    def order(self) -> Path:
        """Appears once the controller has seen the collection. It lists the tests to run."""
        return self.path / "order.json"

    @property
    def whole_files(self) -> Path:
        """Appears before the order. It lists the files whose tests must share a worker."""
        return self.path / "whole_files.json"

    @property
    def lifeline(self) -> Path:
        """A pipe that only the controller holds open, so that workers notice its death."""
        return self.path / "lifeline"

    @property
    def self_test(self) -> Path:
        """Exists if the workers are to prove, before the order, that the checks work."""
        return self.path / "self_test"

    @property
    def is_a_later_suite(self) -> Path:
        """Exists if another suite has proved that already, under other settings."""
        return self.path / "is_a_later_suite"

    @property
    def tree_of_the_change(self) -> Path:
        """Exists in a run on the base, and holds that tree's path."""
        return self.path / "tree_of_the_change"

    @property
    def fork_server(self) -> Path:
        """Exists if pytest has come from one, and holds its address."""
        return self.path / "fork_server"

    @property
    def modes(self) -> Path:
        """Appears before the order. It has the `Mode` of each test that is to have a key."""
        return self.path / "modes.json"

    @property
    def output(self) -> Path:
        """Holds all that pytest prints, before secrets are masked."""
        return self.path / "output"

    @property
    def secrets(self) -> Path:
        """Holds the secrets that only the test processes have in their environment."""
        return self.path / "secrets"

    def stderr_of(self, pid: int) -> Path:
        """Where a worker leaves its stack when it crashes or is asked for it."""
        return self.path / f"stderr-{pid}"


@dataclass(frozen=True, kw_only=True)
class LaunchSettings:
    """What the workers of one start of pytest are to do.

    The base may run a harness of its own, which refuses new keys. So new wishes are files.
    """

    #: The file that they append events to.
    journal: str
    #: The packages to give `BuildFacts` of. Without any, no facts are wanted.
    describe: list[str]
    #: Whether a worker ends after its first test.
    one_test_each: bool
