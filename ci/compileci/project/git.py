"""What compileci asks git. None of it changes the user's repository."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from compileci.common.errors import SetupError
from compileci.project import sources

#: Whatever the user's configuration says.
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=dirty")
_SUBMODULE = re.compile(rb"(?:\A|(?<=\0))160000 (\w+) \d\t([^\0]+)")


def _git(folder: Path, *arguments: str, **env: str) -> bytes:
    """Run git and return its output. A failure raises, so that it never reads as "nothing"."""
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            capture_output=True,
            env=os.environ | env,
            check=True,
        ).stdout
    except FileNotFoundError:
        raise SetupError("git is not installed") from None
    except subprocess.CalledProcessError as error:
        log = error.stderr.decode(errors="replace")
        raise SetupError(f"`git {arguments[0]}` failed in {folder}", log) from None


def _ask(folder: Path, *arguments: str, **env: str) -> bytes | None:
    """Run a git command that fails in order to say no, and return None for that answer."""
    try:
        return _git(folder, *arguments, **env)
    except SetupError:
        return None


@dataclass(frozen=True)
class Checkout:
    """A git working tree."""

    top: Path

    @classmethod
    def around(cls, folder: Path) -> Checkout | None:
        """The one that holds a folder."""
        top = _ask(folder, "rev-parse", "--show-toplevel")
        return cls(Path(os.fsdecode(top.rstrip(b"\n"))).resolve()) if top else None

    def commit(self, name: str = "HEAD") -> str | None:
        """The full hash of a commit."""
        found = _ask(self.top, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found.decode().strip() if found else None

    def commit_order(self) -> tuple[int, int] | None:
        """Sorts HEAD after its ancestors, even if clocks were off or both have the same second."""
        times = _ask(self.top, "log", "--max-count=1000", "--no-show-signature", "--format=%ct")
        count = _ask(self.top, "rev-list", "--count", "HEAD")
        if not (times and count):
            return None
        return min(max(map(int, times.split())), int(time.time())), int(count)

    def default_branch(self) -> str:
        """The one that origin names, or else main or master, or else the present one."""
        if remote := _ask(self.top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
            return os.fsdecode(remote).strip().removeprefix("origin/")
        usual = (name for name in ("main", "master") if self.commit(f"refs/heads/{name}"))
        present = os.fsdecode(_git(self.top, "branch", "--show-current")).strip()
        return next(usual, present or "main")

    def contains(self, commit: str, later: str = "HEAD") -> bool:
        """Whether HEAD, or another commit, descends from a commit."""
        return _ask(self.top, "merge-base", "--is-ancestor", commit, later) is not None

    def changes(self) -> str | None:
        """A hash of the uncommitted changes, or None if there are none."""
        paths = self.changed_since("HEAD")
        if not paths:
            return None
        difference = _git(self.top, *_DIFF, "--binary", "HEAD")
        return hashlib.sha256(difference + sources.digest(paths, self.top).encode()).hexdigest()[
            :16
        ]

    def changed_since(self, commit: str) -> list[Path]:
        """The files that differ from a commit's, with new source files and those of submodules."""
        patterns = [f"*{suffix}" for suffix in sources.CODE]
        names = _git(self.top, *_DIFF, "--name-only", "-z", commit)
        names += _git(self.top, "ls-files", "-zo", "--exclude-standard", "--", *patterns)
        paths = [self.top / os.fsdecode(name) for name in names.split(b"\0") if name]
        for _, name in _SUBMODULE.findall(_git(self.top, "ls-files", "--stage", "-z")):
            if ((folder := self.top / os.fsdecode(name)) / ".git").exists():
                paths += Checkout(folder).changed_since("HEAD")
        return paths

    def ignored(self, paths: Iterable[Path]) -> list[Path]:
        """Those that `git add` would pass over."""
        return [path for path in paths if _ask(self.top, "check-ignore", "--", str(path))]

    def differs(self, commit: str, path: Path) -> bool:
        """Whether tracked files under a path differ from those of a commit."""
        return bool(_git(self.top, *_DIFF, "--name-only", commit, "--", str(path)))

    def read(self, commit: str, path: Path) -> bytes | None:
        """A file as a commit has it."""
        if not path.is_relative_to(self.top):
            return None
        return _ask(
            self.top, "cat-file", "blob", f"{commit}:{path.relative_to(self.top).as_posix()}"
        )

    def export(self, commit: str, folder: Path) -> None:
        """Write a commit's files into a folder, with those of its submodules that are at hand."""
        _export(_git_folder(self.top), commit, folder, self.top)


def _git_folder(tree: Path) -> Path:
    found = _git(tree, "rev-parse", "--absolute-git-dir")
    return Path(os.fsdecode(found.rstrip(b"\n")))


def _export(repository: Path, commit: str, folder: Path, tree: Path) -> None:
    """Through an index of its own. `tree` is the counterpart of `folder` in the user's checkout."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        env = {
            "GIT_DIR": str(repository),
            "GIT_WORK_TREE": str(folder),
            "GIT_INDEX_FILE": f"{scratch}/index",
        }
        _git(folder, "read-tree", "--no-recurse-submodules", commit, **env)
        _git(folder, "checkout-index", "--all", **env)
        listing = _git(folder, "ls-files", "--stage", "-z", **env)
    for wanted, name in _SUBMODULE.findall(listing):
        path, sha = os.fsdecode(name), wanted.decode()
        places = [repository / "modules" / found for found in _names_of(folder, path)]
        is_checked_out = (tree / path / ".git").exists()
        if is_checked_out:
            places.insert(0, _git_folder(tree / path))
        if source := next((place for place in places if _has(place, sha, folder)), None):
            _export(source, sha, folder / path, tree / path)
        elif is_checked_out:  # without it the base might fail as the change does, and excuse it
            raise SetupError(f"its submodule {path} is at {sha[:12]}, which has not been fetched")


def _names_of(folder: Path, path: str) -> list[str]:
    """git keeps a submodule under its name, also once the working tree has dropped it."""
    listed = _ask(folder, "config", "--file=.gitmodules", "-z", "--get-regexp", r"\.path$") or b""
    pairs = (os.fsdecode(line).partition("\n") for line in listed.split(b"\0"))
    return [key[len("submodule.") : -len(".path")] for key, _, value in pairs if value == path]


def _has(repository: Path, commit: str, folder: Path) -> bool:
    env = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(folder)}
    return _ask(folder, "cat-file", "-e", f"{commit}^{{commit}}", **env) is not None
