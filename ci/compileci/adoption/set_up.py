"""Write the files of `init`, and find out whether they can work together."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compileci.adoption import scaffold, workflows
from compileci.adoption.destinations import Destinations
from compileci.adoption.install_source import InstallSource
from compileci.adoption.layout import STARTER_FOLDER
from compileci.adoption.survey import survey_repository
from compileci.adoption.torch_version import choose_python
from compileci.adoption.upgrading import Upgrade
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
    upgrade: Upgrade

    @classmethod
    def prepare(cls, root: Path, source: InstallSource, package: str | None, suite: str) -> SetUp:
        """Work out the files for a repository, without writing any.

        `suite` is the value of `--suite`.
        """
        destinations = Destinations.choose(root)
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
        contents |= scaffold.files_for_running(source, destinations.noxfile)
        wheel = {source.requirement: source.wheel} if source.wheel else {}
        offered = workflows.make_workflows(root, destinations, source.requirement, python)
        upgrade = Upgrade.find(root, offered)
        checkout, first_time = (
            Checkout.discover(root),
            not (root / destinations.compile_workflow).exists(),
        )
        if checkout and first_time and (branch := checkout.default_branch()) != "main":
            remarks.append(
                f"{destinations.compile_workflow} takes {branch} for your default branch."
            )
        return cls(root, destinations, contents | wheel | offered, remarks, upgrade)

    def write(self) -> None:
        """Write the missing files, and replace the wheel and the outdated workflows.

        If one of those workflows has been edited, raise UsageError, and write nothing.
        """
        if edited := self.upgrade.edited:
            console.say("\n".join(edited.values()))
            raise UsageError(
                f"nothing was changed, since the upgrade above would overwrite edits in "
                f"{' and '.join(edited)}. Commit and delete what is edited, run init again, and "
                "then make your edits anew"
            )
        for name, content in self.contents.items():
            path = self.root / name
            is_other_wheel = (
                path.suffix == ".whl" and path.is_file() and path.read_bytes() != content
            )
            if is_other_wheel or name in self.upgrade.outdated:
                files.replace(path, content)
                console.say(f"{self.upgrade.outdated.get(name, '')}\nreplaced {name}".lstrip())
            elif path.exists() or path.is_symlink():
                console.say(f"kept {name}")
            else:
                files.replace(path, content)
                console.say(f"wrote {name}")
        for path in self.upgrade.unused_wheels:
            path.unlink()
            console.say(f"deleted {path.relative_to(self.root)}")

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
