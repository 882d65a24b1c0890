"""Keep exactly one comment, or one issue, up to date. GitHub has no upsert of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from compileci.github.client import Client, GitHubError

DEFAULT_AUTHOR = "github-actions[bot]"
_TRIES = 3


def awaits_approval(run: dict[str, Any]) -> bool:
    """Return whether a fork's run waits for a maintainer's approval.

    GitHub calls such a run completed, though it has not begun.
    """
    return "action_required" in (run["status"], run["conclusion"])


@dataclass(frozen=True, order=True)
class RunStamp:
    """Identifies the run that a post describes. A greater stamp is newer."""

    run: int
    attempt: int
    finished: bool

    @classmethod
    def from_run(cls, run: dict[str, Any]) -> RunStamp:
        """Return the stamp of a workflow run, as the API gives it."""
        is_finished = run["status"] == "completed" and not awaits_approval(run)
        return cls(run["id"], run.get("run_attempt", 1), is_finished)


@dataclass(frozen=True)
class Post:
    """The bot's one comment on a pull request, or its one issue.

    It is known by the marker at its start and by its author, since others may quote the marker.
    """

    client: Client
    kind: str
    author: str
    #: Lists the comments or issues among which to look for ours, oldest first.
    candidates: Callable[[], Iterable[dict[str, Any]]]
    create_path: str
    #: A template, in which `{id}` or `{number}` stands for that of the existing post.
    update_path: str
    #: In a dry run, this is called with each write in place of `client.send`.
    dry_run_sender: Callable[[str, str, dict[str, Any]], None] | None = None

    def upsert(
        self, stamp: RunStamp, text: str, fields: dict[str, str], *, force: bool = False
    ) -> str:
        """Create or edit the post, and return a phrase that says what was done.

        Unless `force` is set, a post that describes a newer run is left alone. `fields` are further
        fields of the request, such as an issue's title.
        """
        body = f"{self._marker}{stamp.run} {stamp.attempt} {stamp.finished:d} -->\n{text}"
        for tries_left in reversed(range(_TRIES)):
            existing = self._find_own()
            if existing and not force and self._read_stamp(existing["body"]) > stamp:
                return "left as it is: it shows a newer run"
            if (
                existing
                and existing["body"] == body
                and all(existing.get(k) == v for k, v in fields.items())
            ):
                return "already up to date"
            try:
                self._write(existing, {"body": body, **fields})
            except GitHubError as error:
                # A POST without an answer may have worked, and a PATCH may find it deleted.
                was_deleted = existing is not None and error.status == HTTPStatus.NOT_FOUND
                if tries_left and (was_deleted or error.status is None or error.status >= 500):
                    continue
                raise
            break
        return "updated" if existing else "created"

    @property
    def _marker(self) -> str:
        return f"<!-- compileci {self.kind} "

    def _find_own(self) -> dict[str, Any] | None:
        for item in self.candidates():
            is_ours = (item.get("user") or {}).get("login") == self.author
            if is_ours and (item.get("body") or "").startswith(self._marker):
                return item
        return None

    def _read_stamp(self, body: str) -> RunStamp:
        """Return the stamp in a post's marker. A garbled one counts as older than any run."""
        numbers = body.removeprefix(self._marker).split()[:3]
        if len(numbers) < 3 or not all(map(str.isdecimal, numbers)):
            return RunStamp(0, 0, False)
        return RunStamp(int(numbers[0]), int(numbers[1]), numbers[2] == "1")

    def _write(self, existing: dict[str, Any] | None, fields: dict[str, Any]) -> None:
        if existing is None:
            fields.pop("state", None)  # a new issue is open, and takes no such field
        method, path = (
            ("PATCH", self.update_path.format(**existing))
            if existing
            else ("POST", self.create_path)
        )
        (self.dry_run_sender or self.client.send)(method, path, fields)
