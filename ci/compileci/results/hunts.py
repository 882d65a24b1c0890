"""Read and write `hunt.json`: what a hunt has found, and what the next one should know."""

from __future__ import annotations

import random
from pathlib import Path

from pydantic import BaseModel, ValidationError, field_validator

from compileci.common import files
from compileci.common.errors import UnreadableError
from compileci.results import migrations, reading

FORMAT = 1
FILE_NAME = "hunt.json"


def pseudo_test_id(subject: str) -> str:
    """Return the id under which a known failure lists a subject's findings in `tests`."""
    return f"hunt::{subject}"


class HuntFinding(BaseModel, frozen=True):
    """One cause that a hunt has found in one subject."""

    function: str
    cause: str
    #: How the test's call was changed.
    variation: str = ""
    #: The path of a script that has failed in a process of its own. A known finding has none.
    script: str = ""
    #: The path of the finding as a test, if a script cannot show it.
    as_test: str = ""
    cell: str
    torch: str
    #: The test whose call was varied, and the `file:line` of the function.
    test: str
    place: str = ""
    #: What differs, or the error.
    detail: str = ""
    #: The folders of the project that the script needs on its import path.
    import_path: list[str] = []
    #: The reason in the known-failure entry, if the finding is known.
    reason: str = ""
    #: Whether no remembered hunt has had this finding.
    is_new: bool = True
    #: The path of a draft for PyTorch's tracker.
    draft: str = ""
    #: The first backend under which the script fails.
    backend: str = ""
    #: Whether the script does without the library, and then the operators that are left in it.
    needs_only_torch: bool = False
    operators: list[str] = []
    #: The other subjects and causes that are the same fault.
    also: list[HuntFinding] = []


class SubjectEffort(BaseModel):
    """The work on one subject in one cell."""

    #: A digest of the code that its saved calls run.
    code: str
    seconds: float = 0.0
    #: The variations that were compared, that were not valid, and that differed only by rounding
    #: or in what is undefined.
    compared: int = 0
    refused: int = 0
    dropped: int = 0
    #: The failures that did not show again in a new process.
    unconfirmed: int = 0


class HuntMemory(BaseModel, frozen=True):
    """The time spent and the findings made by earlier hunts."""

    #: By cell and subject: the digest of its code, and all seconds spent on that code.
    subjects: dict[str, dict[str, tuple[str, float]]] = {}
    #: The function and the cause of each finding.
    findings: list[tuple[str, str]] = []

    @field_validator("findings")
    @classmethod
    def _migrate(cls, stored: list[tuple[str, str]]) -> list[tuple[str, str]]:
        found = ((name, new) for name, old in stored for new in migrations.migrate_causes([old]))
        return list(dict.fromkeys(found))


class Hunt(BaseModel):
    """The content of `hunt.json`."""

    format: int = FORMAT
    seed: int
    findings: list[HuntFinding] = []
    known: list[HuntFinding] = []
    #: The failures for which confirming had no time left.
    suspects: list[HuntFinding] = []
    #: By cell and subject.
    functions: dict[str, dict[str, SubjectEffort]] = {}
    #: The subjects that have no saved call, each with the reason.
    not_hunted: dict[str, str] = {}
    #: Why a cell was not hunted, or not for all of its time.
    problems: list[str] = []
    #: The memory that this hunt began with.
    before: HuntMemory = HuntMemory()

    @classmethod
    def read(cls, path: Path) -> Hunt:
        """Read a hunt's file, or raise UnreadableError."""
        try:
            document = reading.load(path)
            if document.get("format") != FORMAT:
                raise UnreadableError(f"it does not have format {FORMAT}")
            return cls.model_validate(document)
        except (UnreadableError, ValidationError) as error:
            raise UnreadableError(f"{path} cannot be read as a hunt: {error}") from None

    @classmethod
    def next_in_folder(cls, folder: Path, seed: int | None) -> Hunt:
        """Return the folder's next hunt. With the last one's seed, it begins where that began."""
        last = cls.read(folder / FILE_NAME) if (folder / FILE_NAME).exists() else None
        seed = random.randrange(1_000_000) if seed is None else seed
        if last is None:
            return cls(seed=seed)
        return cls(seed=seed, before=last.before if last.seed == seed else last.next_memory)

    def write(self, folder: Path) -> None:
        """Write the folder's `hunt.json`."""
        files.replace(folder / FILE_NAME, self.model_dump_json(indent=1).encode())

    @property
    def unmerged_findings(self) -> list[HuntFinding]:
        """Return a finding for each subject and cause."""
        return [each for finding in self.findings for each in (finding, *finding.also)]

    @property
    def next_memory(self) -> HuntMemory:
        """Return the memory that the next hunt begins with."""
        subjects = {cell: dict(own) for cell, own in self.before.subjects.items()}
        for cell, own in self.functions.items():
            for name, hunted in own.items():
                code, seconds = subjects.setdefault(cell, {}).get(name, ("", 0.0))
                earlier = seconds if code == hunted.code else 0.0
                subjects[cell][name] = hunted.code, round(earlier + hunted.seconds, 1)
        found = {(finding.function, finding.cause) for finding in self.unmerged_findings}
        return HuntMemory(subjects=subjects, findings=sorted(found.union(self.before.findings)))

    @property
    def compared(self) -> int:
        """Return how many variations were compared, for all subjects together."""
        return sum(each.compared for own in self.functions.values() for each in own.values())
