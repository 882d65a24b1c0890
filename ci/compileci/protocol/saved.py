"""Saved calls on disk, and what the controller asks of a process that works on them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class CallOnDisk:
    """A line of a `.calls` file."""

    subject: str
    test: str
    #: A digest of its kind and its modes.
    kind: str = ""
    arguments: tuple[str, ...] = ()
    #: The elements of all its tensors, weights too.
    size: int = 0
    #: The module that has it. Without one, `refused` says why.
    file: str = ""
    refused: str = ""
    #: A digest of the project's code that it runs, and the `file:line` of its function.
    code: str = ""
    place: str = ""


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A call that is ready to be timed, unless it has a `problem`."""

    problem: str = ""
    compile_seconds: float = 0.0
    #: The elements of its largest tensor, given or returned.
    largest: int = 0
    threads: int = 0


@dataclass(frozen=True)
class Lap:
    """The median seconds of a few calls each way."""

    eager: float
    compiled: float


#: A place in a round: the number of a form, and that of its values.
Step = tuple[int, int]


@dataclass(frozen=True)
class Round:
    """The variations of a hunt that go through one compiled function. These fields fix them."""

    subject: str
    #: Of saved calls. The first is the one to vary.
    files: list[str]
    seed: int
    number: int


@dataclass(frozen=True)
class Candidate:
    """A failure in a round."""

    #: Those that have needed a new graph before it, and last its own.
    steps: list[Step]
    #: The error, in the form of an entry's `crash`, with its `circumstance`.
    crash: dict[str, Any]


@dataclass
class RoundResult:
    """The counts are of variations. See `results.hunts.Hunted`."""

    compared: int = 0
    refused: int = 0
    dropped: int = 0
    errors: int = 0
    #: The last variation on which the hunter itself has failed, with its error.
    unjudged: str = ""
    candidates: list[Candidate] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Reduced:
    """A candidate whose script has been written, unless `refused` says why not."""

    refused: str = ""
    variation: str = ""
    crash: dict[str, Any] = field(default_factory=dict)
