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
class RemoteHistory:
    """A copy of the repository's history of runs, in a scratch folder.

    The ref is always a single commit, so that pruning really frees space. A push succeeds
    only if the ref is still as it was fetched.
    """

    url: str
    token: str
    folder: Path

    @classmethod
    def from_environment(cls, folder: Path, repository: str | None = None) -> RemoteHistory:
        """Return a repository's history. By default it is the one whose workflow is running."""
        server = require_variable("GITHUB_SERVER_URL").rstrip("/")
        url = f"{server}/{repository or require_variable('GITHUB_REPOSITORY')}"
        return cls(url, token_from_environment(), folder.absolute())

    @property
    def history(self) -> History:
        """Return the history as it was last fetched."""
        return History(self.folder)

    def fetch(self) -> str:
        """Fetch the history afresh, and return the commit of `REF`, or "" if it has none yet.

        A folder that holds other files is refused, since the fetch replaces it.
        """
        notices = (self.folder / ".git" / NOTICE, self.folder / NOTICE)
        is_ours = any(path.is_file() and path.read_bytes() == NOTICE_TEXT for path in notices)
        if any(self.folder.glob("*")) and not is_ours:
            raise UsageError(f"{self.folder} is not compileci's to replace; pass another --folder")
        shutil.rmtree(self.folder, ignore_errors=True)
        files.replace(notices[0], NOTICE_TEXT)
        self._git("init", "--quiet")
        listed = self._git("ls-remote", self.url, REF, _EARLIER_REF).split()
        if not (ref := next((each for each in (REF, _EARLIER_REF) if each in listed), None)):
            return ""
        self._git("fetch", "--quiet", "--depth=1", self.url, ref)
        self._git("read-tree", "--reset", "-u", "FETCH_HEAD")
        return self._git("rev-parse", "FETCH_HEAD") if ref == REF else ""

    def update(self, change: Callable[[History], None]) -> None:
        """Apply a change to the newest history, and push it. Start over if another push wins."""
        for tries_left in reversed(range(_TRIES)):
            fetched_commit = self.fetch()
            change(self.history)
            self._git("add", "--all", "--force")
            if not self._git("diff", "--cached", "--name-only", *filter(None, [fetched_commit])):
                return
            commit = self._git("commit-tree", "-m", "Record trunk's runs", self._git("write-tree"))
            lease = f"--force-with-lease={REF}:{fetched_commit}"
            try:
                self._git("push", "--quiet", lease, self.url, f"{commit}:{REF}")
            except SetupError:
                if not tries_left:
                    raise
                time.sleep(random.uniform(0.2, 1.5))
            else:
                return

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
        failure = f"git {arguments[0]} failed for {REF}"
        return run_program(["git", "-C", self.folder, *arguments], failure, env=env).strip()
