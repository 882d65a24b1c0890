"""Choose the copy of the harness that runs the base's tests."""

from __future__ import annotations

import ast
from pathlib import Path

from compileci.builds.staging import PACKAGE
from compileci.common.errors import SetupError
from compileci.project.trees import Trees


def package_for_base(trees: Trees, package: Path = PACKAGE) -> Path:
    """Return the folder of the compileci whose harness the base is to run.

    A repository that holds compileci itself is judged with the base's own harness. Otherwise a
    fault that the change has put into the harness would show on the base too, and be excused.
    Raise SetupError if that harness has another protocol, since it might misread what it is asked
    or never answer.
    """
    own = trees.to_base(package)
    if own == package.resolve() or not (own / "harness").exists():
        return package
    if _protocol_code(own) != _protocol_code(package):
        raise SetupError("it has its own copy of compileci's harness, with another protocol")
    return own


def _protocol_code(package: Path) -> dict[Path, str | None]:
    """Return the code of each module of the protocol, without its comments and docstrings."""
    modules = (package / "protocol").rglob("*.py")
    return {path.relative_to(package): _code_without_prose(path) for path in modules}


def _code_without_prose(path: Path) -> str | None:
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)):
            node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return ast.dump(tree)
