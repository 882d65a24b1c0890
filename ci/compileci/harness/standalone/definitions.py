"""Recover the source of a function or class that a script cannot import, such as a test's."""

from __future__ import annotations

import ast
import inspect
import linecache
import textwrap
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from compileci.harness.runners.base import Unwritable


class Definition(NamedTuple):
    """A statement, with the values that it uses from its module and its closure, by name."""

    text: str
    uses: dict[str, Any]


def make_definition(target: Any, name: str) -> Definition:
    """Return a statement that defines the target under this name, or raise Unwritable."""
    original = inspect.unwrap(target)
    if target is not original and not isinstance(original, (type, types.FunctionType)):
        raise Unwritable(f"{name} wraps something that has no source")
    try:
        tree = _parse_class(original) if isinstance(original, type) else _parse_function(original)
    except (OSError, TypeError, SyntaxError):
        raise Unwritable(f"the source of {name} cannot be found") from None
    for node in ast.walk(tree):
        _strip(node)
    if isinstance(tree, ast.Lambda):
        text = f"{name} = {ast.unparse(tree)}"
    else:
        tree.name = name
        text = ast.unparse(tree)
    visible, own = _visible_names(original), _local_names(tree)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - own
    return Definition(text, {each: visible[each] for each in sorted(names) if each in visible})


def _parse_class(target: type) -> ast.ClassDef:
    [tree] = ast.parse(textwrap.dedent(inspect.getsource(target))).body
    assert isinstance(tree, ast.ClassDef)
    return tree


def _parse_function(target: types.FunctionType) -> ast.FunctionDef | ast.Lambda:
    """Find a function's node in the source of its file. Raise OSError if that is ambiguous."""
    code = target.__code__
    module = ast.parse("".join(linecache.getlines(code.co_filename, target.__globals__)))
    found = [node for node in ast.walk(module) if _starts_like(node, code)]
    if len(found) > 1:  # lambdas on one line
        found = [node for node in found if _compiles_like(node, code)]
    if len({ast.dump(node) for node in found}) != 1:
        raise OSError
    tree = found[0]
    assert isinstance(tree, (ast.FunctionDef, ast.Lambda))
    _inline_defaults(tree.args, target)
    return tree


def _starts_like(node: ast.AST, code: types.CodeType) -> bool:
    """Return whether a node has the name and the first line of a code object."""
    if isinstance(node, ast.Lambda):
        return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
    if not isinstance(node, ast.FunctionDef):
        return False
    first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    return (code.co_name, code.co_firstlineno) == (node.name, first)


def _compiles_like(node: Any, code: types.CodeType) -> bool:
    """Return whether a lambda's node gives this code, when it is compiled alone.

    Its free variables become globals then. All else must be the same.
    """
    [alone] = filter(inspect.iscode, compile(ast.Expression(node), "", "eval").co_consts)
    names, constants = {*code.co_names, *code.co_freevars}, _without_code(code.co_consts)
    is_alike = (set(alone.co_names), _without_code(alone.co_consts)) == (names, constants)
    return is_alike and (bool(code.co_freevars) or alone.co_code == code.co_code)


def _without_code(constants: tuple[Any, ...]) -> list[Any]:
    return [each for each in constants if not inspect.iscode(each)]


def _inline_defaults(arguments: ast.arguments, target: types.FunctionType) -> None:
    """Replace simple defaults with their values: `factor=factor` read a variable that is gone."""
    for index, value in enumerate(target.__defaults__ or ()):
        if type(value) in (bool, int, float, str):
            arguments.defaults[index] = ast.Constant(value)


def _strip(node: ast.AST) -> None:
    """Remove from a node what a script does without: annotations, docstring and registration.

    Annotations would need imports, and a backend is given to torch.compile itself.
    """
    if isinstance(node, ast.arg) and not _is_for_torchscript(node.annotation):
        node.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.returns = None
        if ast.get_docstring(node) and len(node.body) > 1:
            node.body = node.body[1:]
        kept = (each for each in node.decorator_list if "register_backend" not in ast.unparse(each))
        node.decorator_list = list(kept)
    if isinstance(node, ast.Nonlocal):
        raise Unwritable("a function of the test assigns to a variable of the test")


def _is_for_torchscript(annotation: ast.expr | None) -> bool:
    return isinstance(annotation, ast.Name) and annotation.id in ("int", "float", "bool", "str")


def _local_names(tree: Any) -> set[str]:
    """Return a function's own variables, which hide those of its module."""
    if isinstance(tree, ast.ClassDef):
        return set()
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    declared = (node.names for node in ast.walk(tree) if isinstance(node, ast.Global))
    given = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    return given | assigned.difference(*declared)


def _visible_names(target: Any) -> dict[str, Any]:
    """Return the globals and the closure's variables that a function or class can see."""
    found = dict(vars(inspect.getmodule(target) or types)) if isinstance(target, type) else {}
    for base in target.__bases__ if isinstance(target, type) else ():
        found.setdefault(base.__name__, base)
    for function in _functions_of(target):
        found = function.__globals__ | found
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it is empty
                found[name] = cell.cell_contents
    return found


def _functions_of(target: Any) -> Iterator[types.FunctionType]:
    for member in vars(target).values() if isinstance(target, type) else [target]:
        function = inspect.unwrap(getattr(member, "__func__", member))
        if isinstance(function, types.FunctionType):
            yield function
