"""What compileci asks git. None of it changes the user's repository."""

from __future__ import annotations

import hashlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from compileci.common.errors import SetupError

_CODE = ("*.py", "*.yaml", "*.toml", "*.ini", "*.cfg")


def _git(folder: Path, *arguments: str, **env: str) -> bytes | None:
    """Its output, or None if git is missing or says no."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            capture_output=True,
            env=os.environ | env,
            check=False,
        )
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


@dataclass(frozen=True)
class Checkout:
    """A git working tree."""

    top: Path

    @classmethod
    def around(cls, folder: Path) -> Checkout | None:
        """The one that holds a folder."""
        top = _git(folder, "rev-parse", "--show-toplevel")
        return cls(Path(os.fsdecode(top.rstrip(b"\n"))).resolve()) if top else None

    def commit(self, name: str = "HEAD") -> str | None:
        """The full hash of a commit."""
        found = _git(self.top, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found.decode().strip() if found else None

    def default_branch(self) -> str:
        """The one that origin names, or else main or master, or else the present one."""
        if remote := _git(self.top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
            return os.fsdecode(remote).strip().removeprefix("origin/")
        usual = (name for name in ("main", "master") if self.commit(f"refs/heads/{name}"))
        present = os.fsdecode(_git(self.top, "branch", "--show-current") or b"").strip()
        return next(usual, present or "main")

    def contains(self, commit: str) -> bool:
        """Whether HEAD descends from a commit."""
        return _git(self.top, "merge-base", "--is-ancestor", commit, "HEAD") is not None

    def changes(self) -> str | None:
        """A hash of the uncommitted changes, new source files included. None if there are none."""
        new = (
            _git(self.top, "ls-files", "-z", "--others", "--exclude-standard", "--", *_CODE) or b""
        )
        paths = [self.top / os.fsdecode(name) for name in new.split(b"\0") if name]
        content = _git(self.top, "diff", "--binary", "--no-ext-diff", "HEAD") or b""
        content += new + b"".join(path.read_bytes() for path in paths if path.is_file())
        return hashlib.sha256(content).hexdigest()[:16] if content else None

    def differs(self, commit: str, path: Path) -> bool:
        """Whether tracked files under a path differ from those of a commit."""
        return _git(self.top, "diff", "--quiet", commit, "--", str(path)) is None

    def read(self, commit: str, path: Path) -> bytes | None:
        """A file as a commit has it."""
        if not path.is_relative_to(self.top):
            return None
        return _git(
            self.top, "cat-file", "blob", f"{commit}:{path.relative_to(self.top).as_posix()}"
        )

    def export(self, commit: str, folder: Path) -> None:
        """Write a commit's files into a folder, through an index of their own."""
        index = str(folder.with_suffix(".index"))
        for step in [("read-tree", commit), ("checkout-index", "--all", f"--prefix={folder}/")]:
            if _git(self.top, *step, GIT_INDEX_FILE=index) is None:
                raise SetupError(f"git could not check out {commit}")
