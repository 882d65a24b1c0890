"""Read known_failures.yaml, and decide which failures its entries excuse."""

from __future__ import annotations

import difflib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from compileci.causes import identity
from compileci.causes.accepted import Accepted
from compileci.causes.cause import (
    SUBJECT_PREFIXES,
    Cause,
    compiled_causes_of,
    every_cause_of,
)
from compileci.causes.faults import Fault, faults_in
from compileci.common import console, wildcard
from compileci.common.errors import suggest_spelling
from compileci.common.yamlfile import (
    Document,
    Location,
    Section,
    VersionRange,
    format_version,
    in_range,
    is_within,
    keep_valid,
    one_or_many,
)
from compileci.protocol.config import AXES
from compileci.protocol.kinds import KINDS
from compileci.protocol.names import Rename
from compileci.results import migrations
from compileci.results.header import Policy
from compileci.results.outcomes import Result

FORMAT = 1
FILE_NAME = "known_failures.yaml"
#: Up to this many of an entry's tests are tried in turn.
_FEW = 16


def _require_text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


def checked_reason(text: str) -> str:
    """Return a reason without surrounding space, or raise ValueError if it says nothing."""
    if text.strip(" .\n").upper() in ("", "TODO", "TBD", "FIXME"):
        raise ValueError("say why this failure is not the project's to fix")
    return text.strip()


Texts = Annotated[
    list[Annotated[str, AfterValidator(_require_text)]], Field(min_length=1), one_or_many(str)
]

#: Space before a word that names a file of tests, outside the brackets of a test's parameters.
_BETWEEN_IDS = re.compile(r"\[.{0,500}?\](?=,?\s|$)|(,?\s+)(?=[^\s\[]{1,300}\.py(?:::|\*|,?\s|$))")


def _split_ids(texts: list[str]) -> list[str]:
    """Part the ids that YAML has joined, because they stand on their lines without dashes."""
    found = []
    for text in texts:
        start = 0
        for gap in _BETWEEN_IDS.finditer(text) if text.count(".py") > 1 else ():
            if gap[1] and ".py" in text[start : gap.start()]:
                found.append(text[start : gap.start()])
                start = gap.end()
        found.append(text[start:])
    return found


def _split_names(texts: list[str]) -> list[str]:
    return [name for text in texts for name in re.split(r",?\s+|,", text)]


