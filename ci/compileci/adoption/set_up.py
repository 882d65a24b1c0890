"""Write the files of `init`, and find out whether they can work together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compileci.adoption import origin, scaffold
from compileci.adoption.layout import STARTER
from compileci.adoption.origin import Origin
from compileci.adoption.places import Places
from compileci.adoption.survey import python_for, survey
from compileci.common import console, files
from compileci.common.errors import UsageError
from compileci.github.bot import WORKFLOW
from compileci.matrix import load
from compileci.project.git import Checkout
from compileci.project.project import Project

_MATRIX = "matrix.yaml"


@dataclass(frozen=True)
class SetUp:
    """The files that a repository should have. Making one writes nothing."""

    root: Path
    places: Places
    offered: dict[str, bytes]
    remarks: list[str]

    @classmethod
    def of(cls, root: Path, source: Origin, package: str | None, *, kernels: bool) -> SetUp:
        """With `kernels`, this repository's own suites take the place of the library's tests."""
        places, checkout, kept = Places.within(root), Checkout.around(root), _own_matrix(root)
        remarks = []
        if kernels:
            offered, python = scaffold.torchvision(), python_for()
        elif kept and STARTER not in {suite.path for suite in kept.file.named_suites.values()}:
            offered, python = {}, kept.file.python or python_for()
        else:
            found = survey(root, package)
            offered, python, remarks = scaffold.starter(found), found.python, found.remarks
            if not found.tests:
                remarks.append(
                    f"No tests were found. A run is incomplete until a test in {STARTER} calls "
                    "the library."
                )
        if source.wheel and (root / source.requirement).exists():
            remarks += _about_the_kept_wheel(root / source.requirement, source.wheel)
        if "+file:" in source.requirement:
            remarks.append(
                "The workflows install compileci from a file: URL, which a hosted runner cannot "
                "reach; write them again with --from."
            )
        if places.noxfile != "noxfile.py":
            remarks.append(
                f"To have the sessions in your own noxfile.py, copy the lines of {places.noxfile}."
            )
        branch = checkout.default_branch() if checkout else "main"
        submodules = (root / ".gitmodules").is_file()
        offered |= scaffold.automation(source, places, branch, python, submodules=submodules)
        return cls(root, places, offered, remarks)

    def write(self) -> None:
        """A file that exists is never changed, and none is left half written."""
        for name, content in self.offered.items():
            path = self.root / name
            if path.exists() or path.is_symlink():
                console.say(f"kept {name}")
            else:
                files.replace(path, content)
                console.say(f"wrote {name}")

    def obstacles(self) -> Iterator[str]:
        """After writing: what would keep a run or the workflows from working."""
        try:
            Project.of(load.load(self.root / _MATRIX))
        except UsageError as error:
            yield str(error)
        workflow = Path(self.places.compile_workflow).name
        report = (self.root / self.places.report_workflow).read_bytes()
        if workflow != WORKFLOW and workflow.encode() not in report:
            yield f"{self.places.report_workflow} lacks {workflow}; delete it and run init again"
        if (checkout := Checkout.around(self.root)) is None:
            return
        if checkout.top != self.root:
            yield f"GitHub runs workflows only at the top of the repository: {checkout.top}"
        if hidden := checkout.ignored(self.root / name for name in self.offered):
            names = " ".join(path.relative_to(self.root).as_posix() for path in hidden)
            yield f"a .gitignore hides files that the workflows need. Run: git add --force {names}"


def _own_matrix(root: Path) -> load.Matrix | None:
    if not (root / _MATRIX).exists():
        return None
    try:
        return load.load(root / _MATRIX)
    except UsageError as error:
        raise UsageError(
            f"there is a {_MATRIX} that compileci cannot use; fix or rename it.\n{error}"
        ) from None


def _about_the_kept_wheel(path: Path, offered: bytes) -> list[str]:
    if not origin.is_a_whole_wheel(path):
        raise UsageError(f"{path} is damaged; delete it, and run init again")
    if path.read_bytes() == offered:
        return []
    return [f"{path.name} is another build of compileci. To upgrade, delete it and run init again."]
