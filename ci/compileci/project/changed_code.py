"""Find the functions that a change has touched. That sets an order, and never gives a result."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator

from compileci.project.git import Checkout
from compileci.protocol.changes import Changes, Piece

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WHOLE_FILE = Piece(0, sys.maxsize, is_exact=False)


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

    A function also counts as changed if it names something that the rest of the file binds anew.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            old, new = ast.parse(before), ast.parse(after)
    except (SyntaxError, ValueError):  # the tests may run on a newer Python
        return [_WHOLE_FILE._replace(is_exact=True)]
    old_parts = {(owner.name if owner else "", ast.dump(part)) for owner, part in _parts(old)}
    new_parts = {
        (owner.name if owner else "", ast.dump(part)): (owner, part) for owner, part in _parts(new)
    }
    changed = {part for key, (_, part) in new_parts.items() if key not in old_parts}
    around = [part for part in changed if not isinstance(part, _Function)]
    rebound = {name for part in around for name in _bound_names(part)}
    has_lost_a_part = any(
        key not in new_parts and not key[1].startswith(("FunctionDef", "AsyncFunctionDef"))
        for key in old_parts
    )
    pieces = [_WHOLE_FILE] if around or has_lost_a_part else []
    for owner, part in _parts(new):
        is_reached = part in changed or not rebound.isdisjoint(_used_names(part))
        if isinstance(part, _Function) and is_reached:
            pieces.append(Piece(*_lines_of(part), part.lineno))
            pieces += [Piece(*_lines_of(owner), part.lineno, is_exact=False)] if owner else []
    return pieces


def _parts(
    node: ast.Module | ast.ClassDef,
) -> Iterator[tuple[ast.ClassDef | None, ast.AST]]:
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


def _bound_names(statement: ast.AST) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def _used_names(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        if isinstance(node, (ast.Name, ast.Attribute)):
            yield node.id if isinstance(node, ast.Name) else node.attr
