"""Define the `compileci` key of a report, which holds everything but the results."""

from __future__ import annotations

import json
from enum import Enum
from pathlib import PurePosixPath
from typing import Any, Literal

from packaging.version import Version
from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
)

from compileci.common import pytest_args
from compileci.protocol import masking
from compileci.results.compile_counts import Break, CallInTest, Repeats
from compileci.results.diffs import Rewrite

FORMAT = 1
#: What a reader may count on within the format. Only `migrations` looks at a report's revision.
REVISION = 6
#: The keys of a header's `machine` that decide which code torch runs.
_PROCESSOR = ("cpu_capability", "cpu_features", "gpu", "tf32", "runtime")


class Measurement(Enum):
    """Data that a report may lack because the release that wrote it did not collect it."""

    #: The call that each difference or error belongs to.
    CALLS = "calls"
    #: Graph breaks, coverage, recompiles and the work of compiling, for each subject.
    SUBJECTS = "subjects"
    #: A reason for every call that was not compared, so that the counts add up.
    LEDGER = "ledger"


def build_text(packages: dict[str, str]) -> str:
    """Return a build's packages as text, such as `torch 2.16.0, torchvision 0.29.2`."""
    return ", ".join(f"{name} {version}" for name, version in packages.items())


def public_versions(packages: dict[str, str]) -> dict[str, str]:
    """Return the versions without their variants, such as `+cpu`."""
    return {name: Version(version).public for name, version in packages.items()}


class InstalledBuild(BaseModel, frozen=True):
    """A build as the tests saw it. Evidence counts only between equal `key`s."""

    packages: dict[str, str]
    python: str
    torch_commit: str | None = None
    #: nightly, test or release (PyTorch's indexes), default, wheel or existing.
    source: str = "existing"

    @field_validator("packages")
    @classmethod
    def _has_torch(cls, packages: dict[str, str]) -> dict[str, str]:
        for version in [packages.get("torch", ""), *packages.values()]:
            Version(version)
        return packages

    @property
    def key(self) -> tuple[object, ...]:
        """Return what makes two builds the same."""
        return sorted(self.packages.items()), self.python.split(".")[:2], self.torch_commit

    @property
    def torch(self) -> str:
        """Return torch's version, with its variant."""
        return self.packages["torch"]

    def __str__(self) -> str:
        return build_text(self.packages)


class Problem(BaseModel, frozen=True):
    """Something outside the tests that makes a result incomplete."""

    message: str
    log: str = ""
    #: Cancelled means that someone stopped the run on purpose.
    kind: Literal["error", "cancelled"] = "error"


class Fallback(BaseModel, frozen=True):
    """The cell that another ran in place of, because its build could not be had."""

    cell: str
    reason: str


class Policy(BaseModel, frozen=True):
    """The rules for judging a cell, from a commit's matrix and known failures."""

    blocking: bool = True
    graph_breaks: str = "block"
    recompiles: str = "block"
    compile_work: str = "report"
    known_failures: list[dict[str, Any]] = []
    log_rules: list[dict[str, Any]] = []
    #: Every cell of the matrix.
    cells: list[str] = []
    #: By a suite's path from the project's root, what it says of tests that fail without compiling.
    eager_failures: dict[str, str] = {}
    #: All of the matrix that can bear on a verdict, by dotted key. See `matrix/settings.py`.
    settings: dict[str, Any] = {}

    def excuses_eager_failures(self, test: str) -> bool:
        """Return whether the innermost suite of a test or folder only reports eager failures."""
        path = PurePosixPath(test.partition("::")[0])
        settings = (self.eager_failures.get(str(each)) for each in (path, *path.parents))
        return next(filter(None, settings), None) == "report"


class CompiledSubject(BaseModel, frozen=True):
    """The graph breaks and recompiles of one subject, in all tests together."""

    #: Whether a `compile` pattern matches the subject, and a call was compared.
    compared: bool = False
    breaks: list[Break] = []
    #: By a digest of a call's arguments, whether it has compiled without a break in every test.
    signatures: dict[str, bool] = {}
    #: The repeated calls. If there are none, recompiles were not measured.
    repeated: list[Repeats] = []
    #: The `Graphs.code` that was compiled with it, as a digest of a name and one of bytecode.
    code: list[tuple[str, str]] = []
    #: The version of torch that compiled it, unless that is the build of the run at hand.
    torch: str = ""


