"""Copies the part of compileci that a test process gets: the harness and its protocol."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

import compileci
from compileci.common import files

PACKAGE = Path(compileci.__file__).parent
_PARTS = ("harness", "protocol")


def stage(scratch: Path, package: Path = PACKAGE) -> Path:
    """Copy the harness into a new folder in `scratch`, and return that folder for the import path.

    `package` may be the base's own copy of compileci.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for part in _PARTS:
        # Bytecode saves each process half a second. It holds as long as its source keeps its time.
        for source in (*(package / part).rglob("*.py"), *(package / part).rglob("*.pyc")):
            copy = folder / "compileci" / source.relative_to(package)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with files.naming_errors(copy):
                shutil.copyfile(source, copy)
                status = source.stat()
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    (folder / "compileci" / "__init__.py").touch()
    return folder
