"""Writing files so that no reader sees half of one, and naming things by content."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path


def replace(path: Path, content: bytes) -> None:
    """Write a file atomically, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def digest(*values: object) -> str:
    """A short hash of JSON values, the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def tail(path: Path, size: int = 16_000, start: int = 0) -> str:
    """The end of a log, from byte `start` at the earliest."""
    with path.open("rb") as file:
        file.seek(max(start, path.stat().st_size - size))
        return file.read().decode(errors="replace")
