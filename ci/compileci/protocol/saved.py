"""Saved calls on disk, and what the controller asks of a process that works on them."""

from __future__ import annotations

from dataclasses import dataclass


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
