"""Manage the cache folder of environments and compile caches: what is in use, and what can go."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from compileci.common.errors import UsageError

#: The kinds of entry, each with the variable that sets its size limit and the default in GB.
SIZE_LIMITS = {
    "environments": ("COMPILECI_ENVIRONMENTS_GB", 25.0),
    "compiled": ("COMPILECI_COMPILED_GB", 5.0),
    "tools": ("COMPILECI_TOOLS_GB", 0.5),
    "checkouts": ("COMPILECI_CHECKOUTS_GB", 5.0),
}
#: The names that compileci gives entries. One that CI has restored has no lock file to know it by.
_OUR_NAME = re.compile(r"torch-.+-[0-9a-f]{8}|[0-9a-f]{12}|[0-9a-f]{16}")


def root() -> Path:
    """Return the cache folder: COMPILECI_CACHE_DIR, or else the one that the platform suggests."""
    chosen = os.environ.get("COMPILECI_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("compileci")


@contextmanager
def lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold a file lock that the system frees when its holders die, and yield its descriptor.

    Without `wait`, raise BlockingIOError if the lock is taken. The filelock package cannot hand its
    lock to a child process, and an installer that outlives us must inherit it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
        yield file.fileno()


@dataclass(frozen=True)
class CacheEntry:
    """One folder in the cache, such as an environment or a compile cache."""

    kind: str
    name: str

    @property
    def path(self) -> Path:
        """Return the entry's folder, which may not exist yet."""
        return root() / self.kind / self.name

    @property
    def ready_file(self) -> Path:
        """Return the file that marks the entry as complete.

        Whoever makes an entry that must never be used half-made writes this file last.
        """
        return self.path / "ready.json"

    def lock_file(self, purpose: str) -> Path:
        """Return the path of a lock, which lies outside the entry so as to outlive its removal."""
        return root() / "locks" / f"{self.kind}-{self.name}.{purpose}"

    @contextmanager
    def in_use(self) -> Iterator[Path]:
        """Keep the entry from being removed, mark it as recently used, and yield its folder."""
        with lock(self.lock_file("use"), shared=True):
            self.lock_file("use").touch()
            yield self.path

    def last_used(self) -> float:
        """Return the time of the last use in seconds since the epoch, or 0 if there was none."""
        used = self.lock_file("use")
        return used.stat().st_mtime if used.exists() else 0.0

    def size(self) -> int:
        """Return the total size of the entry's files, in bytes."""
        total = 0
        for parent, _, names in os.walk(self.path):
            for name in names:
                with suppress(FileNotFoundError):  # another session may be at work in it
                    total += Path(parent, name).lstat().st_size
        return total

    def remove(self, *parts: str) -> bool:
        """Delete the entry, or only the given folders in it. Return False if it is in use."""
        try:
            with lock(self.lock_file("use"), wait=False):
                if not parts:
                    self.ready_file.unlink(missing_ok=True)
                for folder in [self.path / part for part in parts] or [self.path]:
                    shutil.rmtree(folder, ignore_errors=True)
        except BlockingIOError:
            return False
        return True


def list_entries(kind: str) -> list[CacheEntry]:
    """Return the entries of one kind, the most recently used first.

    The cache may share its folder with other programs, whose folders are left out.
    """
    found = [CacheEntry(kind, path.name) for path in (root() / kind).glob("*") if path.is_dir()]
    ours = (e for e in found if e.lock_file("use").exists() or _OUR_NAME.fullmatch(e.name))
    return sorted(ours, key=CacheEntry.last_used, reverse=True)


def size_limit(kind: str) -> float:
    """Return how many bytes the entries of one kind may take together."""
    variable, default = SIZE_LIMITS[kind]
    try:
        return float(os.environ.get(variable) or default) * 1e9
    except ValueError:
        raise UsageError(f"{variable} must be a number of gigabytes") from None


def trim(kind: str) -> None:
    """Remove the least recently used entries that exceed the size limit and are not in use."""
    bytes_left = size_limit(kind)
    for entry in list_entries(kind):
        size = entry.size()
        if size <= bytes_left or not entry.remove():
            bytes_left -= size