class Standing(BaseModel, frozen=True):
    """The state of trunk before the losses that its recorded run still shows.

    The next run is held to this state, so that a loss stays red until it is mended or accepted.
    """

    subjects: dict[str, CompiledSubject] = {}
    #: By test and subject, the fields of `SubjectCounts`.
    ledgers: dict[str, dict[str, dict[str, int]]] = {}
    #: By test, the calls whose graphs the next run's are held against.
    compiled_calls: dict[str, list[CallInTest]] = {}
    #: The known failures of that time. None if nothing is held.
    known_failures: list[dict[str, Any]] | None = None
    #: The present name of each subject that has been renamed, for the entries that have the old.
    renames: dict[str, str] = {}


class BaseAnswers(BaseModel, frozen=True):
    """The results of the base commit on the same build."""

    commit: str
    policy: Policy | None = None
    #: Every test that the base has. None if it was not asked, or could not run.
    collected: list[str] | None = None
    #: The base's `Header.watched` and `Header.test_files`, if its tests were collected.
    watched: list[str] = []
    test_files: dict[str, str] = {}
    #: pytest-json-report entries.
    tests: list[dict[str, Any]] = []
    error: Problem | None = None
    #: The subjects in this shard's share of the base's tests. None if it has given no answer.
    subjects: dict[str, CompiledSubject] | None = None
    #: Whether `subjects` covers all the base's tests, from trunk's record of that commit.
    is_recorded: bool = False
    #: Whether the base has the very files of the change, so that it is no evidence.
    is_the_change: bool = False


class Carrying(BaseModel, frozen=True):
    """The fate of the test groups that have graphs, in a run with `--affected`."""

    #: The number of groups that were carried over.
    groups: int = 0
    #: The groups for which the backend has run, by the reason.
    not_carried: dict[str, list[str]] = {}


class TimeLimit(BaseModel, frozen=True):
    """The time that a shard had for compiling."""

    minutes: float
    #: Each changed function (`file:line`) or file that none of the shard's chosen calls has run.
    not_reached: list[str] = []


class Rerun(BaseModel, frozen=True):
    """The parts of a command that runs one test again, on any machine."""

    #: Options of compileci: for the build, and for the matrix and the suite.
    build: list[str] = []
    places: list[str] = []
    #: pytest's arguments, without those that select tests.
    pytest_args: list[str] = []