class KnownFailure(Section):
    """Excuses these tests, in these cells, on these versions, for failing with this cause."""

    may_be_empty = ("tests", "exact_tests", "flaky", "link")

    #: Patterns, and ids in which a `*` stands for itself. An entry needs one of the two.
    tests: Annotated[Texts, AfterValidator(_split_ids)] = []
    exact_tests: Annotated[Texts, AfterValidator(_split_ids)] = []
    cells: Annotated[Texts, AfterValidator(_split_names)] = ["*"]
    torch: Annotated[VersionRange, AfterValidator(_require_text)] = ""
    #: The cause as a report prints it, or several if releases word one fault differently.
    cause: Annotated[Texts, AfterValidator(migrations.migrate_causes)]
    #: By test, how it failed when it was accepted. A test that is not here may fail as any other.
    accepted: Annotated[
        dict[str, Annotated[list[Accepted], Field(min_length=1)]], Field(min_length=1)
    ] = {}
    #: Whether the failure comes and goes, so that a base that does better shows nothing.
    flaky: bool = False
    reason: Annotated[str, AfterValidator(checked_reason)]
    link: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None

    @model_validator(mode="after")
    def _needs_tests(self) -> KnownFailure:
        if not self.all_tests:
            raise ValueError("'tests' is required")
        return self

    @property
    def all_tests(self) -> list[str]:
        """Return the patterns and the exact ids, as they are written."""
        return [*self.tests, *self.exact_tests]

    @property
    def is_about_passing_tests(self) -> bool:
        """Return whether the entry is at work though its tests pass, as for a graph break."""
        return any(cause.startswith(SUBJECT_PREFIXES) for cause in self.cause)

    def applies(self, cell: str, torch: str | None) -> bool:
        """Return whether the entry is in force in this cell, on this version of torch."""
        versions = not self.torch or (torch is not None and in_range(torch, self.torch))
        return versions and _matches_any(self.cells, cell)

    def names_test(self, test: str) -> bool:
        """Return whether the entry is about this test."""
        if len(self.tests) + len(self.exact_tests) > _FEW:
            return bool(self._index.naming(test))
        return test in self.exact_tests or _matches_any(self.tests, test)

    @functools.cached_property
    def _index(self) -> KnownIndex:
        return KnownIndex([self])

    def fits(self, test: str, cause: Cause) -> bool:
        """Return whether the entry is about this failure. A generic cause needs the whole id."""
        named = test in self.all_tests if cause.generic else self.names_test(test)
        return named and identity.is_quoted(cause, self.cause)

    def allows(self, test: str, fault: Fault) -> bool:
        """Return whether a fault is within what was accepted. Without a record, any is."""
        return not self.accepted or any(
            each.allows(fault, in_the_same_test=test in self.accepted)
            for each in self._accepted_of(test)
        )

    def _accepted_of(self, test: str) -> list[Accepted]:
        """Return what is accepted for a test, or else for any of the listed tests."""
        return self.accepted.get(test) or [each for own in self.accepted.values() for each in own]

    def with_renames(self, rename: Rename) -> KnownFailure:
        """Return the same entry for subjects that have got new names."""
        accepted = {
            test: [each.model_copy(update={"at": each.at and rename(each.at)}) for each in own]
            for test, own in self.accepted.items()
        }
        causes = [rename(text) for text in self.cause]
        return self.model_copy(update={"cause": causes, "accepted": accepted})

    def find_outdated_cause(self, test: str, cause: Cause, rename: Rename) -> str | None:
        """Return the entry's cause that would be this one but for a function's name, or None."""
        for text in self.cause if self.names_test(test) and not self.fits(test, cause) else ():
            if identity.is_renamed_from(cause, text) or identity.is_quoted(cause, [rename(text)]):
                return text
        return None

    def covers(self, other: KnownFailure) -> bool:
        """Return whether the other entry certainly excuses nothing more than this one."""
        return (
            set(other.cause) <= set(self.cause)
            and all(
                self.names_test(t) if "*" not in t else _matches_any(self.tests, t)
                for t in other.tests
            )
            and all(map(self.names_test, other.exact_tests))
            and all(_matches_any(self.cells, pattern) for pattern in other.cells)
            and is_within(other.torch, self.torch)
            and (self.flaky or not other.flaky)
            and all(self._accepts_all_of(other, test) for test in other.all_tests)
        )

    def _accepts_all_of(self, other: KnownFailure, test: str) -> bool:
        if not (self.accepted and other.accepted):
            return not self.accepted
        # A pattern stands for every test that has a record of its own, and for those without.
        tests = [test, *(self.accepted | other.accepted if "*" in test else ())]
        return all(
            any(mine.covers(theirs) for mine in self._accepted_of(each))
            for each in tests
            for theirs in other._accepted_of(each)
        )


class KnownIndex:
    """Some known failures, which can be looked up by test in a time that hardly grows with them."""

    def __init__(self, entries: Iterable[KnownFailure] = ()) -> None:
        self._entries = list(entries)
        self._by_pattern: dict[str, list[int]] = defaultdict(list)
        self._by_id: dict[str, list[int]] = defaultdict(list)
        for place, entry in enumerate(self._entries):
            for pattern in entry.tests:
                self._by_pattern[pattern].append(place)
            for test in entry.exact_tests:
                self._by_id[test].append(place)
        self._patterns = wildcard.PatternIndex(self._by_pattern)

    def __iter__(self) -> Iterator[KnownFailure]:
        return iter(self._entries)

    def naming(self, test: str) -> list[KnownFailure]:
        """Return the entries that are about a test, in their order."""
        places = {
            place for each in self._patterns.matching(test) for place in self._by_pattern[each]
        }
        return [self._entries[place] for place in sorted(places.union(self._by_id.get(test, ())))]


