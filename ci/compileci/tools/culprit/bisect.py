"""Find the build of torch that broke a test, or the one that fixed it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from packaging.version import Version

from compileci.builds import environments
from compileci.causes.cause import of_error
from compileci.common import cache, console, files
from compileci.common.errors import IndexUnreachableError, SetupError, UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.single_test import Attempt, attempt
from compileci.protocol.requests import Question
from compileci.results.header import Problem
from compileci.results.outcomes import error_of
from compileci.results.plan import Build
from compileci.running.stop import Stop
from compileci.tools.culprit import commits, search
from compileci.tools.culprit.saved_results import SavedResult, SavedResults
from compileci.tools.culprit.search import Tried

#: Runs on the bad end: at least, to see whether the test is flaky, and at most, to see it fail.
_BAD_END_RUNS = (3, 8)


class Bisection(SavedResult):
    """The answer. For a fix, `last_good` is the newer of the two builds, as it is the good one."""

    cause: str
    last_good: str
    first_bad: str
    #: break or fix.
    looked_for: str
    good_build: dict[str, str]
    bad_build: dict[str, str]
    #: The companion packages whose versions differ between the two.
    also_changed: list[str]
    #: Builds between the two that could not be judged, with the reason.
    skipped: dict[str, str]
    flaky: bool
    builds_tried: int
    commits: str | None
    remark: str


class _Progress(SavedResult):
    cause: str | None = None
    tried: dict[str, Tried] = {}
    #: By version, the environments that this search has installed, and so may remove.
    installed: dict[str, str] = {}


def _unless_nothing_compiles(found: Attempt, version: str) -> Attempt:
    """If `x + x` fails as the test does, the build says nothing about the test's own fault."""
    crashes = (answer.canary for answer in found.answers.values() if answer.canary)
    for cause in (of_error(error_of(crash)) for crash in crashes):
        if any(cause.gist == own.gist for own in found.causes):
            message = f"torch {version} cannot compile at all here: {cause.text}"
            return dataclasses.replace(found, causes=(), problem=Problem(message=message))
    return found


@dataclass
class Bisector:
    """One search. It saves each answer, so that the same command goes on where it stopped."""

    request: Request
    cell: Cell
    #: From the good end to the bad one.
    versions: list[str]
    stop: Stop
    #: The fewest passes that make a build good.
    repeat: int = 1

    def __post_init__(self) -> None:
        self._saved = SavedResults(self.request, self.cell)
        self._file_name = (
            f"search-{files.digest(self.versions[0], self.versions[-1], self.request.pins)}"
        )
        self._progress = _Progress()

    def run(self, *, resume: bool = True) -> Bisection:
        """Check both ends, then halve."""
        if resume and (earlier := self._saved.read(self._file_name, _Progress)):
            self._progress = earlier
            console.say(f"resuming, with {console.count(len(earlier.tried), 'build')} tried")
        for version in self.versions:
            self._progress.tried.setdefault(version, Tried())
        try:
            self._check_ends()
            while (index := search.next_to_try(self._row, self.repeat)) is not None:
                self._try(self.versions[index])
                self._free_all_but(*search.bounds(self._row))
            self._check_good_end()
        except UsageError:
            self._saved.forget(self._file_name)
            raise
        result = self._result()
        self._saved.forget(self._file_name)
        self._saved.write(result.looked_for, result)
        return result

    @property
    def _row(self) -> list[Tried]:
        return [self._progress.tried[version] for version in self.versions]

    def _check_ends(self) -> None:
        good, bad = self._row[0], self._row[-1]
        fewest, most = _BAD_END_RUNS
        runs = bad.passes + bad.failures
        while runs < (fewest if bad.failures else max(most, self.repeat)):
            self._try(self.versions[-1], end=True)
            runs += 1
        if not bad.failures:
            raise UsageError(f"--bad: the test passed {bad.passes} times on {self.versions[-1]}")
        if good.state == "untried":
            self._try(self.versions[0], end=True)
        self._check_good_end()

    def _check_good_end(self) -> None:
        good, version = self._row[0], self.versions[0]
        if good.state != "good":
            why = "fails in the same way" if good.failures else f"cannot be judged ({good.skipped})"
            raise UsageError(f"--good: on {version} the test {why}; choose another build")

    def _try(self, version: str, *, end: bool = False) -> None:
        tried, progress = self._progress.tried[version], self._progress
        try:
            found = self._attempt(version)
        except UsageError as error:  # as for an option of the config that this build lacks
            if end:
                raise
            found = Attempt(problem=Problem(message=str(error)))
        if end:
            found.checked()
        if progress.cause is None and found.causes:
            progress.cause = found.causes[0].text
        if found.build:
            tried.packages, tried.torch_commit = found.build.packages, found.build.torch_commit
        if found.shows(progress.cause):
            tried.failures += 1
            word = f"bad: {progress.cause}"
        elif found.passed:
            tried.passes += 1
            word = "passes"
        elif tried.failures:  # it stays bad, and this run says nothing about flakiness
            word = f"fails otherwise: {found}"
        else:
            tried.skipped = str(found) if found.problem else f"another failure: {found}"
            word = f"skipped: {tried.skipped}"
        console.say(f"torch {version}: {word}")
        self._save()

    def _save(self) -> None:
        # An install may have failed for want of a network, so that is tried again on resuming.
        judged = {version: t for version, t in self._progress.tried.items() if t.packages}
        self._saved.write(self._file_name, self._progress.model_copy(update={"tried": judged}))

    def _attempt(self, version: str) -> Attempt:
        request = dataclasses.replace(self.request, torch=version, fallback=False, transient=True)
        spec: ShardSpec = planning.shard_specs(request, [self.cell])[0]
        if isinstance(spec.build, IndexUnreachableError):
            raise SetupError(f"{spec.build}; run the same command again to go on", spec.build.log)
        if isinstance(spec.build, Build):
            entry = environments.cache_entry_for(spec.build)
            if not entry.ready.exists():
                self._progress.installed[version] = entry.name
                self._save()
        asking = dataclasses.replace(request, question=Question(canary=True))
        return _unless_nothing_compiles(attempt(asking, spec, self.stop), version)

    def _free_all_but(self, *indexes: int) -> None:
        """So at most three builds are on disk: the two bounds, and the one being tried."""
        installed = self._progress.installed
        for version in installed.keys() - {self.versions[index] for index in indexes}:
            cache.Entry("environments", installed.pop(version)).remove()

    def _result(self) -> Bisection:
        row, versions = self._row, self.versions
        good, bad = search.bounds(row)
        before, after = row[good].packages, row[bad].packages
        link, remark = commits.commit_range({versions[i]: row[i].torch_commit for i in (good, bad)})
        return Bisection(
            cause=self._progress.cause or "",
            last_good=versions[good],
            first_bad=versions[bad],
            looked_for="fix" if Version(versions[good]) > Version(versions[bad]) else "break",
            good_build=before,
            bad_build=after,
            also_changed=[
                name for name in after if name != "torch" and after[name] != before.get(name)
            ],
            skipped={versions[i]: row[i].skipped or "" for i in range(good + 1, bad)},
            flaky=search.repeats(row) > 1,
            builds_tried=sum(build.state != "untried" for build in row),
            commits=link,
            remark=remark,
        )
