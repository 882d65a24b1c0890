"""Keep exactly one comment, or one issue, up to date. GitHub has no upsert."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from compileci.github.client import Client, GitHubError

DEFAULT_AUTHOR = "github-actions[bot]"
_TRIES = 3


def awaits_approval(run: dict[str, Any]) -> bool:
    """GitHub calls such a run of a fork completed, though it has not begun."""
    return "action_required" in (run["status"], run["conclusion"])


@dataclass(frozen=True, order=True)
class Stamp:
    """Which run a text speaks of. A greater stamp is newer."""

    run: int
    attempt: int
    finished: bool

    @classmethod
    def of(cls, run: dict[str, Any]) -> Stamp:
        """That of a workflow run."""
        is_finished = run["status"] == "completed" and not awaits_approval(run)
        return cls(run["id"], run.get("run_attempt", 1), is_finished)


@dataclass(frozen=True)
class Post:
    """Ours starts with the marker and has our author: others may quote the marker."""

    client: Client
    kind: str
    author: str
    #: Lists the candidates, oldest first.
    candidates: Callable[[], Iterable[dict[str, Any]]]
    create_at: str
    #: With `{id}` or `{number}`.
    update_at: str
    #: Told of a request in place of sending it, for a dry run.
    instead: Callable[[str, str, dict[str, Any]], None] | None = None

    def put(self, stamp: Stamp, text: str, fields: dict[str, str], *, force: bool = False) -> str:
        """Create or edit it, unless it speaks of a newer run. Returns what was done."""
        body = f"{self._marker}{stamp.run} {stamp.attempt} {stamp.finished:d} -->\n{text}"
        for tries_left in reversed(range(_TRIES)):
            own = self._find()
            if own and not force and self._stamp(own["body"]) > stamp:
                return "left as it is: it shows a newer run"
            if own and own["body"] == body and all(own.get(k) == v for k, v in fields.items()):
                return "already up to date"
            try:
                self._write(own, {"body": body, **fields})
            except GitHubError as error:
                # A POST without an answer may have worked, and a PATCH may find it deleted.
                deleted = own is not None and error.status == HTTPStatus.NOT_FOUND
                if tries_left and (deleted or error.status is None or error.status >= 500):
                    continue
                raise
            break
        return "updated" if own else "created"

    @property
    def _marker(self) -> str:
        return f"<!-- compileci {self.kind} "

    def _find(self) -> dict[str, Any] | None:
        for item in self.candidates():
            ours = (item.get("user") or {}).get("login") == self.author
            if ours and (item.get("body") or "").startswith(self._marker):
                return item
        return None

    def _stamp(self, body: str) -> Stamp:
        numbers = body.removeprefix(self._marker).split()[:3]
        if len(numbers) < 3 or not all(map(str.isdecimal, numbers)):
            return Stamp(0, 0, False)
        return Stamp(int(numbers[0]), int(numbers[1]), numbers[2] == "1")

    def _write(self, own: dict[str, Any] | None, fields: dict[str, Any]) -> None:
        if own is None:
            fields.pop("state", None)  # a new issue is open, and takes no such field
        method, path = ("PATCH", self.update_at.format(**own)) if own else ("POST", self.create_at)
        (self.instead or self.client.send)(method, path, fields)
