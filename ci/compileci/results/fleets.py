"""Define what `compileci fleet` writes: a result for each project, and all of them folded."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, ValidationError

from compileci.common import files
from compileci.common.errors import UnreadableError
from compileci.results import reading
from compileci.results.header import Problem

FORMAT = 1
#: What may get worse, the gravest first. `eager` is a test that fails without compiling.
Kind = Literal["wrong", "error", "eager", "break", "recompile"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_RESULT, _EARLIER_RESULT = "result.json", "earlier.json"


class Sighting(BaseModel):
    """One cause in one subject of one project."""

    project: str
    kind: Kind
    cause: str
    function: str = ""
    #: Its `file:line` in the project, and the first of the tests that show it.
    place: str = ""
    tests: list[str] = []
    test_count: int = 0
    detail: str = ""
    #: What all sightings of one fault share, also in other projects.
    fingerprint: str
    #: The names of its script and its draft, in the project's folder of results.
    script: str = ""
    draft: str = ""
    needs_only_torch: bool = False
    #: Why it has no script.
    remark: str = ""


class Settings(BaseModel, frozen=True):
    """What the results of one fleet's shards must agree on."""

    old: str
    new: str
    cell: str


class ProjectResult(BaseModel):
    """The content of a project's `result.json`."""

    format: int = FORMAT
    name: str
    settings: Settings
    #: A digest of its entry, and one of all else that a result rests on.
    entry: str
    key: str = ""
    repo: str = ""
    commit: str = ""
    #: The old build and the new one, as they were installed.
    builds: list[str] = []
    #: The time limit for each build, and the time that all has taken.
    minutes: float | None = None
    seconds: float = 0.0
    #: The tests that have run on both builds, and the functions that both have compiled.
    tests: int = 0
    functions: int = 0
    #: The chosen calls that were left out for lack of time.
    left_out: int = 0
    #: In words, where the builds cannot be compared, as in a test that only the new one skips.
    uncompared: list[str] = []
    regressions: list[Sighting] = []
    fixed: list[Sighting] = []
    #: What looked like a regression, and did not when it was run again.
    flaky: list[Sighting] = []
    #: Why it could not be compared, or not all of it.
    problems: list[Problem] = []

    @property
    def is_broken(self) -> bool:
        return bool(self.problems or self.uncompared)

    @staticmethod
    def folder(out: Path, name: str) -> Path:
        return out / "projects" / name

    @classmethod
    def set_aside(cls, out: Path, name: str) -> None:
        """Keep an earlier run's result for resuming, where it cannot be folded as this run's."""
        with suppress(FileNotFoundError):
            (cls.folder(out, name) / _RESULT).replace(cls.folder(out, name) / _EARLIER_RESULT)

    @classmethod
    def read(cls, out: Path, name: str, *, is_earlier: bool = False) -> ProjectResult:
        """Read a project's result, or raise UnreadableError."""
        document = reading.load(
            cls.folder(out, name) / (_EARLIER_RESULT if is_earlier else _RESULT)
        )
        if document.get("format") != FORMAT:
            raise UnreadableError(f"it does not have format {FORMAT}")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise UnreadableError(str(error)) from None

    def write(self, out: Path) -> None:
        content = self.model_dump_json(indent=1).encode()
        files.replace(self.folder(out, self.name) / _RESULT, content)
        (self.folder(out, self.name) / _EARLIER_RESULT).unlink(missing_ok=True)


class FleetFault(BaseModel):
    """One cause, in all projects that show it."""

    cause: str
    kind: Kind
    projects: list[str]
    #: The paths of a script and a draft, from where the command was run.
    script: str | None = None
    draft: str | None = None
    needs_only_torch: bool = False
    #: The one with the script comes first.
    sightings: list[Sighting]


class Fleet(BaseModel):
    """The content of `fleet.json`."""

    format: int = FORMAT
    settings: Settings
    #: `I/N`, if these are only one shard's projects.
    shard: str | None = None
    regressions: list[FleetFault]
    fixed: list[FleetFault]
    broken: list[str]
    projects: list[ProjectResult]
