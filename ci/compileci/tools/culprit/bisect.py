"""Finds the build of torch that broke a test, or the one that fixed it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from packaging.version import Version

from compileci.builds import environments
from compileci.causes import identity
from compileci.causes.cause import cause_of_error
from compileci.common import cache, console, files
from compileci.common.errors import IndexUnreachableError, SetupError, UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.single_test import Attempt, run_single_test
from compileci.protocol.requests import Question
from compileci.results.header import Problem
from compileci.results.outcomes import error_of
from compileci.results.plan import Build
from compileci.running.stop import Stop
from compileci.tools.culprit import commits, search
from compileci.tools.culprit.saved_results import SavedResult, SavedResults
from compileci.tools.culprit.search import BuildTally

#: The fewest runs on the bad end, to see whether the test is flaky, and the most, to see it fail.
_BAD_END_RUNS = (3, 8)


class Bisection(SavedResult):
    """The result of a search: the two neighbouring builds between which the test changed.

    For a fix, `last_good` is the newer of the two, as it is the good one.
    """

    cause: str
    last_good: str
    first_bad: str
    #: Either "break" or "fix".
    looked_for: str
    good_build: dict[str, str]
    bad_build: dict[str, str]
    #: The companion packages whose versions differ between the two.
    also_changed: list[str]
    #: Builds between the two that could not be judged, with the reason.
    skipped: dict[str, str]
    flaky: bool
    builds_tried: int
    #: A link to PyTorch's commits between the two.
    commits: str | None
    #: Why that link is missing or may be imprecise.
    remark: str


class _SearchState(SavedResult):
    """The state of an unfinished search, which is saved after each run of the test."""

    #: The cause that the search follows: the first that the test failed with.
    cause: str | None = None
    tried: dict[str, BuildTally] = {}
    #: The cache entries that this search has installed, and so may remove, by version.
    installed: dict[str, str] = {}


def _discount_if_nothing_compiles(outcome: Attempt, version: str) -> Attempt:
    """Turn a failure into a problem if compiling `x + x` fails in the same way.

    Such a build says nothing about the test's own fault.
    """
    crashes = (answer.canary for answer in outcome.answers.values() if answer.canary)
    for cause in (cause_of_error(error_of(crash)) for crash in crashes):
        if any(identity.is_same_error(cause, own) for own in outcome.causes):
            message = f"torch {version} cannot compile at all here: {cause.text}"
            return dataclasses.replace(outcome, causes=(), problem=Problem(message=message))
    return outcome


@dataclass
class Bisector:
    """Runs one search. Each answer is saved, so the same command goes on where it stopped."""

    request: Request
    cell: Cell
    #: The versions of torch to search, from the good end to the bad one.
    versions: list[str]
    stop: Stop
    #: The fewest passes that make a build good.
    repeat: int = 1

    def __post_init__(self) -> None:
        self._saved = SavedResults(self.request, self.cell)
        self._file_name = (
            f"search-{files.digest(self.versions[0], self.versions[-1], self.request.pins)}"
        )
        self._state = _SearchState()

    def run(self, *, resume: bool = True) -> Bisection:
        """Check both ends, then halve the range until the change is found."""
        if resume and (earlier := self._saved.read(self._file_name, _SearchState)):
            self._state = earlier
            console.say(f"resuming, with {console.count(len(earlier.tried), 'build')} tried")
        for version in self.versions:
            self._state.tried.setdefault(version, BuildTally())
        try:
            self._check_ends()
            while (index := search.next_to_try(self._builds, self.repeat)) is not None:
                self._try_build(self.versions[index])
                self._free_all_but(*search.find_bounds(self._builds))
            self._check_good_end()
        except UsageError:
            self._saved.delete(self._file_name)
            raise
        result = self._make_result()
        self._saved.delete(self._file_name)
        self._saved.write(result.looked_for, result)
        return result

    @property
    def _builds(self) -> list[BuildTally]:
        """Return what each build has done so far, from the good end to the bad one."""
        return [self._state.tried[version] for version in self.versions]

    def _check_ends(self) -> None:
        """Raise UsageError unless the test fails on the bad end and passes on the good one."""
        good, bad = self._builds[0], self._builds[-1]
        fewest, most = _BAD_END_RUNS
        runs = bad.passes + bad.failures
        while runs < (fewest if bad.failures else max(most, self.repeat)):
            self._try_build(self.versions[-1], is_end=True)
            runs += 1
        if not bad.failures:
            raise UsageError(f"--bad: the test passed {bad.passes} times on {self.versions[-1]}")
        if good.state == "untried":
            self._try_build(self.versions[0], is_end=True)
        self._check_good_end()

    def _check_good_end(self) -> None:
        good, version = self._builds[0], self.versions[0]
        if good.state != "good":
            why = "fails in the same way" if good.failures else f"cannot be judged ({good.skipped})"
            raise UsageError(f"--good: on {version} the test {why}; choose another build")

    def _try_build(self, version: str, *, is_end: bool = False) -> None:
        """Run the test once on a build, and note and save the outcome.

        A build that cannot run the test is skipped, unless it is an end of the range: then this
        raises.
        """
        tried, state = self._state.tried[version], self._state
        try:
            outcome = self._run_test(version)
        except UsageError as error:  # as for an option of the config that this build lacks
            if is_end:
                raise
            outcome = Attempt(problem=Problem(message=str(error)))
        if is_end:
            outcome.raise_for_problem()
        if state.cause is None and outcome.causes:
            state.cause = outcome.causes[0].text
        if outcome.build:
            tried.packages, tried.torch_commit = outcome.build.packages, outcome.build.torch_commit
        if outcome.has_cause(state.cause):
            tried.failures += 1
            verdict = f"bad: {state.cause}"
        elif outcome.passed:
            tried.passes += 1
            verdict = "passes"
        elif tried.failures:  # it stays bad, and this run says nothing about flakiness
            verdict = f"fails otherwise: {outcome}"
        else:
            tried.skipped = str(outcome) if outcome.problem else f"another failure: {outcome}"
            verdict = f"skipped: {tried.skipped}"
        console.say(f"torch {version}: {verdict}")
        self._save()

    def _save(self) -> None:
        # An install may have failed for want of a network, so that is tried again on resuming.
        judged = {version: t for version, t in self._state.tried.items() if t.packages}
        self._saved.write(self._file_name, self._state.model_copy(update={"tried": judged}))

    def _run_test(self, version: str) -> Attempt:
        """Install a build if need be, and run the test on it once."""
        request = dataclasses.replace(self.request, torch=version, fallback=False, transient=True)
        spec: ShardSpec = planning.make_shard_specs(request, [self.cell])[0]
        if isinstance(spec.build, IndexUnreachableError):
            raise SetupError(f"{spec.build}; run the same command again to go on", spec.build.log)
        if isinstance(spec.build, Build):
            entry = environments.cache_entry_for(spec.build)
            if not entry.ready_file.exists():
                self._state.installed[version] = entry.name
                self._save()
        asking = dataclasses.replace(request, question=Question(canary=True))
        return _discount_if_nothing_compiles(run_single_test(asking, spec, self.stop), version)

    def _free_all_but(self, *indexes: int) -> None:
        """Remove the environments that this search has installed, except those at these indexes.

        So at most three builds are on disk: the two bounds, and the one being tried.
        """
        installed = self._state.installed
        for version in installed.keys() - {self.versions[index] for index in indexes}:
            cache.CacheEntry("environments", installed.pop(version)).remove()

    def _make_result(self) -> Bisection:
        builds, versions = self._builds, self.versions
        good, bad = search.find_bounds(builds)
        before, after = builds[good].packages, builds[bad].packages
        link, remark = commits.link_commit_range(
            {versions[i]: builds[i].torch_commit for i in (good, bad)}
        )
        return Bisection(
            cause=self._state.cause or "",
            last_good=versions[good],
            first_bad=versions[bad],
            looked_for="fix" if Version(versions[good]) > Version(versions[bad]) else "break",
            good_build=before,
            bad_build=after,
            also_changed=[
                name for name in after if name != "torch" and after[name] != before.get(name)
            ],
            skipped={versions[i]: builds[i].skipped or "" for i in range(good + 1, bad)},
            flaky=search.count_passes_needed(builds) > 1,
            builds_tried=sum(build.state != "untried" for build in builds),
            commits=link,
            remark=remark,
        )
