"""From the files that have changed to the functions that may now do something else."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePosixPath

from compileci.affected.change import Change, EverythingAffected
from compileci.affected.mentions import ANY_NAME, OWN_NAMES, module_of
from compileci.affected.outline import Function, Outline
from compileci.affected.spread import Spread
from compileci.protocol.footprints import COLLECTING, IMPORTED, Footprint

#: pytest looks these up in a module by itself.
_OF_PYTEST = re.compile(r"(?i)pytestmark|pytest_\w+|collect_ignore\w*|(setup|teardown)_?\w*")
#: Python does, for a name that a module lacks.
_OF_PYTHON = ("__getattr__", "__dir__", "__path__")
#: With these, code takes a function by its source, and with it all that the function mentions.
_BY_SOURCE = ("script", "script_method", "getsource", "getsourcelines", "CompilationUnit")
_FROM_SOURCE = ("script", "script_if_tracing", "_script_if_tracing", "jit", "njit", "vectorize")


def file_of(key: str) -> str:
    """That of a function in a footprint."""
    return key.rpartition(":")[0]


class Edits:
    """Raises EverythingAffected if the change reaches what runs before any test."""

    def __init__(self, change: Change, used: Mapping[str, Footprint], tests: Iterable[str]) -> None:
        """`tests` are the files that have some, now or on trunk."""
        self._change = change
        self._at_import = used[COLLECTING]
        self._test_files = set(tests)
        self._ran = set().union(*(footprint.code for footprint in used.values()))
        self.modules = {file_of(key) for key in self._ran}
        self._spread = Spread(change, self.modules, self.modules - self._test_files)
        #: Those whose own code differs, as trunk has them and as they are now.
        self.before: list[Function] = []
        self.after: list[Function] = []
        #: The test files whose marks or set-up functions differ.
        self.whole_files: set[str] = set()

    def functions(self, variables: Collection[str]) -> set[str]:
        """Their keys. `variables` are those of the environment that have another value."""
        for file in sorted(name for name in self._change.files if name.endswith(".py")):
            self._compare(file)
        for name in variables:
            self._spread.names.add_anywhere(name)
        self._add_those_compiled_from_source()
        for statement, name in self._spread.statements():
            if statement.has_effects:
                place = f"{statement.file}:{statement.node.lineno}"
                raise EverythingAffected(f"{place} runs on import, and {_uses(name)}")
            self._note_if_implicit(statement.file, statement.names)
        found = [*self.before, *self._spread.functions(self.modules)]
        for function in found:
            if function.key in self._at_import.code:
                used = self._spread.names.among(function.outline.file, function.mentions)
                why = "has changed" if function in self.before or not used else _uses(used)
                raise EverythingAffected(
                    f"{function.name} at {function.key} runs on import, and {why}"
                )
        return {function.key for function in found}

    @property
    def rebound(self) -> set[tuple[str, str]]:
        """After `functions`: the names that are bound anew, each with its file."""
        return self._spread.rebound

    def _compare(self, file: str) -> None:
        if file not in self.modules:
            if self._change.is_added_or_deleted(file):  # a function may try to import it
                self._spread.names.add_anywhere(module_of(file))
                self._spread.names.add(
                    str(PurePosixPath(file).with_name("__init__.py")), module_of(file)
                )
            if PurePosixPath(file).name == "conftest.py":
                raise EverythingAffected(f"{file} has changed, and trunk's run did not import it")
            return
        before, after = self._change.before(file), self._change.after(file)
        if before.effects != after.effects:
            raise EverythingAffected(f"code that runs on import has changed in {file}")
        for name, is_an_import, _ in before.bindings ^ after.bindings:
            self._rebind(file, name, is_an_import=is_an_import)
        if before.docstrings != after.docstrings:
            self._spread.names.add_anywhere("__doc__")
            self._spread.names.add_anywhere("getdoc")
        self.before += differing(before, after)
        self.after += differing(after, before)

    def _rebind(self, file: str, name: str, *, is_an_import: bool) -> None:
        is_of_tests = file in self._test_files
        self._spread.rebind(file, name, as_attribute=not (is_of_tests and is_an_import))
        self._note_if_implicit(file, [name])

    def _note_if_implicit(self, file: str, names: list[str]) -> None:
        for name in names:
            is_of_pytest = _OF_PYTEST.fullmatch(name)
            if is_of_pytest and file in self._test_files:
                self.whole_files.add(file)
            elif name in _OF_PYTHON or (
                is_of_pytest and not name.startswith(("setup", "setUp", "tear"))
            ):
                raise EverythingAffected(f"{name} has changed in {file}")

    def _add_those_compiled_from_source(self) -> None:
        """Python never runs them, so they count for whatever mentions them."""
        found = [f for f in self.before if f.has_unknown_decorator and f.key not in self._ran]
        outlines = self._change.with_any_of(_FROM_SOURCE if self.before else (), self.modules)
        for outline in outlines:
            compiled = (each for each in outline.functions if each.is_compiled_from_source)
            found += (each for each in compiled if each.key in self.by_source)
            for statement in outline.statements:
                is_compiling = statement.has_effects and _takes_source(statement.mentions)
                is_a_call = not set(statement.names) & {f.bound_as for f in outline.functions}
                if (
                    is_compiling
                    and is_a_call
                    and self._in_source.names.among(outline.file, statement.mentions)
                ):
                    place = f"{outline.file}:{statement.node.lineno}"
                    raise EverythingAffected(f"{place} compiles a changed function on import")
        for function in found:
            self._spread.names.add(function.outline.file, function.node.name)

    @functools.cached_property
    def by_source(self) -> set[str]:
        """The keys of the functions that mention a changed one, through any others."""
        return {each.key for each in (*self.before, *self._in_source.functions(self.modules))}

    @functools.cached_property
    def _in_source(self) -> Spread:
        spread = Spread(self._change, self.modules, ())
        found, size = [*self.before, *self._spread.functions(self.modules)], -1
        while size != (size := len(spread.names)) or found:
            for function in found:
                spread.rebind(function.outline.file, function.bound_as)
            for _ in spread.statements():
                pass
            reached = spread.functions(self.modules)
            found = [f for f in reached if (f.outline.file, f.bound_as) not in spread.rebound]
        return spread

    def scripting(self) -> set[str]:
        """The keys of the functions that have run, and may take others by their source."""
        outlines = self._change.with_any_of(_BY_SOURCE if self._change.files else (), self.modules)
        ran = (f for outline in outlines for f in outline.functions if f.key in self._ran)
        return {function.key for function in ran if _takes_source(function.mentions)}

    def require_the_same_imports(self, before: list[str], after: list[str]) -> None:
        """Of the collection. Modules without effects may come, go and change places."""
        if before != after:
            first = [file for file in before if self._change.before(file).effects]
            second = [file for file in after if self._change.after(file).effects]
            if first != second:
                other = min({*first} ^ {*second}, default="")
                why = (
                    f"{other} is imported on only one side"
                    if other
                    else "imports have another order"
                )
                raise EverythingAffected(why)

    def imported_by(self, footprint: Footprint) -> Iterator[Outline]:
        """The modules that a test or a fixture was the first to import."""
        keys = (key for key in footprint.code if key.endswith(f":{IMPORTED}"))
        return (self._change.before(file_of(key)) for key in keys)


def differing(one: Outline, other: Outline) -> list[Function]:
    """The functions of the one that the other does not have just so."""
    return [
        function
        for name, functions in one.by_name.items()
        if [each.code for each in functions] != [each.code for each in other.by_name.get(name, ())]
        for function in functions
    ]


def _takes_source(mentions: frozenset[str]) -> bool:
    return any(word in mentions or f".{word}" in mentions for word in _BY_SOURCE)


def _uses(mention: str) -> str:
    if mention in (ANY_NAME, OWN_NAMES):
        return "may look up a changed name"
    return f"uses {mention.rpartition(':')[2].lstrip('=.')}, which has changed"