class KnownFailures(Section):
    """The content of known_failures.yaml."""

    may_be_empty = ("version", "failures")

    version: Annotated[int, format_version(FORMAT)] = FORMAT
    failures: list[KnownFailure] = []

    @model_validator(mode="before")
    @classmethod
    def _needs_a_heading(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError("put the list under a `failures:` key")
        return given


def parse(name: str, content: bytes, cells: Collection[str] = ()) -> list[KnownFailure]:
    """Return the entries in a file's content. `name` is for messages.

    With the names of the matrix's `cells`, the entries' cells are checked against those.
    """
    document = Document.parse(name, content)
    entries = document.validate(KnownFailures).failures
    places = {cell: place for place, entry in enumerate(entries) for cell in entry.cells}
    for pattern, place in places.items() if cells else ():
        if not any(wildcard.matches(pattern, cell) for cell in cells):
            _explain_unmatched(pattern, cells, document, ["failures", place, "cells"])
    return entries


def _explain_unmatched(
    pattern: str, cells: Collection[str], document: Document, location: Location
) -> None:
    """Refuse a misspelt name of a cell, and warn of another that the matrix lacks.

    A pattern of valid words is let be, since a file may serve several matrices.
    """
    valid = {word for cell in cells for word in cell.split("-")} | {*KINDS}
    valid |= {word for axis in AXES for word in [axis.word, *map(axis.word.format, axis.choices)]}
    words = filter(None, re.split(r"[-*]", pattern))
    unknown = [word for word in words if not any(word in each for each in valid)]
    message = f"no cell is called '{pattern}'. {suggest_spelling(pattern, cells)}"
    error = document.error_at(location, message)
    is_joined_otherwise = re.sub(r"[_. ]", "-", pattern.lower()) in cells
    if is_joined_otherwise or any(
        difflib.get_close_matches(w.lower(), valid, cutoff=0.75) for w in unknown
    ):
        raise error
    if unknown or "*" not in pattern:
        console.say(f"warning: {error}")


def parse_recorded(stored: list[dict[str, Any]]) -> list[KnownFailure]:
    """Read the known failures in a report."""
    return keep_valid(KnownFailure, stored)


def added_entries(entries: list[KnownFailure], before: list[KnownFailure]) -> list[KnownFailure]:
    """Return the entries that are neither old ones, nor narrower ones in the place of those."""

    def key(entry: KnownFailure) -> str:
        return entry.model_dump_json(exclude={"reason", "link"})

    spare, edited = Counter(map(key, before)), []
    for entry in entries:
        spare[key(entry)] -= 1
        edited += [entry] if spare[key(entry)] < 0 else []
    replaced = KnownIndex(old for old in before if spare[key(old)] > 0)
    return [
        entry
        for entry in edited
        if not any(old.covers(entry) for old in replaced.naming(entry.all_tests[0]))
    ]


def unexcused_causes(entries: KnownIndex, test: str, causes: Iterable[Cause]) -> list[Cause]:
    """Return the causes that have no entry, or that go beyond what their entries have accepted.

    Pass every cause of a test, since two with one text may differ in their calls.
    """

    def is_excused(cause: Cause) -> bool:
        fitting = [entry for entry in entries.naming(test) if entry.fits(test, cause)]
        faults = faults_in(cause) if fitting else ()
        return bool(fitting) and all(
            any(e.allows(test, fault) for e in fitting) for fault in faults
        )

    return list(dict.fromkeys(cause for cause in causes if not is_excused(cause)))


def chargeable_causes(policy: Policy, test: str, result: Result) -> list[Cause]:
    """Return every cause of a test that the suite's `eager_failures` does not leave to other CI."""
    is_lenient = result.failures and policy.excuses_eager_failures(test)
    return list((compiled_causes_of if is_lenient else every_cause_of)(result))


def unexpected_causes(
    entries: KnownIndex, policy: Policy, test: str, result: Result
) -> list[Cause]:
    """Return a test's causes that neither an entry nor the suite's `eager_failures` covers."""
    return unexcused_causes(entries, test, chargeable_causes(policy, test, result))


def _matches_any(patterns: list[str], text: str) -> bool:
    return any(wildcard.matches(pattern, text) for pattern in patterns)
