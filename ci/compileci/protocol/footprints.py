"""What a test has used of the checkout. A change that touches none of it cannot affect the test."""

from __future__ import annotations

from dataclasses import dataclass, field

#: The owner of all that happens outside tests and fixtures, above all importing and collecting.
COLLECTING = ""
#: That of what runs inside `choosing_tests`. No test rests on it, unless it has stored something.
CHOOSING = "choosing tests"
#: In place of a function's first line: the file has been imported.
IMPORTED = 0


def file_of(key: str) -> str:
    """That of a function in a footprint."""
    return key.rpartition(":")[0]


def fixture(name: str) -> str:
    """The owner of what a fixture does whose scope is wider than a function."""
    return f"fixture {name}"


def late_import(file: str) -> str:
    """The owner of what a module does if a test or a fixture is the first to import it."""
    return f"import {file}"


@dataclass(kw_only=True)
class Footprint:
    """Paths are from the top of the checkout, or absolute if they lie outside it."""

    #: `file:line` of each outermost function that has run, or that dynamo has traced.
    code: set[str] = field(default_factory=set)
    #: The files that were opened for reading, and the folders that were listed.
    read: set[str] = field(default_factory=set)
    #: The owners that have worked for it: its wider fixtures, and the modules that it imported.
    fixtures: set[str] = field(default_factory=set)
    #: For a fixture: whether it gives its tests an object, in which one may leave work for another.
    is_shared: bool = False
    #: What it has done that cannot be followed, such as starting a process.
    doubt: str = ""

    def add(self, other: Footprint) -> None:
        """Another pass, process or attempt."""
        self.code |= other.code
        self.read |= other.read
        self.fixtures |= other.fixtures
        self.is_shared |= other.is_shared
        self.doubt = self.doubt or other.doubt


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the workers are to watch."""

    checkout: str
    #: Folders of compileci's own, whose files say nothing about the project.
    ignored: list[str]
