"""Find the functions that a change has touched. That sets an order, and never gives a result."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from compileci.project.git import Checkout
from compileci.protocol.changes import Changes, Piece

Function = ast.FunctionDef | ast.AsyncFunctionDef
_Import = ast.Import | ast.ImportFrom
#: A function or another statement, after the class that it is in.
Part = tuple[ast.ClassDef | None, ast.AST]
_WHOLE_FILE = Piece(0, sys.maxsize)


def find_changes(checkout: Checkout, commit: str) -> Changes:
    """Return the changed pieces of each Python file that differs from a commit's."""
    files = (path for path in checkout.changed_since(commit) if path.suffix == ".py")
    found = {
        str(file.resolve()): pieces_that_differ(
            checkout.read(commit, file) or b"", file.read_bytes()
        )
        for file in files
        if file.is_file()
    }
    return {file: pieces for file, pieces in found.items() if pieces}


@dataclass(frozen=True)
class ComparedParts:
    """The functions and other statements of a file, and how they differ from its old version's."""

    old: list[Part]
    new: list[Part]
    added: list[ast.AST]
    removed: list[ast.AST]

    @property
    def rebound_names(self) -> set[str]:
        """Return the names that are imported from elsewhere, or in only one of the versions."""
        return {name for name, _ in _imported_names(self.added) ^ _imported_names(self.removed)}

    @property
    def added_names(self) -> set[str]:
        """Return the names that the new or edited imports and assignments bind."""
        return {name for part in self.added for name in _bound_names(part)}

    @property
    def reassigned_names(self) -> set[str]:
        """Return the names that both versions bind outside any function, each in another way."""
        earlier = {name for part in self.removed for name in _bound_names(part)}
        moved = {name for name, _ in _imported_names(self.added) & _imported_names(self.removed)}
        return earlier & self.added_names - moved

    @property
    def has_changed_a_variable(self) -> bool:
        """Return whether anything has changed but functions, and imports of other names."""
        parts = [*self.added, *self.removed]
        return bool(self.reassigned_names) or not all(
            isinstance(p, Function | _Import) for p in parts
        )


def compare_parts(before: bytes, after: bytes) -> ComparedParts | None:
    """Compare two versions of a file part by part, so that moved lines count for nothing.

    Return None if one cannot be parsed.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            old, new = (_parts_by_text(ast.parse(source)) for source in (before, after))
    except (SyntaxError, ValueError):
        return None
    added = [part for text, (_, part) in new.items() if text not in old]
    removed = [part for text, (_, part) in old.items() if text not in new]
    return ComparedParts(list(old.values()), list(new.values()), added, removed)


def pieces_that_differ(before: bytes, after: bytes) -> list[Piece]:
    """Return the changed pieces of a file.

    Only two kinds of change are pinned to functions: to their own code, and to an import that they
    name. Any other may bear on all of the file.
    """
    if not (parts := compare_parts(before, after)):  # the tests may run on a newer Python
        return [_WHOLE_FILE]
    added, names = parts.added, parts.rebound_names
    kept_names = {part.name for part in added if isinstance(part, Function)}
    pieces = []
    if any(_reaches_far(part, kept_names) for part in [*added, *parts.removed]):
        pieces.append(_WHOLE_FILE)
    elif names:
        pieces.append(_WHOLE_FILE._replace(is_exact=False))
    for owner, part in parts.new:
        if isinstance(part, Function) and (part in added or names & used_names(part)):
            pieces.append(Piece(*lines_of(part), part.lineno, part.name, is_global=not owner))
            pieces += [Piece(*lines_of(owner), part.lineno, part.name, False)] if owner else []
    reassigned = parts.reassigned_names
    for owner, part in parts.new:
        if isinstance(part, ast.stmt) and part in added and not owner:
            pieces += [
                Piece(part.lineno, part.lineno, part.lineno, name, is_exact=False, is_global=True)
                for name in sorted(_bound_names(part) & reassigned)
            ]
    return pieces


def _bound_names(part: ast.AST) -> set[str]:
    """Return the names that an import or an assignment binds."""
    if isinstance(part, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
        names = (node for node in ast.walk(part) if isinstance(node, ast.Name))
        return {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return {name for name, _ in _imported_names([part])}


def _reaches_far(part: ast.AST, kept_names: set[str]) -> bool:
    """Return whether a changed part is no plain import, and no function that is still there."""
    if isinstance(part, Function):
        return part.name not in kept_names and not part.name.startswith("test")
    return not isinstance(part, _Import) or any(alias.name == "*" for alias in part.names)


def _parts_by_text(module: ast.Module) -> dict[tuple[str, str], Part]:
    """Return a module's parts by their class and their code, which leaves out docstrings."""
    for node in ast.walk(module):
        if isinstance(node, Function) and ast.get_docstring(node) is not None:
            del node.body[0]
    return {(o.name if o else "", ast.dump(part)): (o, part) for o, part in _parts(module)}


def _parts(node: ast.Module | ast.ClassDef) -> Iterator[Part]:
    """Yield each function and each other statement of a module and its classes, with its class."""
    owner = node if isinstance(node, ast.ClassDef) else None
    waiting: list[ast.AST] = list(node.body)
    while waiting:
        part = waiting.pop(0)
        if isinstance(part, ast.ClassDef):
            yield from ((part, each) for each in [*part.bases, *part.decorator_list])
            yield from _parts(part)
        elif isinstance(part, (ast.If, ast.Try, ast.With, ast.ExceptHandler)):
            waiting += ast.iter_child_nodes(part)
        elif not (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)):
            yield owner, part


def lines_of(node: Function | ast.ClassDef) -> tuple[int, int]:
    """Return the first line of a definition, with its decorators, and the last."""
    return min(each.lineno for each in [node, *node.decorator_list]), node.end_lineno or 0


def _imported_names(parts: list[ast.AST]) -> set[tuple[str, object]]:
    """Return each name that the imports among these parts bind, with where it comes from."""
    return {
        (alias.asname or alias.name.partition(".")[0], (getattr(part, "module", ""), alias.name))
        for part in parts
        if isinstance(part, _Import)
        for alias in part.names
    }


def used_names(function: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
