"""Work that one test does for another counts for both. The second never runs it, so it is inferred.

Whatever an affected test may have stored is taken to have changed: a memoised result, a module's
variable, what a module made as it was imported, or part of an object that outlives the test.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping

from compileci.affected import state
from compileci.affected.change import Change, EverythingAffected
from compileci.affected.edits import Edits
from compileci.affected.mentions import Names
from compileci.affected.outline import Function, Statement
from compileci.affected.spread import Spread
from compileci.protocol.footprints import COLLECTING, IMPORTED, Footprint, file_of

_MEMOISERS = ("lru_cache", "cache", "cached", "memoize", "memoise")


class SharedWork:
    """Told of each affected test or fixture, it says which functions now rest on the change."""

    def __init__(self, change: Change, edits: Edits, used: Mapping[str, Footprint]) -> None:
        self._change = change
        self._edits = edits
        self._used = used
        self._spread = Spread(change, edits.modules, edits.modules)
        self._seen: set[Function] = set()
        self._keys: set[str] = set()
        #: The wider fixtures whose object an affected test may have changed.
        self.fixtures: set[str] = set()
        for function in edits.after:  # it may store what it did not store before
            self._add_names(function.state.names)

    def add(self, footprint: Footprint) -> None:
        """That of an affected test or fixture."""
        functions = list(self._functions(footprint.code))
        for function in functions:
            if function not in self._seen:
                self._seen.add(function)
                self._add_function(function)
        if any(each.state.changes_an_argument or each.state.attributes for each in functions):
            shared = (name for name in footprint.fixtures if self._used[name].is_shared)
            self.fixtures.update(name for name in shared if self._used[name].code)
        imported = (key for key in footprint.code if key.endswith(f":{IMPORTED}"))
        for outline in (self._change.before(file_of(key)) for key in imported):
            for statement in (each for each in outline.statements if each.has_effects):
                self._add_names(state.stored_by(statement.node))
                for name in statement.names:
                    self._spread.rebind(outline.file, name)

    def functions(self) -> set[str]:
        """The keys of those that may meet what has been stored."""
        self._spread.follow()
        return self._keys | {each.key for each in self._spread.functions(self._edits.modules)}

    def _add_function(self, function: Function) -> None:
        found, file = function.state, function.outline.file
        names = found.names | (found.attributes if self._has_lasting_objects(function) else set())
        self._add_names(names)
        if names or found.in_default or (found.in_closure and function.key in self._lasting):
            self._keys.add(function.key)
        if function.is_memoised:
            if len(function.node.decorator_list) > 1 and function.has_unknown_decorator:
                raise EverythingAffected(f"any test may get {function.name}'s cached result")
            self._spread.names.add(file, function.node.name)
            self._spread.names.add_module(file)
        own = Names()
        own.add_anywhere(function.node.name)
        for statement in self._memoising:
            for name in statement.names if own.among(file, statement.mentions) else ():
                self._spread.rebind(statement.file, name)

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            self._spread.names.add_anywhere(name)

    def _functions(self, keys: Iterable[str]) -> Iterator[Function]:
        for key in keys:
            line = int(key.rpartition(":")[2])
            if function := self._change.before(file_of(key)).by_line.get(line):
                yield function

    @functools.cached_property
    def _lasting(self) -> set[str]:
        """What has run outside any test, so that what it has made may outlive one."""
        fixtures = {name for footprint in self._used.values() for name in footprint.fixtures}
        return set().union(*(self._used[owner].code for owner in (COLLECTING, *fixtures)))

    def _has_lasting_objects(self, method: Function) -> bool:
        """Whether an object of its class is made on import. A fixture's are seen to in `add`."""
        if not method.state.attributes:
            return False
        at_import, kind = self._used[COLLECTING].code, method.bound_as
        if any(f.bound_as == kind and f.key in at_import for f in method.outline.functions):
            return True
        for outline in self._change.with_any_of([kind], self._edits.modules):
            makers = [each.node for each in outline.functions if each.key in at_import]
            if any(state.calls(kind, n) for n in (*makers, *(s.node for s in outline.statements))):
                return True
        return False

    @functools.cached_property
    def _memoising(self) -> list[Statement]:
        """Such as `table = lru_cache(None)(make_table)`."""
        outlines = self._change.with_any_of(_MEMOISERS, self._edits.modules)
        return [
            statement
            for outline in outlines
            for statement in outline.statements
            if not (statement.is_an_import or statement.names[:1] in ([n] for n in outline.by_name))
            if any(state.calls(name, statement.node) for name in _MEMOISERS)
        ]
