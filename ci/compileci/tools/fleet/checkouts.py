"""Check a fleet's project out into the cache, where no other project's settings lie above it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from compileci.common import cache, files
from compileci.common.errors import SetupError
from compileci.project.git import run_git
from compileci.tools.fleet.listing import MATRIX_NAME, Member

_FETCH = ("fetch", "--quiet", "--force", "--no-recurse-submodules")


@dataclass(frozen=True)
class Clone:
    """A working tree of our own, which may be reset at any time."""

    top: Path

    def check_out(self, repository: str, ref: str) -> str:
        """Make this a clean checkout of a repository's ref, and return the commit."""
        self.top.mkdir(parents=True, exist_ok=True)
        self._git("init", "--quiet")
        commit = self._fetch(repository, ref)
        self._git("checkout", "--quiet", "--force", "--detach", commit)
        self._git("sparse-checkout", "disable")
        self.clean()
        (self.top / MATRIX_NAME).unlink(missing_ok=True)
        if (self.top / ".gitmodules").exists():
            self._git("config", "remote.origin.url", repository)  # theirs may be relative to it
            self._git("submodule", "update", "--init", "--recursive", "--force")
        return commit

    def leave_out(self, folders: list[Path]) -> None:
        """Take folders out, without that counting as a change."""
        if patterns := [f"!/{each.relative_to(self.top).as_posix()}/" for each in folders]:
            self._git("sparse-checkout", "set", "--no-cone", "/*", *patterns)

    def clean(self) -> None:
        """Remove what a build has built or its tests have written."""
        self._git("reset", "--quiet", "--hard")
        self._git("clean", "-ffdxq", f"--exclude=/{MATRIX_NAME}")

    def _fetch(self, repository: str, ref: str) -> str:
        if re.fullmatch("[0-9a-f]{40}", ref) and (commit := self._resolve(ref)):
            return commit
        with suppress(SetupError):  # a server gives no commit for the start of its hash
            self._git(*_FETCH, "--depth=1", "--", repository, ref)
            return self._git("rev-parse", "FETCH_HEAD^{commit}")
        whole = ["--unshallow"] if (self.top / ".git" / "shallow").exists() else []
        branches = "+refs/heads/*:refs/remotes/origin/*"
        self._git(*_FETCH, *whole, "--prune", "--tags", "--", repository, branches)
        if commit := self._resolve(ref):
            return commit
        raise SetupError(f"'{ref}' is no commit, tag or branch of {repository}")

    def _resolve(self, ref: str) -> str:
        with suppress(SetupError):
            return self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return ""

    def _git(self, *arguments: str) -> str:
        """Run git on this tree alone, even from a hook, or if a test has removed its `.git`."""
        own = {"GIT_DIR": self.top / ".git", "GIT_INDEX_FILE": self.top / ".git" / "index"}
        variables = {name: str(path) for name, path in (own | {"GIT_WORK_TREE": self.top}).items()}
        return run_git(self.top, *arguments, GIT_TERMINAL_PROMPT="0", **variables).decode().strip()


@contextmanager
def open_clone(member: Member) -> Iterator[Clone]:
    """Yield the project's folder in the cache, which no other run uses meanwhile."""
    entry = cache.CacheEntry("checkouts", f"{member.name}-{files.digest(member.repo)[:8]}")
    with entry.in_use() as folder, cache.lock(entry.lock_file("make")):
        yield Clone(folder.resolve() / member.name)
    cache.trim(entry.kind)
