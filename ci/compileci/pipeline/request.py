"""What the user asked `compileci run` for, and the shards that this comes to."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.pipeline.project import Project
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

    @property
    def learned(self) -> History:
        """The runs that were completed in `out`. They give timings, and are never evidence."""
        return History(self.out / ".timings")

    @property
    def names_tests(self) -> bool:
        """Whether pytest's arguments name files or tests, which then replace the whole suite."""
        root, suite = self.project.root, self.project.suite
        return any(
            not argument.startswith("-")
            and before not in _TAKES_A_PATH
            and (path := (root / argument.partition("::")[0]).resolve()).is_relative_to(suite)
            and (path.is_dir() or path.suffix == ".py")
            for before, argument in zip(["", *self.pytest_args], self.pytest_args, strict=False)
        )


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
