"""Find the functions that a change has touched. That sets an order, and never gives a result."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator

from compileci.project.git import Checkout
from compileci.protocol.changes import Changes, Piece

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Import = ast.Import | ast.ImportFrom
#: A function or another statement, after the class that it is in.
_Part = tuple[ast.ClassDef | None, ast.AST]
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


def pieces_that_differ(before: bytes, after: bytes) -> list[Piece]:
    """Compare two versions of a file function by function, so that moved lines count for nothing.

    Only two kinds of change are pinned to functions: to their own code, and to an import that they
    name. Any other may bear on all of the file.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            old, new = (_parts_by_text(ast.parse(source)) for source in (before, after))
    except (SyntaxError, ValueError):  # the tests may run on a newer Python
        return [_WHOLE_FILE]
    added = [part for text, (_, part) in new.items() if text not in old]
    removed = [part for text, (_, part) in old.items() if text not in new]
    rebound = _imported_names(added) ^ _imported_names(removed)
    kept_names = {part.name for part in added if isinstance(part, _Function)}
    pieces = []
    if any(_reaches_far(part, kept_names) for part in [*added, *removed]):
        pieces.append(_WHOLE_FILE)
    elif rebound:
        pieces.append(_WHOLE_FILE._replace(is_exact=False))
    names = {name for name, _ in rebound}
    for owner, part in new.values():
        if isinstance(part, _Function) and (part in added or names & _used_names(part)):
            pieces.append(Piece(*_lines_of(part), part.lineno, part.name, is_global=not owner))
            pieces += [Piece(*_lines_of(owner), part.lineno, part.name, False)] if owner else []
    earlier = {name for part in removed for name in _bound_names(part)}
    moved = {name for name, _ in _imported_names(added) & _imported_names(removed)}
    for owner, part in new.values():
        if isinstance(part, ast.stmt) and part in added and not owner:
            pieces += [
                Piece(part.lineno, part.lineno, part.lineno, name, is_exact=False, is_global=True)
                for name in sorted(_bound_names(part) & earlier - moved)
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
    if isinstance(part, _Function):
        return part.name not in kept_names and not part.name.startswith("test")
    return not isinstance(part, _Import) or any(alias.name == "*" for alias in part.names)


def _parts_by_text(module: ast.Module) -> dict[tuple[str, str], _Part]:
    return {(o.name if o else "", ast.dump(part)): (o, part) for o, part in _parts(module)}


def _parts(node: ast.Module | ast.ClassDef) -> Iterator[_Part]:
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


def _lines_of(node: _Function | ast.ClassDef) -> tuple[int, int]:
    return min(each.lineno for each in [node, *node.decorator_list]), node.end_lineno or 0


def _imported_names(parts: list[ast.AST]) -> set[tuple[str, object]]:
    """Return each name that the imports among these parts bind, with where it comes from."""
    return {
        (alias.asname or alias.name.partition(".")[0], (getattr(part, "module", ""), alias.name))
        for part in parts
        if isinstance(part, _Import)
        for alias in part.names
    }


def _used_names(function: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
