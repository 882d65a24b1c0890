"""Follow changed names through the modules' statements to the functions that rest on them."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator

from compileci.affected.change import Change
from compileci.affected.mentions import Names
from compileci.affected.outline import Function, Statement


class Spread:
    """It reads trunk's code: what the change has added is changed anyway."""

    def __init__(self, change: Change, files: Collection[str], public: Collection[str]) -> None:
        """`files` are the modules that trunk's run has imported. Code may search `public` ones."""
        self._public = public
        self._change = change
        self._files = files
        self.names = Names()
        #: The names that a statement binds anew, each with its file.
        self.rebound: set[tuple[str, str]] = set()
        self._reached: set[Statement] = set()

    def rebind(self, file: str, name: str, *, as_attribute: bool = True) -> None:
        """If it is a class, its methods count as changed."""
        self.names.add(file, name, as_attribute=as_attribute)
        self.rebound.add((file, name))
        if file in self._public and not name.startswith("__"):
            self.names.add_module(file)

    def follow(self) -> list[tuple[Statement, str]]:
        """Rebind the names of each statement that rests on a changed name.

        Returns those that it has newly reached, each with the mention that has led there.
        """
        found, size = [], -1
        while size != (size := len(self.names)):
            for outline in self._change.with_any_of(self.names.words, self._files):
                for statement in outline.statements:
                    mention = None if statement in self._reached else self._name_in(statement)
                    if mention and mention.startswith("=") and statement.is_an_import:
                        self.names.add_alias(outline.file, statement.names[0])
                    elif mention:
                        self._reached.add(statement)
                        found.append((statement, mention))
                        for own in statement.names:
                            self.rebind(outline.file, own)
        return found

    def functions(self, among: Iterable[str]) -> Iterator[Function]:
        """Those in these files that mention a changed name, or belong to one."""
        for outline in self._change.with_any_of(self.names.words, among):
            for function in outline.functions:
                is_rebound = (outline.file, function.bound_as) in self.rebound
                if is_rebound or self.names.among(outline.file, function.mentions):
                    yield function

    def _name_in(self, statement: Statement) -> str | None:
        for mention in statement.mentions if statement.has_effects else ():
            module, _, name = mention.partition(":")
            for exported in self.names.of_module(module) if name == "*" else ():
                if exported == "__all__":
                    return exported
                self.rebind(statement.file, exported)
        is_a_star = isinstance(statement.node, ast.ImportFrom) and statement.names == ["*"]
        return None if is_a_star else self.names.among(statement.file, statement.mentions)
