"""Choose where the files of `init` go, given those that a repository has already."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from compileci.adoption.install_source import VENDORED
from compileci.common.errors import UsageError

WORKFLOWS = ".github/workflows"
#: Text by which a file from an earlier `init` is recognised.
_OUR_NOXFILE = re.compile(rb"(?ms)^\s*(from|import) compileci\b.*^[^#\n]*\bregister\(")
_OUR_COMPILE_WORKFLOW = re.compile(rb"(?m)^[^#\n]*compileci\"? actions check\b")
_OUR_NIGHTLY_WORKFLOW = re.compile(rb"(?m)^name: compileci nightly\s*$")
_OUR_REPORT_WORKFLOW = re.compile(rb"(?m)^[^#\n]*compileci\"? comment\b.*--trunk")


@dataclass(frozen=True)
class Destinations:
    """The paths of the noxfile and the workflows. A project's own file keeps its name."""

    noxfile: str
    compile_workflow: str
    nightly_workflow: str
    report_workflow: str

    @classmethod
    def choose(cls, root: Path) -> Destinations:
        """Choose the paths that an earlier `init` has taken, or else the first that are free."""
        return cls(
            choose_noxfile(root),
            _choose_path(
                root,
                [f"{WORKFLOWS}/compile.yml", f"{WORKFLOWS}/compileci.yml"],
                _OUR_COMPILE_WORKFLOW,
            ),
            _choose_path(
                root,
                [f"{WORKFLOWS}/nightly.yml", f"{WORKFLOWS}/compileci-nightly.yml"],
                _OUR_NIGHTLY_WORKFLOW,
            ),
            _choose_path(
                root,
                [f"{WORKFLOWS}/report.yml", f"{WORKFLOWS}/compileci-report.yml"],
                _OUR_REPORT_WORKFLOW,
            ),
        )


def choose_noxfile(root: Path) -> str:
    """Return the path of the noxfile with compileci's sessions, or where it is to go."""
    return _choose_path(root, ["noxfile.py", f"{VENDORED}/noxfile.py"], _OUR_NOXFILE)


def _choose_path(root: Path, names: list[str], signature: re.Pattern[bytes]) -> str:
    others = sorted((root / WORKFLOWS).glob("*.y*ml")) if names[0].startswith(WORKFLOWS) else []
    tried = [*names, *(f"{WORKFLOWS}/{path.name}" for path in others)]  # it may have been renamed
    ours = [n for n in tried if (root / n).is_file() and signature.search((root / n).read_bytes())]
    free = [n for n in names if not ((root / n).exists() or (root / n).is_symlink())]
    if not (ours or free):
        raise UsageError(f"{' and '.join(names)} are both taken by other files; rename one")
    return (ours or free)[0]
