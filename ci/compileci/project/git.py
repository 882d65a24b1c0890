"""Asks git about a checkout, and never changes the user's repository."""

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

#: A diff that the user's configuration cannot change.
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=dirty")
#: The commit and path of a submodule, in the output of `ls-files --stage -z`.
_SUBMODULE = re.compile(rb"(?:\A|(?<=\0))160000 (\w+) \d\t([^\0]+)")
#: A remote on a server. The port of SSH is not that of the web pages.
_REMOTE = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web>[^/@]+)/|(?:ssh://)?[^/@:]+@(?P<ssh>[^/:]+)(?::\d+/|[:/]))"
    r"(?P<path>[^@]+?)(?:\.git)?/?"
)


def run_git(folder: Path, *arguments: str, **env: str) -> bytes:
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


def _try_git(folder: Path, *arguments: str, **env: str) -> bytes | None:
    """Run a git command that fails in order to say no, and return None for that answer."""
    try:
        return run_git(folder, *arguments, **env)
    except SetupError:
        return None


@dataclass(frozen=True)
class Checkout:
    """A git working tree."""

    top: Path

    @classmethod
    def discover(cls, folder: Path) -> Checkout | None:
        """Return the working tree that holds a folder, or None outside git."""
        top = _try_git(folder, "rev-parse", "--show-toplevel")
        return cls(Path(os.fsdecode(top.rstrip(b"\n"))).resolve()) if top else None

    def commit(self, name: str = "HEAD") -> str | None:
        """Return the full hash of a commit, or None if there is no such commit."""
        output = _try_git(
            self.top, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
        )
        return output.decode().strip() if output else None

    def web_address(self) -> str | None:
        """Return the address of the remote `origin` in a browser, without any credentials."""
        remote = os.fsdecode(_try_git(self.top, "remote", "get-url", "origin") or b"").strip()
        found = _REMOTE.fullmatch(remote)
        return found and f"https://{found['web'] or found['ssh']}/{found['path']}"

    def commit_order(self) -> tuple[int, int] | None:
        """Return a key that sorts HEAD after its ancestors, or None if there is no commit.

        The key is the latest time of the recent commits, and the number of commits. So it holds
        even if clocks were off or two commits have the same second.
        """
        times = _try_git(self.top, "log", "--max-count=1000", "--no-show-signature", "--format=%ct")
        count = _try_git(self.top, "rev-list", "--count", "HEAD")
        if not (times and count):
            return None
        return min(max(map(int, times.split())), int(time.time())), int(count)

    def default_branch(self) -> str:
        """Return origin's default branch, or else main or master, or else the current branch."""
        return self._find_default_branch() or self._current_branch() or "main"

    def _find_default_branch(self) -> str | None:
        if remote := _try_git(self.top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
            return os.fsdecode(remote).strip().removeprefix("origin/")
        refs = (f"refs/{at}/{n}" for at in ("heads", "remotes/origin") for n in ("main", "master"))
        return next((ref.rpartition("/")[2] for ref in refs if self.commit(ref)), None)

    def _current_branch(self) -> str:
        return os.fsdecode(run_git(self.top, "branch", "--show-current")).strip()

    def merge_base(self) -> str | None:
        """Return the newest commit that HEAD shares with the default branch, here or on a remote.

        On that branch itself it is the last commit that a remote has, or else HEAD. Return None
        also if several branches could be the default.
        """
        branches = run_git(self.top, "for-each-ref", "--format=%(refname)", "refs/heads").split()
        if len(branches) > 1 and not self._find_default_branch():
            return None
        branch = self.default_branch()
        is_on_it = self._current_branch() == branch
        refs = [f"refs/remotes/{remote}/{branch}" for remote in ("origin", "upstream")]
        known = [ref for ref in refs if self.commit(ref)]
        known += [] if is_on_it and known else [*filter(self.commit, [f"refs/heads/{branch}"])]
        found = _try_git(self.top, "merge-base", "HEAD", *known) if known else None
        return found.decode().strip() if found else None

    def is_ancestor(self, commit: str, later: str = "HEAD") -> bool:
        """Return whether `commit` is `later` or one of its ancestors."""
        return _try_git(self.top, "merge-base", "--is-ancestor", commit, later) is not None

    def digest_changes(self) -> str | None:
        """Return a digest of the uncommitted changes, or None if there are none."""
        paths = self.changed_since("HEAD")
        if not paths:
            return None
        difference = run_git(self.top, *_DIFF, "--binary", "HEAD")
        contents = sources.digest(paths, self.top).encode()
        return hashlib.sha256(difference + contents).hexdigest()[:16]

    def changed_since(self, commit: str) -> list[Path]:
        """Return the files that differ from a commit's.

        Untracked source files count, and so do uncommitted changes in submodules.
        """
        patterns = [f"*{suffix}" for suffix in sources.CODE_SUFFIXES]
        names = run_git(self.top, *_DIFF, "--name-only", "-z", commit)
        names += run_git(self.top, "ls-files", "-zo", "--exclude-standard", "--", *patterns)
        paths = [self.top / os.fsdecode(name) for name in names.split(b"\0") if name]
        for _, name in _SUBMODULE.findall(run_git(self.top, "ls-files", "--stage", "-z")):
            if ((folder := self.top / os.fsdecode(name)) / ".git").exists():
                paths += Checkout(folder).changed_since("HEAD")
        return paths

    def filter_ignored(self, paths: Iterable[Path]) -> list[Path]:
        """Return the paths that `git add` would pass over."""
        return [path for path in paths if _try_git(self.top, "check-ignore", "--", str(path))]

    def has_changed_since(self, commit: str, path: Path) -> bool:
        """Return whether tracked files under a path differ from those of a commit."""
        return bool(run_git(self.top, *_DIFF, "--name-only", commit, "--", str(path)))

    def read(self, commit: str, path: Path) -> bytes | None:
        """Return a file's content at a commit, or None if the commit does not have it."""
        if not path.is_relative_to(self.top):
            return None
        return _try_git(
            self.top, "cat-file", "blob", f"{commit}:{path.relative_to(self.top).as_posix()}"
        )

    def attribute_files(self) -> list[Path]:
        """Return the tracked `.gitattributes` of all folders."""
        listed = run_git(self.top, "ls-files", "-z", "--", "*.gitattributes").split(b"\0")
        return [self.top / os.fsdecode(name) for name in listed if name]

    def export(self, commit: str, folder: Path) -> None:
        """Write a commit's files into a folder, with those of its submodules that are at hand."""
        _export(_git_folder(self.top), commit, folder, self.top)


def _git_folder(tree: Path) -> Path:
    output = run_git(tree, "rev-parse", "--absolute-git-dir")
    return Path(os.fsdecode(output.rstrip(b"\n")))


def _export(repository: Path, commit: str, folder: Path, tree: Path) -> None:
    """Write a commit's files into `folder` through a temporary index, and then its submodules'.

    `tree` is the counterpart of `folder` in the user's checkout.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        env = {
            "GIT_DIR": str(repository),
            "GIT_WORK_TREE": str(folder),
            "GIT_INDEX_FILE": f"{scratch}/index",
        }
        run_git(folder, "read-tree", "--no-recurse-submodules", commit, **env)
        run_git(folder, "checkout-index", "--all", **env)
        listing = run_git(folder, "ls-files", "--stage", "-z", **env)
    for wanted, name in _SUBMODULE.findall(listing):
        path, sha = os.fsdecode(name), wanted.decode()
        places = [repository / "modules" / each for each in _submodule_names(folder, path)]
        is_checked_out = (tree / path / ".git").exists()
        if is_checked_out:
            places.insert(0, _git_folder(tree / path))
        if source := next((place for place in places if _has_commit(place, sha, folder)), None):
            _export(source, sha, folder / path, tree / path)
        elif is_checked_out:  # without it the base might fail as the change does, and excuse it
            raise SetupError(f"its submodule {path} is at {sha[:12]}, which has not been fetched")


def _submodule_names(folder: Path, path: str) -> list[str]:
    """Return the names that .gitmodules gives to the submodule at a path.

    git keeps a submodule's repository under its name, even once the working tree has dropped it.
    """
    listed = (
        _try_git(folder, "config", "--file=.gitmodules", "-z", "--get-regexp", r"\.path$") or b""
    )
    pairs = (os.fsdecode(line).partition("\n") for line in listed.split(b"\0"))
    return [key[len("submodule.") : -len(".path")] for key, _, value in pairs if value == path]


def _has_commit(repository: Path, commit: str, folder: Path) -> bool:
    env = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(folder)}
    return _try_git(folder, "cat-file", "-e", f"{commit}^{{commit}}", **env) is not None
