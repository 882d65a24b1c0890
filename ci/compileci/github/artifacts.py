"""Fetch a run's artifacts, which are untrusted: a fork chooses their names, sizes and contents."""

from __future__ import annotations

import functools
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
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
#: The limit for all artifacts together, once unpacked.
MAX_TOTAL_BYTES = 1 << 30
_WANTED_SUFFIXES = (".json", ".journal", ".log")
#: The artifacts of one plan share a tag, which follows the first word of their names.
_TAGGED_NAME = re.compile(r"(?:plan|report)-(?P<tag>compileci-[0-9a-f]+)(?:-.*)?")
OUTDATED = "the workflows are too old for this compileci: run `compileci init` again"


def _with_prefix(prefix: str, artifacts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [artifact for artifact in artifacts if artifact["name"].startswith(prefix)]


def _newest(prefix: str, artifacts: list[dict[str, Any]]) -> dict[str, Any] | None:
    return max(_with_prefix(prefix, artifacts), key=lambda artifact: artifact["id"], default=None)


@dataclass
class Artifacts:
    """The plan and the reports of one workflow run, unpacked into a folder."""

    folder: Path
    plan: Plan | None = None
    problems: list[Problem] = field(default_factory=list)
    #: The id of the artifact with the results page, which is linked and never fetched.
    page_id: int | None = None
    #: The artifact of the nightly hunt, for `fetch_hunt` to read.
    hunt: dict[str, Any] | None = None
    #: Whether the artifacts have no tag, so that none was read.
    is_outdated: bool = False
    _unpacked_bytes: int = 0
    _unpacked_files: int = 0

    @property
    def reports(self) -> Path:
        """Return the folder that holds all reports."""
        return self.folder / "reports"

    @classmethod
    def fetch(cls, client: Client, run: int, folder: Path) -> Artifacts:
        """Download a run's newest plan and the reports that belong to it.

        An artifact that cannot be had is added to `problems`, and raises no exception.
        """
        artifacts = cls(folder)
        artifacts.reports.mkdir(parents=True)
        listed = list(client.paginate(f"/actions/runs/{run}/artifacts", "artifacts"))
        plan = _newest("plan-", listed)
        newest = plan or _newest("report-", listed)
        tagged = _TAGGED_NAME.fullmatch(newest["name"]) if newest else None
        if newest and not tagged:
            artifacts.is_outdated = True
            return artifacts
        tag = f"{tagged['tag']}-" if tagged else ""  # a cancelled run may have only its page
        pages = (
            int(page["id"]) for page in _with_prefix(f"page-{tag}", listed) if not page["expired"]
        )
        artifacts.page_id = max(pages, default=None)
        artifacts.hunt = _newest(f"hunt-{tag}", listed)
        reports = _with_prefix(f"report-{tag}", listed)
        if len(reports) > MAX_ARTIFACTS:
            artifacts.problems.append(
                Problem(message=f"the run has over {MAX_ARTIFACTS} artifacts")
            )
            return artifacts
        for artifact in reports:
            artifacts._download(client, artifact, artifacts.reports / str(int(artifact["id"])))
        if plan:
            artifacts._download(client, plan, folder / "plan")
            with suppress(OSError):  # if planning has failed, this has the log that says why
                (folder / "plan" / "reports").rename(artifacts.reports / "plan")
        artifacts.plan = artifacts.read_plan(folder / "plan" / "plan.json")
        return artifacts

    def fetch_hunt(self, client: Client) -> Hunt | None:
        """Download the result of the nightly hunt, or return None if it cannot be had.

        A hunt blocks nothing, so its loss is not added to `problems`.
        """
        if self.hunt is None:
            return None
        Artifacts(self.folder)._download(client, self.hunt, self.folder / "hunt")
        try:
            return Hunt.read(self.folder / "hunt" / hunts.FILE_NAME)
        except (OSError, UnreadableError):
            return None

    def read_plan(self, path: Path) -> Plan | None:
        """Read the run's plan, or add a problem and return None.

        Without a plan, nobody knows which reports are missing.
        """
        try:
            return Plan.read(path)
        except (OSError, UsageError):
            self.problems.append(Problem(message="the run has no plan that can be read"))
            return None

    @functools.cached_property
    def merged_run(self) -> folding.Run:
        """Return the reports as one run, checked against the plan."""
        run = folding.read_run(self.reports, self.plan)
        if run.absent:  # its message would name a temporary folder
            why = OUTDATED if self.is_outdated else "the run has uploaded no report"
            run.problems = [Problem(message=why)]
        run.problems[:0] = self.problems
        return run

    def _download(self, client: Client, artifact: dict[str, Any], target: Path) -> None:
        """Download an artifact and unpack it into `target`, or add to `problems` why not."""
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
        """Extract an archive's reports and logs. Raise ValueError if it is unsafe or too large."""
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                name = PurePosixPath(member.filename)
                if member.is_dir() or name.suffix not in _WANTED_SUFFIXES:
                    continue
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError("a file in it has a path that leads outside")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it is packed in a way that GitHub does not use")
                # zipfile stops reading at the stated size, so that size can be trusted.
                self._unpacked_bytes += member.file_size
                self._unpacked_files += 1
                too_large = (
                    member.file_size > reading.MAX_BYTES or self._unpacked_bytes > MAX_TOTAL_BYTES
                )
                if too_large or self._unpacked_files > listing.MAX_FILES:
                    raise ValueError("it unpacks to more than the limit")
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                with zipped.open(member) as source, (target / name).open("wb") as file:
                    shutil.copyfileobj(source, file)
