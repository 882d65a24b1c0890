"""The records of saved calls on disk, and of the services that time and vary them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class CallOnDisk:
    """A saved call, as a line of a `.calls` file describes it."""

    subject: str
    test: str
    #: A digest of the call's kind and modes.
    kind: str = ""
    arguments: tuple[str, ...] = ()
    #: The number of elements in all the call's tensors, weights too.
    size: int = 0
    #: The path of the module that holds the call. Without one, `refused` says why.
    file: str = ""
    refused: str = ""
    #: A digest of the project's code that the call runs, and the `file:line` of its function.
    code: str = ""
    place: str = ""
    #: The fields below are for `compileci diff`. This is the call's place among those of its
    #: subject in its test, after the name of any fixture.
    number: str = ""
    #: The `file:line` of the changed files' lines that it has run in its test, and of those files'
    #: functions that the test's constructors have run before it.
    lines: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    #: A digest of the states of the random generators, as the call began.
    generators: str = ""
    #: Whether another subject has made it.
    is_inner: bool = False

    @property
    def key(self) -> str:
        """Return what the call has in common with the same test's call in another tree."""
        return f"{self.subject} {self.number} {self.test}"


@dataclass(frozen=True, kw_only=True)
class PreparedCall:
    """A call that is ready to be timed, unless it has a `problem`."""

    problem: str = ""
    compile_seconds: float = 0.0
    #: The number of elements in the call's largest tensor, given or returned.
    largest: int = 0
    threads: int = 0


@dataclass(frozen=True)
class Lap:
    """The median seconds of a few calls, eagerly and compiled."""

    eager: float
    compiled: float


#: A place in a round: the number of a form, and that of its values.
Step = tuple[int, int]


@dataclass(frozen=True)
class Round:
    """The variations of a hunt that go through one compiled function. The fields determine them."""

    subject: str
    #: The files of saved calls. The first is the one to vary.
    files: list[str]
    seed: int
    number: int


@dataclass(frozen=True)
class RoundFailure:
    """A failure in a round, which is not confirmed yet."""

    #: The earlier steps that have needed a new graph, and last the step that has failed.
    steps: list[Step]
    #: The error, in the form of an entry's `crash`, with its `circumstance`.
    crash: dict[str, Any]


@dataclass
class RoundResult:
    """A round's failures, and its numbers of variations as `SubjectEffort` counts them."""

    compared: int = 0
    refused: int = 0
    dropped: int = 0
    errors: int = 0
    #: The last variation on which the hunter itself has failed, with its error.
    unjudged: str = ""
    candidates: list[RoundFailure] = field(default_factory=list)


@dataclass(frozen=True)
class ReducedGraph:
    """What has come of reducing a script to torch alone."""

    #: The operators that are left. Empty if no graph shows the fault by itself.
    operators: list[str]
    #: The `file:line` of each operation in the script's graphs.
    lines: list[str]


@dataclass(frozen=True, kw_only=True)
class ReducedFailure:
    """A candidate whose script has been written, unless `refused` says why not."""

    refused: str = ""
    variation: str = ""
    crash: dict[str, Any] = field(default_factory=dict)
