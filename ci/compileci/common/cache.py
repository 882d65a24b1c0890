"""The folder of environments and compile caches: who is using what, and what can go."""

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

#: The kinds of entry, each with the variable that sets its cap and the default in GB.
CAPS = {
    "environments": ("COMPILECI_ENVIRONMENTS_GB", 25.0),
    "compiled": ("COMPILECI_COMPILED_GB", 5.0),
    "tools": ("COMPILECI_TOOLS_GB", 0.5),
}
#: A cache that CI has restored comes without its lock files, and is known by its name.
_OUR_NAME = re.compile(r"torch-.+-[0-9a-f]{8}|[0-9a-f]{12}|[0-9a-f]{16}")


def root() -> Path:
    """COMPILECI_CACHE_DIR, or the user's cache folder."""
    chosen = os.environ.get("COMPILECI_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("compileci")


@contextmanager
def lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold a lock that the system frees when its holders die. Yields its file descriptor.

    Without `wait`, raises BlockingIOError if it is taken. The filelock package cannot hand its
    lock to a child process, which an installer that outlives us must inherit.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
        yield file.fileno()


@dataclass(frozen=True)
class Entry:
    """One folder of the cache."""

    kind: str
    name: str

    @property
    def path(self) -> Path:
        """Its folder, which may not exist yet."""
        return root() / self.kind / self.name

    @property
    def ready(self) -> Path:
        """Written last, by those that must never be used half-made."""
        return self.path / "ready.json"

    def lock_file(self, purpose: str) -> Path:
        """Locks lie outside the entry, so that they outlive its removal."""
        return root() / "locks" / f"{self.kind}-{self.name}.{purpose}"

    @contextmanager
    def in_use(self) -> Iterator[Path]:
        """Keep it from being removed, and mark it as recently used."""
        with lock(self.lock_file("use"), shared=True):
            self.lock_file("use").touch()
            yield self.path

    def last_used(self) -> float:
        """Seconds since the epoch."""
        used = self.lock_file("use")
        return used.stat().st_mtime if used.exists() else 0.0

    def size(self) -> int:
        """Bytes of its files."""
        total = 0
        for parent, _, names in os.walk(self.path):
            for name in names:
                with suppress(FileNotFoundError):  # another session may be at work in it
                    total += Path(parent, name).lstat().st_size
        return total

    def remove(self, *parts: str) -> bool:
        """Delete it, or only these folders of it. False if a session is using it."""
        try:
            with lock(self.lock_file("use"), wait=False):
                if not parts:
                    self.ready.unlink(missing_ok=True)
                for folder in [self.path / part for part in parts] or [self.path]:
                    shutil.rmtree(folder, ignore_errors=True)
        except BlockingIOError:
            return False
        return True


def entries(kind: str) -> list[Entry]:
    """Most recently used first. The cache may share its folder, so only ours are listed."""
    found = [Entry(kind, path.name) for path in (root() / kind).glob("*") if path.is_dir()]
    ours = (e for e in found if e.lock_file("use").exists() or _OUR_NAME.fullmatch(e.name))
    return sorted(ours, key=Entry.last_used, reverse=True)


def cap(kind: str) -> float:
    """The size limit of a kind, in bytes."""
    variable, default = CAPS[kind]
    try:
        return float(os.environ.get(variable) or default) * 1e9
    except ValueError:
        raise UsageError(f"{variable} must be a number of gigabytes") from None


def trim(kind: str) -> None:
    """Remove the least recently used entries that do not fit under the cap and are not in use."""
    room = cap(kind)
    for entry in entries(kind):
        size = entry.size()
        if size <= room or not entry.remove():
            room -= size
