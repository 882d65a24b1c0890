"""Digests the code on disk, so that results of other code can be told from this code's."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

#: The suffixes of code and settings. Other files are often what tests or CI have left behind.
CODE_SUFFIXES = (
    *(".py", ".pyi", ".pyx", ".yaml", ".yml", ".toml", ".ini", ".cfg"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh"),
)
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
#: A larger file is not read: its size and the time of its last change stand for its content.
_LARGE_BYTES = 32 << 20


def files_below(folder: Path) -> Iterator[Path]:
    """Yield a folder's files by name, skipping hidden folders, caches and environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _may_hold_sources(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names))


def code_below(folder: Path) -> list[Path]:
    """Return the files below a folder that are code or settings."""
    return [path for path in files_below(folder) if path.suffix in CODE_SUFFIXES]


def digest(paths: Iterable[Path], root: Path) -> str:
    """Digest the files' contents and their names relative to `root`, alike on every machine."""
    sha256 = hashlib.sha256()
    for path in paths:
        sha256.update(os.fsencode(os.path.relpath(path, root)) + b"\0" + _fingerprint(path))
    return sha256.hexdigest()[:16]


def _may_hold_sources(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS:
        return False
    marks = (folder / name for name in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))
    return not any(map(os.path.exists, marks))


def _fingerprint(path: Path) -> bytes:
    """Return bytes that change when a file does. A missing or unreadable file gives none."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return b""
    status = path.stat()
    if status.st_size > _LARGE_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}".encode()
    return hashlib.sha256(path.read_bytes()).digest()
