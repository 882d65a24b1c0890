"""TorchScript, Triton and Numba take a function by its source. Python may never run it.

So here a function rests on every function that it mentions, directly or through others.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator

from compileci.affected.change import Change, EverythingAffected
from compileci.affected.outline import Function, Outline
from compileci.affected.spread import Spread

#: With these, code takes other code by its source.
_TAKING = ("script", "script_method", "getsource", "getsourcelines", "CompilationUnit")
_DECORATORS = ("script", "script_if_tracing", "_script_if_tracing", "jit", "njit", "vectorize")


class BySource:
    """It does its work only if the project has such code."""

    def __init__(self, change: Change, modules: Collection[str], changed: list[Function]) -> None:
        self._change = change
        self._modules = modules if changed else ()
        self._changed = changed

    @functools.cached_property
    def keys(self) -> set[str]:
        """Those of the functions that rest on a changed one."""
        return {each.key for each in (*self._changed, *self._spread.functions(self._modules))}

    def takers(self) -> set[str]:
        """The keys of the functions that may take others by their source."""
        outlines = self._change.with_any_of(_TAKING, self._modules)
        return {f.key for each in outlines for f in each.functions if _takes_source(f.mentions)}

    def compiled_on_import(self) -> Iterator[Function]:
        """Those that a decorator has compiled, and that rest on a changed function."""
        for outline in self._change.with_any_of(_DECORATORS, self._modules):
            self._require_no_call_compiles_one(outline)
            for function in outline.functions:
                if function.is_compiled_from_source and function.key in self.keys:
                    yield function

    def _require_no_call_compiles_one(self, outline: Outline) -> None:
        """As `fast = torch.jit.script(function)` does."""
        defined = {function.bound_as for function in outline.functions}
        for statement in outline.statements:
            is_a_call = statement.has_effects and defined.isdisjoint(statement.names)
            is_compiling = is_a_call and _takes_source(statement.mentions)
            if is_compiling and self._spread.names.among(outline.file, statement.mentions):
                raise EverythingAffected(f"{statement.place} compiles a changed function on import")

    @functools.cached_property
    def _spread(self) -> Spread:
        spread, found = Spread(self._change, self._modules, ()), self._changed
        while found:
            for function in found:
                spread.rebind(function.outline.file, function.bound_as)
            spread.follow()
            reached = spread.functions(self._modules)
            found = [f for f in reached if (f.outline.file, f.bound_as) not in spread.rebound]
        return spread


def _takes_source(mentions: frozenset[str]) -> bool:
    return any(word in mentions or f".{word}" in mentions for word in _TAKING)
