"""From the files that have changed to the functions that may now do something else."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from compileci.affected.by_source import BySource
from compileci.affected.change import Change, EverythingAffected
from compileci.affected.mentions import ANY_NAME, OWN_NAMES, module_of
from compileci.affected.outline import Function, Outline
from compileci.affected.spread import Spread
from compileci.protocol.footprints import COLLECTING, Footprint, file_of

#: Nothing mentions these. pytest looks the first up in a test file, and the others in any plugin.
_OF_A_TEST_FILE = re.compile(r"(?i)pytestmark|pytest_\w+|(setup|teardown)\w*")
_OF_ANY_MODULE = re.compile(r"pytest_\w+|collect_ignore\w*|__getattr__|__dir__|__path__")


class Edits:
    """Making one raises EverythingAffected if the change reaches what runs before any test."""

    def __init__(
        self,
        change: Change,
        used: Mapping[str, Footprint],
        test_files: Iterable[str],
        variables: Collection[str],
    ) -> None:
        """`variables` are those of the environment that have another value."""
        self._change = change
        self._test_files = set(test_files)
        self._ran = set().union(*(footprint.code for footprint in used.values()))
        #: The files that trunk's run has imported.
        self.modules = {file_of(key) for key in self._ran}
        self._spread = Spread(change, self.modules, self.modules - self._test_files)
        #: The names that are bound anew, each with its file.
        self.rebound = self._spread.rebound
        #: The functions whose own code differs, as trunk has them and as they are now.
        self._before: list[Function] = []
        self.after: list[Function] = []
        #: The test files whose marks or set-up functions differ.
        self.whole_files: set[str] = set()

        for file in sorted(name for name in change.files if name.endswith(".py")):
            self._compare(file)
        for name in variables:
            self._spread.names.add_anywhere(name)
        self.by_source = BySource(change, self.modules, self._functions())
        # An unknown decorator may have compiled one that Python has never run.
        unseen = (f for f in self._before if f.has_unknown_decorator and f.key not in self._ran)
        for function in (*unseen, *self.by_source.compiled_on_import()):
            self._spread.names.add(function.outline.file, function.node.name)
        functions = self._functions()
        self._require_none_on_import(functions, used[COLLECTING])
        #: The keys of the functions that may now do something else.
        self.keys = {function.key for function in functions}

    def _compare(self, file: str) -> None:
        if file not in self.modules:
            self._add_unimported(file)
            return
        before, after = self._change.before(file), self._change.after(file)
        if before.effects != after.effects:
            raise EverythingAffected(f"code that runs on import has changed in {file}")
        for name, is_an_import, _ in before.bindings ^ after.bindings:
            is_private = is_an_import and file in self._test_files
            self._spread.rebind(file, name, as_attribute=not is_private)
            self._note_if_implicit(file, name)
        if before.docstrings != after.docstrings:
            self._spread.names.add_anywhere("__doc__")
            self._spread.names.add_anywhere("getdoc")
        self._before += differing(before, after)
        self.after += differing(after, before)

    def _add_unimported(self, file: str) -> None:
        path = PurePosixPath(file)
        if path.name == "conftest.py":
            raise EverythingAffected(f"{file} has changed, and trunk's run did not import it")
        if self._change.is_added_or_deleted(file):  # a function may try to import it
            self._spread.names.add_anywhere(module_of(file))
            self._spread.names.add(str(path.with_name("__init__.py")), module_of(file))

    def _note_if_implicit(self, file: str, name: str) -> None:
        if file in self._test_files and _OF_A_TEST_FILE.fullmatch(name):
            self.whole_files.add(file)
        elif _OF_ANY_MODULE.fullmatch(name):
            raise EverythingAffected(f"{name} has changed in {file}")

    def _functions(self) -> list[Function]:
        """Those that have changed, or that rest on a name that has."""
        for statement, mention in self._spread.follow():
            if statement.has_effects:
                raise EverythingAffected(f"{statement.place} runs on import, and {_uses(mention)}")
            for name in statement.names:
                self._note_if_implicit(statement.file, name)
        return [*self._before, *self._spread.functions(self.modules)]

    def _require_none_on_import(self, functions: list[Function], at_import: Footprint) -> None:
        for function in (each for each in functions if each.key in at_import.code):
            mention = self._spread.names.among(function.outline.file, function.mentions)
            why = _uses(mention) if mention and function not in self._before else "has changed"
            raise EverythingAffected(f"{function.name} at {function.key} runs on import, and {why}")


def differing(one: Outline, other: Outline) -> list[Function]:
    """The functions of the one that the other does not have just so."""
    return [
        function
        for name, functions in one.by_name.items()
        if [each.code for each in functions] != [each.code for each in other.by_name.get(name, ())]
        for function in functions
    ]


def _uses(mention: str) -> str:
    if mention in (ANY_NAME, OWN_NAMES):
        return "may look up a changed name"
    return f"uses {mention.rpartition(':')[2].lstrip('=.')}, which has changed"
