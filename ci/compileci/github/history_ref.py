"""Store trunk's history under a ref of the repository that is no branch, so that clones omit it."""

from __future__ import annotations

import base64
import os
import random
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compileci.builds.uv import run_program
from compileci.common import files
from compileci.common.errors import SetupError, UsageError
from compileci.github.client import require_variable, token_from_environment
from compileci.results.history import History

REF = "refs/compileci/history"
#: Where release d4b371a kept it. It is read until the first push to `REF`.
_EARLIER_REF = "refs/heads/compileci-history"
#: The file that marks a folder as a copy of the history, which may be thrown away.
NOTICE, NOTICE_TEXT = "README.txt", b"Trunk's history, as this run's plan saw it.\n"
_TRIES = 8


@dataclass(frozen=True)
class RemoteFolder:
    """A copy of the files of one of the repository's refs, in a scratch folder.

    The ref is always a single commit, so that pruning really frees space. A push succeeds
    only if the ref is still as it was fetched.
    """

    url: str
    token: str
    folder: Path
    ref: str
    #: The refs that are read until the first push to `ref`.
    earlier_refs: tuple[str, ...] = ()

    def fetch(self) -> str:
        """Fetch the files afresh, and return the commit of `ref`, or "" if it has none yet.

        A folder that holds other files is refused, since the fetch replaces it.
        """
        notices = (self.folder / ".git" / NOTICE, self.folder / NOTICE)
        is_ours = any(path.is_file() and path.read_bytes() == NOTICE_TEXT for path in notices)
        if any(self.folder.glob("*")) and not is_ours:
            raise UsageError(f"{self.folder} is not compileci's to replace; pass another --folder")
        shutil.rmtree(self.folder, ignore_errors=True)
        files.replace(notices[0], NOTICE_TEXT)
        self._git("init", "--quiet")
        wanted = (self.ref, *self.earlier_refs)
        listed = self._git("ls-remote", self.url, *wanted).split()
        if not (ref := next((each for each in wanted if each in listed), None)):
            return ""
        self._git("fetch", "--quiet", "--depth=1", self.url, ref)
        self._git("read-tree", "--reset", "-u", "FETCH_HEAD")
        return self._git("rev-parse", "FETCH_HEAD") if ref == self.ref else ""

    def rewrite(self, change: Callable[[], None], message: str) -> bool:
        """Change the newest files and push them, starting over if another push wins.

        Return whether there was anything to push.
        """
        for tries_left in reversed(range(_TRIES)):
            fetched_commit = self.fetch()
            change()
            self._git("add", "--all", "--force")
            if not self._git("diff", "--cached", "--name-only", *filter(None, [fetched_commit])):
                return False
            commit = self._git("commit-tree", "-m", message, self._git("write-tree"))
            lease = f"--force-with-lease={self.ref}:{fetched_commit}"
            try:
                self._git("push", "--quiet", lease, self.url, f"{commit}:{self.ref}")
            except SetupError:
                if not tries_left:
                    raise
                time.sleep(random.uniform(0.2, 1.5))
            else:
                break
        return True

    def _git(self, *arguments: str) -> str:
        # Through the environment, the token is in no command line, file or error message.
        credentials = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
        settings = {
            f"http.{self.url}.extraheader": f"Authorization: Basic {credentials}",
            "user.name": "compileci",
            "user.email": "compileci@users.noreply.github.com",
            "commit.gpgsign": "false",
        }
        env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        failure = f"git {arguments[0]} failed for {self.ref}"
        return run_program(["git", "-C", self.folder, *arguments], failure, env=env).strip()


class RemoteHistory(RemoteFolder):
    """A copy of the repository's history of runs."""

    @classmethod
    def from_environment(cls, folder: Path, repository: str | None = None) -> RemoteHistory:
        """Return a repository's history. By default it is the one whose workflow is running."""
        server = require_variable("GITHUB_SERVER_URL").rstrip("/")
        url = f"{server}/{repository or require_variable('GITHUB_REPOSITORY')}"
        return cls(url, token_from_environment(), folder.absolute(), REF, (_EARLIER_REF,))

    @property
    def history(self) -> History:
        """Return the history as it was last fetched."""
        return History(self.folder)

    def update(self, change: Callable[[History], None]) -> None:
        self.rewrite(lambda: change(self.history), "Record trunk's runs")