class Header(BaseModel, frozen=True):
    """The description of one attempt at one shard."""

    format: int = FORMAT
    revision: int = REVISION
    #: The version of compileci that wrote it. 0.1.0 did not say.
    version: str | None = None
    #: What the report lacks. This is not stored: `migrations` works it out on reading.
    unmeasured: frozenset[Measurement] = Field(default=frozenset(), exclude=True)
    cell: str
    #: The cell's torch label and device, and the axes of its config.
    axes: dict[str, str | bool] = {}
    shard: int = Field(default=1, ge=1)
    shards: int = Field(default=1, ge=1, le=256)
    #: The start time, and the attempt of the CI run. Together they say which attempt is newest.
    started: float = Field(ge=0, lt=1e11)
    run_attempt: int = 1
    #: running, finished or cancelled. A report that says running has a journal beside it.
    state: str = "running"

    commit: str | None = None
    #: Sorts commits, the older first: a time that no ancestor's exceeds, and a count of ancestors.
    commit_order: tuple[NonNegativeInt, NonNegativeInt] | None = None
    #: A hash of uncommitted changes to the code, if there are any.
    changes: str | None = None
    #: A hash of the packages that the tests import from outside the build, for `--resume`.
    imported: str | None = None
    #: pull_request, push, schedule or another event of the CI.
    event: str | None = None
    run_url: str | None = None
    #: The name of the CI job, for a link to its log.
    job: str | None = None
    build: InstalledBuild | None = None
    fallback: Fallback | None = None
    #: cpu_capability, cpu_features, compiler, gpu, tf32, workers.
    machine: dict[str, str | int | None] = {}
    #: The options of `compileci run` and the arguments of pytest, as they were given.
    options: list[str] = []
    pytest_args: list[str] = []
    rerun: Rerun | None = None
    #: What `--torch` said, if it was given.
    chosen_torch: str | None = None

    #: The id of the plan file, if there was one.
    run_plan: str | None = None
    #: A hash of all that the shards of a cell must agree on. None until tests are collected.
    plan: str | None = None
    #: The test ids of every shard.
    planned: list[list[str]] = []
    #: In the first shard of a run without `pytest_args`: tests that the suite itself leaves out.
    deselected: list[str] = []
    predicted_seconds: float | None = Field(default=None, ge=0, lt=1e11)
    #: Tests whose binaries were probably cached already.
    warm: list[str] = []
    #: The subjects that `compile` matched, and the `file:line` of each.
    watched: list[str] = []
    places: dict[str, str] = {}
    #: Whether the tests have imported each module that `compile` covers. Only those are searched.
    modules: dict[str, bool] = {}
    #: In reports of earlier releases, which imported every module: the errors of that.
    unimportable: dict[str, str] = {}
    #: The top of the checkout, and the folder of each of its packages from pytest's root.
    checkout: str | None = None
    own_packages: dict[str, str] = {}
    #: By test file, a digest of it, of its suite's helpers and of the suite's settings.
    test_files: dict[str, str] = {}
    #: The test groups and files that run as a whole.
    families: list[str] = []
    #: By each of the shard's tests, its group, if that is not its id without the parameters.
    groups: dict[str, str] = {}

    #: Why no result could be carried over, in a run with `--affected`.
    why_none_carried: str | None = None
    carrying: Carrying | None = None
    time_limit: TimeLimit | None = None

    not_run: list[str] = []
    #: Every attempt, as pytest-json-report entries, of the tests that had more than one.
    attempts: dict[str, list[dict[str, Any]]] = {}
    problems: list[Problem] = []
    #: The packages that kept tests from being collected, and the lines that add them.
    missing: list[str] = []
    policy: Policy = Policy()
    base: BaseAnswers | None = None
    #: The subjects that compile better than on the base, with how they compare in eager.
    rewrites: list[Rewrite] = []
    #: By `file:line` from the checkout's top, the text of each line that a finding points to.
    source: dict[str, str] = {}
    #: By test and subject, the `file:line` of each changed line that a finding's calls have run.
    changed_lines: dict[str, dict[str, list[str]]] = {}
    #: The subjects that are changed, or whose findings have run a changed line. None if
    #: there is no base.
    touched: list[str] | None = None
    #: Trunk's earlier state. Only a record in history has one.
    standing: Standing = Standing()

    @field_serializer("options", "pytest_args", "rerun", "chosen_torch", "problems", mode="wrap")
    def _masked(self, value: Any, serialize: SerializerFunctionWrapHandler) -> Any:
        """Mask what the user has typed, which has not come through the journal."""
        return json.loads(masking.mask_json(json.dumps(serialize(value))))

    @property
    def other_suite(self) -> str | None:
        """Return the path that `--suite` gave, if any."""
        after = self.options.index("--suite") + 1 if "--suite" in self.options else None
        return self.options[after] if after else None

    @property
    def selection(self) -> list[str]:
        """Return the arguments that chose the tests. Whole suites have no such arguments."""
        arguments = pytest_args.parse(self.pytest_args)
        words = pytest_args.to_words(each for each in arguments if each.selects)
        return ["--suite", self.other_suite, *words] if self.other_suite else words

    @property
    def is_narrowed(self) -> bool:
        """Return whether tests may be left out. A scheduled run selects more than the others."""
        return bool(self.selection) and self.event != "schedule"

    def has_same_config(self, other: Header) -> bool:
        """Return whether the axes agree. A cell with its own name keeps it if they change."""
        known = self.axes.keys() & other.axes.keys() - {"torch", "device"}
        return all(self.axes[key] == other.axes[key] for key in known)

    def has_same_processor(self, other: Header) -> bool:
        """Return whether the processors agree, as far as both headers record them."""
        known = self.machine.keys() & other.machine.keys() & set(_PROCESSOR)
        return all(self.machine[key] == other.machine[key] for key in known)

    @property
    def own_tests(self) -> list[str]:
        """Return the tests that this shard has to run."""
        return self.planned[self.shard - 1] if self.planned else []


def list_unimported(headers: list[Header]) -> list[str]:
    """Return the modules that `compile` covers, and that none of these shards has imported."""
    modules = [item for header in headers for item in header.modules.items()]
    return sorted({name for name, _ in modules} - {name for name, is_in in modules if is_in})
