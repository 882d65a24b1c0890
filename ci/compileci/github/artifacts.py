"""Fetch a run's artifacts. A fork chooses their names, sizes and contents."""

from __future__ import annotations

import functools
import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from compileci.common.errors import UnreadableError, UsageError
from compileci.github.client import Client, GitHubError
from compileci.results import folding, hunts, listing, reading
from compileci.results.header import Problem
from compileci.results.hunts import Hunt
from compileci.results.plan import Plan

MAX_ARTIFACTS = 600
MAX_ZIP_BYTES = 64 << 20
#: Of all artifacts together, unpacked.
MAX_TOTAL_BYTES = 1 << 30
_WANTED = (".json", ".journal", ".log")
#: The artifacts of one plan share a tag, which follows the first word of their names.
_TAGGED_NAME = re.compile(r"(?:plan|report)-(?P<tag>compileci-[0-9a-f]+)(?:-.*)?")
OUTDATED = (
    "the workflows are too old for this compileci: delete them, and run `compileci init` again"
)


def _named(start: str, artifacts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [artifact for artifact in artifacts if artifact["name"].startswith(start)]


def _newest(start: str, artifacts: list[dict[str, Any]]) -> dict[str, Any] | None:
    return max(_named(start, artifacts), key=lambda artifact: artifact["id"], default=None)


@dataclass
class Artifacts:
    """The plan and the reports of one workflow run, unpacked into a folder."""

    folder: Path
    plan: Plan | None = None
    problems: list[Problem] = field(default_factory=list)
    #: The id of the artifact with the results page. It is linked, and never fetched.
    page: int | None = None
    #: The artifact of the nightly hunt. `fetch_hunt` reads it.
    hunt: dict[str, Any] | None = None
    #: Whether the artifacts have no tag, so that none was read.
    is_outdated: bool = False
    _bytes: int = 0
    _files: int = 0

    @property
    def reports(self) -> Path:
        """The folder of all reports."""
        return self.folder / "reports"

    @classmethod
    def fetch(cls, client: Client, run: int, folder: Path) -> Artifacts:
        """What cannot be had becomes a problem, never an exception."""
        found = cls(folder)
        found.reports.mkdir(parents=True)
        listed = list(client.pages(f"/actions/runs/{run}/artifacts", "artifacts"))
        plan = _newest("plan-", listed)
        # If planning has failed, there is only a report with the log that says why.
        newest = plan or _newest("report-", listed)
        tagged = _TAGGED_NAME.fullmatch(newest["name"]) if newest else None
        if newest and not tagged:
            found.is_outdated = True
            return found
        tag = f"{tagged['tag']}-" if tagged else ""  # a cancelled run may have only its page
        pages = (int(page["id"]) for page in _named(f"page-{tag}", listed) if not page["expired"])
        found.page = max(pages, default=None)
        found.hunt = _newest(f"hunt-{tag}", listed)
        reports = _named(f"report-{tag}", listed)
        if len(reports) > MAX_ARTIFACTS:
            found.problems.append(Problem(message=f"the run has over {MAX_ARTIFACTS} artifacts"))
            return found
        for artifact in reports:
            found._take(client, artifact, found.reports / str(int(artifact["id"])))
        if plan:
            found._take(client, plan, folder / "plan")
        found.plan = found.read_plan(folder / "plan" / "plan.json")
        return found

    def fetch_hunt(self, client: Client) -> Hunt | None:
        """None if it cannot be had. That is no problem of the run, since a hunt blocks nothing."""
        if self.hunt is None:
            return None
        Artifacts(self.folder)._take(client, self.hunt, self.folder / "hunt")
        try:
            return Hunt.read(self.folder / "hunt" / hunts.FILE_NAME)
        except (OSError, UnreadableError):
            return None

    def read_plan(self, path: Path) -> Plan | None:
        """Without a plan, nobody knows what is missing."""
        try:
            return Plan.read(path)
        except (OSError, UsageError):
            self.problems.append(Problem(message="the run has no plan that can be read"))
            return None

    @functools.cached_property
    def folded(self) -> folding.Run:
        """The reports, checked against the plan."""
        run = folding.read_run(self.reports, self.plan)
        if run.absent:  # its message would name a temporary folder
            why = OUTDATED if self.is_outdated else "the run has uploaded no report"
            run.problems = [Problem(message=why)]
        run.problems[:0] = self.problems
        return run

    def _take(self, client: Client, artifact: dict[str, Any], target: Path) -> None:
        archive = self.folder / "download.zip"
        try:
            if artifact["expired"]:
                raise GitHubError("it has expired")
            if artifact["size_in_bytes"] > MAX_ZIP_BYTES:
                raise GitHubError(f"it is over the limit of {MAX_ZIP_BYTES >> 20} MiB")
            client.download(f"/actions/artifacts/{int(artifact['id'])}/zip", archive, MAX_ZIP_BYTES)
            self._unpack(archive, target)
        except (
            GitHubError,
            zipfile.BadZipFile,
            zlib.error,
            OSError,
            EOFError,
            RuntimeError,
            ValueError,
        ) as error:
            self.problems.append(Problem(message=f"the artifact {artifact['name']}: {error}"))

    def _unpack(self, archive: Path, target: Path) -> None:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                name = PurePosixPath(member.filename)
                if member.is_dir() or name.suffix not in _WANTED:
                    continue
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError("a file in it has a path that leads outside")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it is packed in a way that GitHub does not use")
                # zipfile stops reading at the stated size, so that size can be trusted.
                self._bytes += member.file_size
                self._files += 1
                too_large = member.file_size > reading.MAX_BYTES or self._bytes > MAX_TOTAL_BYTES
                if too_large or self._files > listing.MAX_FILES:
                    raise ValueError("it unpacks to more than the limit")
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                with zipped.open(member) as source, (target / name).open("wb") as file:
                    shutil.copyfileobj(source, file)
