"""Hashes of the code on disk, by which results of other code are told from this one's."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

#: Other files in a tree are often what its tests or its CI have left there.
CODE = (
    *(".py", ".pyi", ".pyx", ".yaml", ".yml", ".toml", ".ini", ".cfg"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh"),
)
_NO_SOURCES = ("__pycache__", "node_modules", "site-packages")
#: Of a larger file, the size and the time of its last change stand for its content.
_LARGE_BYTES = 32 << 20


def files_below(folder: Path) -> Iterator[Path]:
    """In order of name, without hidden folders and environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _may_hold_sources(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names))


def code_below(folder: Path) -> list[Path]:
    """Those of them that are code or settings."""
    return [path for path in files_below(folder) if path.suffix in CODE]


def digest(paths: Iterable[Path], root: Path) -> str:
    """Of the files' contents and their names from `root`, so the same on every machine."""
    found = hashlib.sha256()
    for path in paths:
        found.update(os.fsencode(os.path.relpath(path, root)) + b"\0" + _content(path))
    return found.hexdigest()[:16]


def _may_hold_sources(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NO_SOURCES:
        return False
    marks = (folder / name for name in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))
    return not any(map(os.path.exists, marks))


def _content(path: Path) -> bytes:
    if not (os.access(path, os.R_OK) and path.is_file()):
        return b""
    status = path.stat()
    if status.st_size > _LARGE_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}".encode()
    return hashlib.sha256(path.read_bytes()).digest()
