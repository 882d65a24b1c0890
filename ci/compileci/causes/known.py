"""known_failures.yaml: faults that are not this project's, each with its reason."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, Field, model_validator

from compileci.causes.cause import (
    OF_SUBJECTS,
    Cause,
    causes_of,
    compiled_causes_of,
)
from compileci.causes.scrub import scrub
from compileci.common import wildcard
from compileci.common.yamlfile import (
    Document,
    Section,
    VersionRange,
    format_version,
    in_range,
    one_or_many,
)
from compileci.results.header import Policy
from compileci.results.outcomes import Result

FORMAT = 1
FILE_NAME = "known_failures.yaml"


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


def a_reason(text: str) -> str:
    """Refuse one that says nothing."""
    if text.strip(" .\n").upper() in ("", "TODO", "TBD", "FIXME"):
        raise ValueError("say why this failure is not the project's to fix")
    return text.strip()


Texts = Annotated[
    list[Annotated[str, AfterValidator(_filled)]], Field(min_length=1), one_or_many(str)
]


class KnownFailure(Section):
    """Excuses these tests, in these cells, on these versions, for failing with this cause."""

    may_be_empty = ("tests", "exact_tests", "link")

    #: Patterns, and ids in which a `*` stands for itself. An entry needs one of the two.
    tests: Texts = []
    exact_tests: Texts = []
    cells: Texts = ["*"]
    torch: Annotated[VersionRange, AfterValidator(_filled)] = ""
    #: As a report prints it. Several, if releases word one fault differently.
    cause: Texts
    reason: Annotated[str, AfterValidator(a_reason)]
    link: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None

    @model_validator(mode="after")
    def _needs_tests(self) -> KnownFailure:
        if not self.all_tests:
            raise ValueError("'tests' is required")
        return self

    @property
    def all_tests(self) -> list[str]:
        """As they are written."""
        return [*self.tests, *self.exact_tests]

    @property
    def is_about_passing_tests(self) -> bool:
        """An entry for a graph break or a loss of coverage is at work though its tests pass."""
        return any(cause.startswith(OF_SUBJECTS) for cause in self.cause)

    def applies(self, cell: str, torch: str | None) -> bool:
        """Whether it is in force in this cell."""
        versions = not self.torch or (torch is not None and in_range(torch, self.torch))
        return versions and _any_fits(self.cells, cell)

    def names(self, test: str) -> bool:
        """Whether it is about this test."""
        return test in self.exact_tests or _any_fits(self.tests, test)

    def excuses(self, test: str, cause: Cause) -> bool:
        """A generic cause could be any fault, so then the test must be named without a `*`."""
        named = test in self.all_tests if cause.generic else self.names(test)
        return named and any(cause.text in (text, scrub(text)) for text in self.cause)

    def outdated_by(self, test: str, cause: Cause) -> str | None:
        """That of its causes which would excuse this one, but for the name of a helper."""
        return next(filter(cause.was_once, self.cause), None) if self.names(test) else None

    def covers(self, other: KnownFailure) -> bool:
        """Whether the other entry certainly excuses nothing more than this one."""
        return (
            set(other.cause) <= set(self.cause)
            and all(
                self.names(t) if "*" not in t else _any_fits(self.tests, t) for t in other.tests
            )
            and all(map(self.names, other.exact_tests))
            and all(_any_fits(self.cells, pattern) for pattern in other.cells)
            and set(SpecifierSet(self.torch)) <= set(SpecifierSet(other.torch))
        )


class KnownFailures(Section):
    """The whole file."""

    may_be_empty = ("version", "failures")

    version: Annotated[int, format_version(FORMAT)] = FORMAT
    failures: list[KnownFailure] = []

    @model_validator(mode="before")
    @classmethod
    def _needs_a_heading(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError("put the list under a `failures:` key")
        return given


def parse(name: str, content: bytes) -> list[KnownFailure]:
    """The entries of the file called `name`."""
    return Document.parse(name, content).validate(KnownFailures).failures


def unexcused(entries: Iterable[KnownFailure], test: str, causes: Iterable[Cause]) -> list[Cause]:
    """The causes that no entry covers."""
    return [c for c in causes if not any(entry.excuses(test, c) for entry in entries)]


def unexpected(
    entries: list[KnownFailure], policy: Policy, test: str, result: Result
) -> list[Cause]:
    """The causes of a test that neither an entry nor the suite's `eager_failures` covers."""
    is_lenient = result.failures and policy.excuses_eager_failures(test)
    return unexcused(entries, test, (compiled_causes_of if is_lenient else causes_of)(result))


def _any_fits(patterns: list[str], text: str) -> bool:
    return any(wildcard.matches(pattern, text) for pattern in patterns)
