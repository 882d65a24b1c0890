"""What the user asked `compileci run` for, and the shards that this comes to."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.pipeline.project import Project, Tests
from compileci.results.header import Fallback
from compileci.results.history import History
from compileci.results.plan import Build, Plan
from compileci.results.writing import report_path

_TAKES_A_PATH = (
    "--deselect",
    "--ignore",
    "--ignore-glob",
    "--cov",
    "--basetemp",
    "-c",
    "-k",
    "-m",
    "-p",
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of a run. docs/commands.md describes them."""

    project: Project
    out: Path = Path("reports")
    torch: str | None = None
    pins: dict[str, str] = field(default_factory=dict)
    python: Path | None = None
    shard: tuple[int, int] | None = None
    plan: Plan | None = None
    history: History | None = None
    #: The base, as a full hash.
    against: str | None = None
    timeout: float | None = None
    deadline: float | None = None
    workers: int | None = None
    resume: bool = False
    fallback: bool = True
    pytest_args: list[str] = field(default_factory=list)
    #: False leaves out the matrix's `project` and `requirements`.
    install: bool = True
    retry: bool = True
    #: Say nothing of the tests' progress.
    quiet: bool = False
    #: The build will soon be removed again, so uv must not keep its wheels.
    transient: bool = False
    #: What `graphs`, `blame` or `repro` asks of the harness; see harness/probe.py.
    probe: dict[str, Any] = field(default_factory=dict)
    #: Variables that win over all others.
    env: dict[str, str] = field(default_factory=dict)

    @property
    def learned(self) -> History:
        """The runs that were completed in `out`. They give timings, and are never evidence."""
        return History(self.out / ".timings")

    @property
    def selection(self) -> list[str]:
        """pytest's arguments: those that the matrix has for the plan's event, then the user's."""
        by_event: dict[Any, list[str]] = self.project.matrix.file.event_args
        return [*by_event.get(self.plan and self.plan.event, ()), *self.pytest_args]

    def arguments_for(self, suite: Tests) -> list[str] | None:
        """The selection with the paths to run, or None if it names only other suites' tests."""
        arguments, root = self.selection, self.project.root
        named = {
            index: path
            for index, (before, argument) in enumerate(
                zip(["", *arguments], arguments, strict=False)
            )
            if not argument.startswith("-")
            and before not in _TAKES_A_PATH
            and ((path := root / argument.partition("::")[0]).is_dir() or path.suffix == ".py")
            and any(other.holds(path) for other in self.project.suites)
        }
        if not named:
            return [str(suite.path), *arguments]
        foreign = {index for index, path in named.items() if not suite.holds(path)}
        kept = [argument for index, argument in enumerate(arguments) if index not in foreign]
        return kept if len(foreign) < len(named) else None


@dataclass(frozen=True, kw_only=True)
class Job:
    """One shard of one cell."""

    cell: Cell
    #: None with --python. An error if the label could not be resolved.
    build: Build | SetupError | None
    fallback: Fallback | None = None
    shard: int = 1
    shards: int = 1
    #: Those of the plan, if there is one.
    timings: dict[str, float] | None = None

    def report(self, out: Path) -> Path:
        """Where its report goes."""
        return report_path(out, self.cell.name, self.shard, self.shards)
