"""Write files so that no reader sees half of one, read the ends of logs, and hash values."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compileci.protocol import masking


@contextmanager
def naming_errors(name: Path | str) -> Iterator[None]:
    """Put a file's name into any OSError raised in the block. A full disk's error has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(name)) from None


def describe_error(error: OSError) -> str:
    """Describe an OSError in one line: the file, if it is known, and what went wrong."""
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def replace(path: Path, content: bytes) -> None:
    """Write a file atomically, making its folder if need be.

    An existing file keeps its mode, and a symbolic link to it stays a link.
    """
    with naming_errors(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay a device
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def append(path: Path, content: bytes) -> None:
    """Append to a file, to which other processes may be appending too."""
    with naming_errors(path), path.open("ab") as file:
        file.write(content)


def digest(*values: object) -> str:
    """Return a short hash of JSON values that is the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def read_tail(path: Path, size: int = 16_000, start: int = 0) -> str:
    """Read the end of a log, from byte `start` at the earliest, and mask its secrets."""
    with path.open("rb") as file:
        file.seek(max(start, path.stat().st_size - size))
        return masking.mask(file.read().decode(errors="replace"))
