"""The events that pytest's processes append to the journal, and the records inside them."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any, ClassVar

from compileci.protocol import masking
from compileci.protocol.encoding import to_json

#: A test, or a collector, in the form that pytest-json-report gives it.
Entry = dict[str, Any]
#: The variables with which torch runs everything eagerly.
TURNING_OFF = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE", "PYTORCH_JIT")
#: The keys of events that must arrive unchanged. Test ids are masked as they are collected.
_IDENTIFIERS = frozenset(
    {
        "nodeid",
        "test",
        "tests",
        "deselected",
        "groups",
        "counts",
        "results",
        "compileci_after",
        "origins",
        "compileci_key",
    }
)


@dataclass(frozen=True, kw_only=True)
class ToleranceSetting:
    """A tolerance of matrix.yaml, as the value of `--compileci-tolerance`."""

    pattern: str
    reason: str
    atol: float = 0.0
    rtol: float = 0.0
    dtypes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class InstalledFacts:
    """What an environment holds, by its metadata."""

    python: str
    packages: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class BuildFacts:
    """The build and the machine, as a worker has loaded them."""

    packages: dict[str, str]
    torch_commit: str | None
    cpu_capability: str
    device_present: bool
    gpu: str | None
    tf32: str | None = None
    #: The versions of the packages that the config's kind needs, in words.
    runtime: str = ""


@dataclass(frozen=True)
class SelfTestFailure:
    """Why the checks cannot be trusted on this build."""

    reason: str
    log: str


@dataclass(frozen=True, kw_only=True)
class Event:
    """A line of the journal. A killed run leaves its journal behind, so keys are only added."""

    name: ClassVar[str]
    #: The process that has written the event.
    pid: int = field(default_factory=os.getpid)

    def to_line(self) -> bytes:
        """Encode the event for the journal, without secrets. All of a report comes this way."""
        text = masking.mask_json(to_json({"event": self.name, **vars(self)}), _IDENTIFIERS)
        return f"\n{text}\n".encode()  # the first newline ends whatever a killed writer has left


@dataclass(frozen=True, kw_only=True)
class WorkerStarted(Event):
    """A process that will run tests has begun to collect them."""

    name = "worker"


@dataclass(frozen=True, kw_only=True)
class NeedsItsOwnImport(Event):
    """A forked process has ended, as the project sets a variable that torch has already read."""

    name = "own import"
    variable: str


@dataclass(frozen=True, kw_only=True)
class Collected(Event):
    """A worker has its tests, and waits for their order."""

    name = "collected"
    tests: list[str]
    #: The words that pytest took for paths or ids. Only pytest knows the project's own options.
    positional: list[str] = field(default_factory=list)
    #: The tests that were collected and then left out, unless the cell cannot run them anyway.
    deselected: list[str] = field(default_factory=list)
    #: The files in which a test has a marker that makes it rest on others.
    whole_files: list[str] = field(default_factory=list)
    #: By test, its `xdist_group`. Such tests run one at a time, but may be in different shards.
    ties: dict[str, str] = field(default_factory=dict)
    #: By test, its group, if its id does not give that.
    groups: dict[str, str] = field(default_factory=dict)
    #: The build as it was loaded. Only one worker gives it, and only if the settings ask for it.
    facts: BuildFacts | None = None
    self_test: SelfTestFailure | None = None


@dataclass(frozen=True, kw_only=True)
class SubjectsFound(Event):
    """A process has searched the modules that it has imported, at first or during a test."""

    name = "subjects"
    #: The new subjects that the suite's `compile` patterns match, and the `file:line` of each.
    places: dict[str, str]
    #: Whether each module that the patterns cover is imported by now.
    modules: dict[str, bool]


@dataclass(frozen=True, kw_only=True)
class CollectionRefused(Event):
    """The collection could not be finished."""

    name = "refused"
    message: str
    log: str
    #: Whether the cause is in the user's arguments or matrix.
    mistake: bool


@dataclass(frozen=True, kw_only=True)
class CollectorEnded(Event):
    """A file or folder could not be collected, or was skipped as a whole."""

    name = "collector"
    collector: Entry


@dataclass(frozen=True, kw_only=True)
class Imported(Event):
    """A worker has imported packages. A run on the base proves by their files whose code ran."""

    name = "imports"
    #: By package, the real path of its file.
    origins: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Opened(Event):
    """A run on the base has opened a file in the change's tree."""

    name = "opened"
    path: str


@dataclass(frozen=True, kw_only=True)
class EagerProgress(Event):
    """A worker's eager pass has got further, or is still at work."""

    name = "eager"
    #: The number of tests that the eager pass has run so far.
    done: int


@dataclass(frozen=True, kw_only=True)
class GroupNoted(Event):
    """Under a time limit, an eager pass has seen a whole test group, and has chosen its calls."""

    name = "group"
    #: By test and subject, the fields of `SubjectCounts` if the group is left out.
    counts: dict[str, dict[str, dict[str, int]]]
    #: Hashes of each subject with each line and kind of tensor that its chosen calls have.
    features: list[int]
    #: By each test that has something to compile, hashes of which call has returned which tensors.
    results: dict[str, dict[str, int]]
    #: By `file:line` of a changed function, hashes of each subject with each line that it has run
    #: there. `nearby` has the same for the rest of the function's class or file.
    changed: dict[str, list[int]]
    nearby: dict[str, list[int]]
    #: The same for the functions that name a changed function, constant or import. Only a survey
    #: knows these.
    naming: dict[str, list[int]]
    #: Whether no limit may leave it out: its test is edited, or has checks of its own.
    is_required: bool


@dataclass(frozen=True, kw_only=True)
class TestStarted(Event):
    """A worker has begun a test, which the controller times from now on."""

    name = "start"
    test: str


@dataclass(frozen=True, kw_only=True)
class TestRerun(Event):
    """An attempt has failed, and the project's own pytest-rerunfailures tries again."""

    name = "rerun"
    entry: Entry


@dataclass(frozen=True, kw_only=True)
class TestEnded(Event):
    """A test has its result. If its process has died, the controller writes this event."""

    name = "result"
    entry: Entry


@dataclass(frozen=True, kw_only=True)
class WorkerDied(Event):
    """pytest's first process has lost a worker."""

    name = "died"
    #: The worker's process id, and its exit status if that is known.
    worker: int
    status: int | None


EVENTS: dict[str, type[Event]] = {kind.name: kind for kind in Event.__subclasses__()}
