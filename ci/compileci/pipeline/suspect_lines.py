"""Find the changed lines that the calls of a finding have run. This never decides a verdict."""

from __future__ import annotations

import difflib
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from compileci.causes.cause import every_cause_of
from compileci.project.changed_functions import ChangedFunction, find_changed_code
from compileci.project.project import Project
from compileci.protocol.changes import digest_function_name, find_changed_file
from compileci.protocol.groups import group_of
from compileci.protocol.names import unqualified_name
from compileci.results import subjects
from compileci.results.header import Header
from compileci.results.outcomes import Result
from compileci.results.places import without_function

#: A function that asks this has lines that only a compiler comes to.
_ASKS_FOR_A_COMPILER = re.compile(rb"is_\w*(?:compiling|export|scripting|tracing)")
_MAX_LINES = 20
#: A changed file's real path, and a line of it.
_Line = tuple[str, int]


@dataclass(frozen=True)
class _Suspect:
    """A changed function, with the lines of its file that have changed it."""

    function: ChangedFunction
    lines: list[int]
    has_hidden_lines: bool

    def list_run(self, ran: set[_Line], entered: set[_Line], traced: set[str]) -> list[int]:
        """Return the changed lines that a call has come to.

        `ran` has every line of an eager call. Of `entered`, only the functions are known, and so
        it is with the digests of the `traced` ones, which eager may skip for a cache.
        """
        function = self.function
        file = str(function.file.resolve())
        own = {line for name, line in ran if name == file and line in function.lines}
        if own and not self.has_hidden_lines:
            return [line for line in self.lines if line in own or line not in function.lines]
        names = (function.name, function.name.rpartition(".")[2])
        is_traced = any(digest_function_name(function.file.name, n) in traced for n in names)
        is_entered = any(name == file and line in function.lines for name, line in entered)
        return self.lines if own or is_traced or is_entered else []


class SuspectLines:
    """Holds a shard's findings against what has changed since the base."""

    def __init__(self, project: Project, commit: str, header: Header) -> None:
        assert project.checkout
        self._checkout, self._root = project.checkout, project.root
        self._commit, self._header = commit, header
        self._changed = find_changed_code(project, commit)
        files = {str(file.resolve()) for file in self._changed.files}
        self._changed_file = functools.cache(
            lambda name: find_changed_file(files, str(self._root / name))
        )

    def list_touched_subjects(self, changed_lines: Mapping[str, Iterable[str]]) -> list[str]:
        """Return the subjects that are changed, or of which a finding has run a changed line."""
        touched = {subject for in_a_test in changed_lines.values() for subject in in_a_test}
        edited = {(str(each.file.resolve()), each.name) for each in self._changed.functions}
        edited |= {(file, name.partition(".")[0]) for file, name in edited}  # a module's class
        for subject, place in self._header.places.items():
            name, _, line = place.rpartition(":")
            if file := self._changed_file(name):
                is_inside = any(
                    str(each.file.resolve()) == file and int(line) in each.lines
                    for each in self._changed.functions
                )
                if is_inside or (file, unqualified_name(subject)) in edited:
                    touched.add(subject)
        return sorted(touched - {""})

    def by_test(self, results: Mapping[str, Result]) -> dict[str, dict[str, list[str]]]:
        """Return `Header.changed_lines`."""
        traced: dict[tuple[str, str], set[str]] = defaultdict(set)
        for test, result in results.items():  # the cases of a group share what was compiled
            for subject, name, _ in result.graphs.code if result.graphs else ():
                traced[group_of(test, self._header.groups), subject].add(name)
        found: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for test, result in results.items():
            for subject, entered in self._list_entered(result).items():
                names = traced[group_of(test, self._header.groups), subject]
                if places := self._find(set(self._list_ran(result, subject)), entered, names):
                    found[test][subject] = places
        return dict(found)

    def _find(self, ran: set[_Line], entered: set[_Line], traced: set[str]) -> list[str]:
        places = (
            f"{each.function.file.relative_to(self._checkout.top).as_posix()}:{line}"
            for each in self._suspects
            for line in each.list_run(ran, entered, traced)
        )
        return list(dict.fromkeys(places))[:_MAX_LINES]

    def _list_entered(self, result: Result) -> dict[str, set[_Line]]:
        """Return each subject with a finding in a test, and the changed files' lines in that."""
        places = subjects.list_costly_places(result)
        for cause in every_cause_of(result):
            places += [(cause.subject, place) for place in ("", *cause.frames)]
        found: dict[str, set[_Line]] = {subject: set() for subject, _ in places}
        for subject, place in places:
            name, _, line = without_function(place).rpartition(":")
            if line.isdecimal() and (file := self._changed_file(name)):
                found[subject].add((file, int(line)))
        return found

    def _list_ran(self, result: Result, subject: str) -> Iterator[_Line]:
        for name, file, lines in result.graphs.ran if result.graphs else ():
            if subject in (name, "") and (changed := self._changed_file(file)):
                yield from ((changed, line) for line in lines)

    @functools.cached_property
    def _suspects(self) -> list[_Suspect]:
        found = []
        for file in self._changed.files:
            functions = [each for each in self._changed.functions if each.file == file]
            text = file.read_bytes().splitlines()
            before = (self._checkout.read(self._commit, file) or b"").splitlines()
            changed = list(_list_changed_lines(before, text))
            # A function that is as it was has changed through a variable or an import.
            outside = [n for n in changed if not any(n in each.lines for each in functions)]
            for each in functions:
                source = b"\n".join(text[each.lines[0] - 1 : each.lines[-1]])
                lines = [n for n in changed if n in each.lines] or [
                    n for n in outside if _words(text[n - 1].partition(b"=")[0]) & _words(source)
                ]
                is_hidden = not lines or bool(_ASKS_FOR_A_COMPILER.search(source))
                found.append(_Suspect(each, lines or [each.definition], is_hidden))
        return found


def _list_changed_lines(before: list[bytes], after: list[bytes]) -> Iterator[int]:
    """Yield the numbers of the new and the edited lines, except blank ones and comments."""
    for tag, _, _, first, last in difflib.SequenceMatcher(None, before, after).get_opcodes():
        for index in range(first, last) if tag != "equal" else ():
            if after[index].strip()[:1] not in (b"", b"#"):
                yield index + 1


def _words(text: bytes) -> set[bytes]:
    return set(re.findall(rb"\w+", text))
