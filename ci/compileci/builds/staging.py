"""The part of compileci that a test process gets: the harness, and the protocol that it speaks."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import compileci
from compileci.common import files

PACKAGE = Path(compileci.__file__).parent
_PARTS = ("harness", "protocol")


def stage(scratch: Path, package: Path = PACKAGE) -> Path:
    """A new folder for the import path. `package` may be the base's own copy of compileci."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for part in _PARTS:
        for source in (package / part).rglob("*.py"):
            copy = folder / "compileci" / source.relative_to(package)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with files.naming(copy):
                shutil.copyfile(source, copy)
    (folder / "compileci" / "__init__.py").touch()
    return folder
