"""Where the files of `init` go, given those that a repository has already."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from compileci.adoption.origin import VENDORED
from compileci.common.errors import UsageError

WORKFLOWS = ".github/workflows"
#: What only a file of ours has in it.
_REGISTERS = re.compile(rb"(?ms)^\s*(from|import) compileci\b.*^[^#\n]*\bregister\(")
_CHECKS = re.compile(rb"(?m)^[^#\n]*compileci\"? actions check\b")
_COMMENTS = re.compile(rb"(?m)^[^#\n]*compileci\"? comment\b")


@dataclass(frozen=True)
class Places:
    """Paths in the repository. A file that is there and is not ours keeps its name."""

    noxfile: str
    compile_workflow: str
    report_workflow: str

    @classmethod
    def within(cls, root: Path) -> Places:
        """Those that an earlier `init` has taken, or else the first that are free."""
        return cls(
            _place(root, ["noxfile.py", f"{VENDORED}/noxfile.py"], _REGISTERS),
            _place(root, [f"{WORKFLOWS}/compile.yml", f"{WORKFLOWS}/compileci.yml"], _CHECKS),
            _place(
                root, [f"{WORKFLOWS}/report.yml", f"{WORKFLOWS}/compileci-report.yml"], _COMMENTS
            ),
        )


def _place(root: Path, names: list[str], sign: re.Pattern[bytes]) -> str:
    ours = [n for n in names if (root / n).is_file() and sign.search((root / n).read_bytes())]
    free = [n for n in names if not ((root / n).exists() or (root / n).is_symlink())]
    if not (ours or free):
        raise UsageError(f"{' and '.join(names)} are both taken by other files; rename one")
    return (ours or free)[0]
