"""Write the files of `init`, and find out whether they can work together."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compileci.adoption import scaffold
from compileci.adoption.destinations import Destinations
from compileci.adoption.install_source import InstallSource, is_intact_wheel
from compileci.adoption.layout import STARTER_FOLDER
from compileci.adoption.survey import survey_repository
from compileci.adoption.torch_version import choose_python
from compileci.common import console, files
from compileci.common.errors import UsageError
from compileci.github.bot import WORKFLOW
from compileci.matrix import load
from compileci.project.git import Checkout
from compileci.project.project import Project

_MATRIX = "matrix.yaml"


@dataclass(frozen=True)
class SetUp:
    """The files that a repository needs in order to use compileci."""

    root: Path
    destinations: Destinations
    #: The content of each file, by its path in the repository.
    contents: dict[str, bytes]
    #: What to tell the user about the guesses and the files that were kept.
    remarks: list[str]

    @classmethod
    def prepare(cls, root: Path, source: InstallSource, package: str | None, suite: str) -> SetUp:
        """Work out the files for a repository, without writing any.

        `suite` is the value of `--suite`.
        """
        destinations, checkout = Destinations.choose(root), Checkout.discover(root)
        existing = _load_existing_matrix(root)
        remarks, wants_starter = [], suite == "starter"
        if suite == "torchvision":
            contents, python = scaffold.torchvision_files(), choose_python()
        elif existing and not (wants_starter and _has_starter_suite(existing)):
            contents, python = {}, existing.file.python or choose_python()
        else:
            found = survey_repository(root, package)
            contents = scaffold.matrix_files(found, with_starter=wants_starter or not found.tests)
            assert found.torch
            python, remarks = found.torch.python, found.remarks
            if found.needs_a_time_limit:
                remarks.append(
                    f"There are {found.test_functions:,} test functions, so matrix.yaml limits the "
                    "`minutes` of compiling. On your own machine, pass --minutes."
                )
            if not found.tests:
                remarks.append(
                    f"No tests were found. A run is incomplete until a test in {STARTER_FOLDER} "
                    "calls the library."
                )
        if source.wheel and (root / source.requirement).exists():
            remarks += _check_existing_wheel(root / source.requirement, source.wheel)
        if found_scheme := re.search(r"\b(file|ssh)://", source.requirement):
            remarks.append(
                f"The workflows install compileci from a {found_scheme[1]}: URL, which a hosted "
                "runner cannot reach; run init again with --from and a wheel or an https URL."
            )
        if destinations.noxfile != "noxfile.py":
            remarks.append(
                "To have the sessions in your own noxfile.py, "
                f"copy the lines of {destinations.noxfile}."
            )
        branch = checkout.default_branch() if checkout else "main"
        submodules = (root / ".gitmodules").is_file()
        contents |= scaffold.automation_files(
            source, destinations, branch, python, submodules=submodules
        )
        return cls(root, destinations, contents, remarks)

    def write(self) -> None:
        """Write each file atomically, unless it exists. An existing file is never changed."""
        for name, content in self.contents.items():
            path = self.root / name
            if path.exists() or path.is_symlink():
                console.say(f"kept {name}")
            else:
                files.replace(path, content)
                console.say(f"wrote {name}")

    def find_obstacles(self) -> Iterator[str]:
        """Yield what would keep a run or the workflows from working. Call this after `write`."""
        try:
            Project.from_matrix(load.load(self.root / _MATRIX))
        except UsageError as error:
            yield str(error)
        workflow = Path(self.destinations.compile_workflow).name
        report_path = self.destinations.report_workflow
        report = (self.root / report_path).read_bytes()
        if workflow != WORKFLOW and workflow.encode() not in report:
            yield f"{report_path} lacks {workflow}; delete it and run init again"
        if (checkout := Checkout.discover(self.root)) is None:
            return
        if checkout.top != self.root:
            yield f"GitHub runs workflows only at the top of the repository: {checkout.top}"
        if hidden := checkout.filter_ignored(self.root / name for name in self.contents):
            names = " ".join(path.relative_to(self.root).as_posix() for path in hidden)
            yield f"a .gitignore hides files that the workflows need. Run: git add --force {names}"


def _load_existing_matrix(root: Path) -> load.Matrix | None:
    if not (root / _MATRIX).exists():
        return None
    try:
        return load.load(root / _MATRIX)
    except UsageError as error:
        raise UsageError(
            f"there is a {_MATRIX} that compileci cannot use; fix or rename it.\n{error}"
        ) from None


def _has_starter_suite(matrix: load.Matrix) -> bool:
    return any(suite.path == STARTER_FOLDER for suite in matrix.file.named_suites.values())


def _check_existing_wheel(path: Path, offered: bytes) -> list[str]:
    """Return a remark if the repository's wheel is not the offered one. Refuse a damaged wheel."""
    if not is_intact_wheel(path):
        raise UsageError(f"{path} is damaged; delete it, and run init again")
    if path.read_bytes() == offered:
        return []
    return [f"{path.name} is another build of compileci. To upgrade, delete it and run init again."]
