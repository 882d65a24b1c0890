"""The part of compileci that a test process gets: the harness, and the protocol that it speaks."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import compileci

PACKAGE = Path(compileci.__file__).parent
_PARTS = ("harness", "protocol")


def stage(scratch: Path, package: Path = PACKAGE) -> Path:
    """A new folder for the import path. `package` may be the base's own copy of compileci."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for part in _PARTS:
        if (package / part).is_dir():
            shutil.copytree(package / part, folder / "compileci" / part)
    (folder / "compileci" / "__init__.py").touch()
    return folder
