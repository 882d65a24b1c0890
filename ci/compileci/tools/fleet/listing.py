"""Read a fleet's file, and make each of its projects' matrix."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, Field, model_validator

from compileci.adoption import scaffold
from compileci.adoption.survey import survey_repository
from compileci.common import files, yamlfile
from compileci.common.errors import UsageError
from compileci.common.yamlfile import Document, Section, format_version
from compileci.matrix import load
from compileci.matrix.schema import MatrixFile

FORMAT = 1
MAX_PROJECTS = 500
#: The matrix that is written into each checkout, for the commands that repeat a run.
MATRIX_NAME = "compileci-fleet.yaml"
_OWN_KEYS = ("name", "repo", "ref", "package")
#: The keys of a project's own matrix that only say when its cells run, and so may name others.
_OF_ITS_OWN_CI = ("events", "event_args", "minutes", "unstable", "hunt", "sharding")


def _check_no_option(text: str) -> str:
    if not text.strip() or text.strip().startswith("-"):
        raise ValueError("must not be empty, or start with a dash")
    return text.strip()


_GitWord = Annotated[str, AfterValidator(_check_no_option)]


class _Entry(MatrixFile):
    """A project. Its other keys are those of matrix.yaml."""

    name: str = Field(pattern=r"^\w[\w.-]{0,63}$")
    repo: _GitWord
    ref: _GitWord
    package: str | None = None
    # These two are checked with the whole matrix.
    torch: Any = None
    configs: Any = None

    @model_validator(mode="before")
    @classmethod
    def _allow_a_suite_without_a_path(cls, given: Any) -> Any:
        has_keys = isinstance(given, dict) and isinstance(given.get("suite"), dict)
        return given | {"suite": {"path": "."} | given["suite"]} if has_keys else given


class _FleetFile(Section):
    may_be_empty = ("version",)

    version: Annotated[int, format_version(FORMAT)] = FORMAT
    projects: list[_Entry] = Field(min_length=1, max_length=MAX_PROJECTS)


@dataclass(frozen=True)
class Member:
    """One project of a fleet."""

    name: str
    #: A URL for git, or an absolute path.
    repo: str
    ref: str
    #: The library's import name, if it cannot be guessed.
    package: str | None
    #: The keys of matrix.yaml, as they were typed.
    overrides: dict[str, Any]

    @property
    def digest(self) -> str:
        """Return a digest of the entry, without a path that may differ between machines."""
        return files.digest(self.name, self.ref, self.package, self.overrides)

    def write_matrix(self, root: Path, cell: str) -> load.Matrix:
        """Write the project's matrix into its checkout, and return it.

        The entry's keys go over the project's own matrix if that has the cell, and else over
        `init`'s guesses.
        """
        base = _read_own_matrix(root, cell) or self._guess_matrix(root)
        matrix = {k: v for k, v in base.items() if k not in (*_OF_ITS_OWN_CI, "suite", "suites")}
        matrix |= {k: v for k, v in self.overrides.items() if k not in ("suite", "suites")}
        matrix["suites"] = self._choose_suites(base.get("suites") or {"tests": base["suite"]})
        content = yaml.safe_dump(matrix, sort_keys=False, allow_unicode=True).encode()
        files.replace(root / MATRIX_NAME, content)
        return load.parse(root / MATRIX_NAME, content)

    def _choose_suites(self, suites: dict[str, Any]) -> dict[str, Any]:
        """Return the entry's suites, each with what it does not set from the first of these.

        A `suite` without a path sets its keys in all of them.
        """
        one = _as_mapping(self.overrides.get("suite") or {})
        if own := {"tests": one} if "path" in one else self.overrides.get("suites"):
            first = _as_mapping(next(iter(suites.values())))
            return {name: first | _as_mapping(suite) for name, suite in own.items()}
        return {name: _as_mapping(suite) | one for name, suite in suites.items()}

    def _guess_matrix(self, root: Path) -> dict[str, Any]:
        survey = survey_repository(root, self.package, with_torch=False)
        if not (survey.tests or {"suite", "suites"} & self.overrides.keys()):
            raise UsageError("no tests were found; give its entry a `suite`")
        survey.tests = survey.tests or ["."]
        guessed: dict[str, Any] = yaml.safe_load(scaffold.matrix_for_a_trial(survey))
        return guessed


def read_members(path: Path) -> list[Member]:
    """Read a fleet's file, or raise a UsageError that names the line of a mistake."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    document = Document.parse(str(path), yamlfile.read(path))
    members: dict[str, Member] = {}
    for index, entry in enumerate(document.validate(_FleetFile).projects):
        if entry.name.casefold() in members:
            raise document.error_at(["projects", index, "name"], "another project has this name")
        typed = document.data["projects"][index]
        overrides = {key: value for key, value in typed.items() if key not in _OWN_KEYS}
        is_remote = ":" in entry.repo.partition("/")[0]
        repo = entry.repo if is_remote else (path.parent / Path(entry.repo).expanduser()).resolve()
        member = Member(entry.name, str(repo), entry.ref, entry.package, overrides)
        members[entry.name.casefold()] = member
    return list(members.values())


def check_cell(members: list[Member], cell: str) -> None:
    """Raise UsageError for a misspelt cell, before any project is installed in vain."""
    if not any("configs" in member.overrides for member in members):
        matrix = {"torch": {"active": "0"}, "configs": scaffold.list_named_configs(), "suite": "."}
        cells = load.parse(Path("the fleet"), yaml.safe_dump(matrix).encode()).select([cell])
        if len(cells) > 1:
            raise UsageError(f"--cell: '{cell}' matches {len(cells)} cells; name one")


def _read_own_matrix(root: Path, cell: str) -> dict[str, Any] | None:
    with suppress(UsageError, OSError):
        matrix = load.load(root / "matrix.yaml")
        matrix.select([cell])
        return dict(matrix.document.data)
    return None


def _as_mapping(suite: str | dict[str, Any]) -> dict[str, Any]:
    return {"path": suite} if isinstance(suite, str) else suite
