"""A Python file as its functions, and the statements that are left without their bodies."""

from __future__ import annotations

import ast
import copy
import functools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from compileci.affected import purity, state
from compileci.affected.mentions import mentions

_Def = ast.FunctionDef | ast.AsyncFunctionDef
#: Decorators that compile a function from its source, so that Python never runs it.
_FROM_SOURCE = re.compile(r"script|jit|vectorize")
#: TorchScript reads these comments.
_TYPE_COMMENT = re.compile(rb"# type:(?! *ignore).*")


@dataclass(eq=False)
class Function:
    """An outermost `def`, with all that is inside it. A method is one too."""

    outline: Outline
    node: _Def
    #: With its classes, as in `Resize.forward`.
    name: str

    @property
    def line(self) -> int:
        """As its code object has it."""
        return min(each.lineno for each in (self.node, *self.node.decorator_list))

    @property
    def key(self) -> str:
        """As a footprint has it."""
        return f"{self.outline.file}:{self.line}"

    @property
    def bound_as(self) -> str:
        """The module's name for it, or for its class."""
        return self.name.partition(".")[0]

    @functools.cached_property
    def code(self) -> object:
        """Equal unless more than comments, docstrings and layout differ."""
        lines = self.outline.lines[self.line - 1 : self.node.end_lineno]
        return ast.dump(self.node), _TYPE_COMMENT.findall(b"\n".join(lines))

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        """In its decorators, its signature and its body."""
        return mentions(self.outline.file, self.node)

    @functools.cached_property
    def state(self) -> state.State:
        """What it may leave behind."""
        return state.state_of(self.node, self.outline.variables, is_a_method="." in self.name)

    @property
    def is_memoised(self) -> bool:
        """Then a later call may get its result without running it."""
        return any(state.MEMOISING.search(purity.last_name(d)) for d in self.node.decorator_list)

    @property
    def is_compiled_from_source(self) -> bool:
        """By TorchScript, Triton or Numba."""
        return any(_FROM_SOURCE.search(purity.last_name(d)) for d in self.node.decorator_list)

    @property
    def has_unknown_decorator(self) -> bool:
        """One that may do anything with it."""
        return not all(map(purity.is_known_decorator, self.node.decorator_list))


@dataclass(eq=False)
class Statement:
    """One of the module's own. A class is one, with the signatures of its methods."""

    file: str
    node: ast.stmt
    names: list[str]
    #: It may do more than bind those names.
    has_effects: bool

    @functools.cached_property
    def code(self) -> str:
        """Equal unless more than comments, docstrings and layout differ."""
        return ast.dump(self.node)

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        """The list `__all__` only says what is exported."""
        return frozenset() if self.names == ["__all__"] else mentions(self.file, self.node)

    @property
    def place(self) -> str:
        """`file:line`."""
        return f"{self.file}:{self.node.lineno}"

    @property
    def is_an_import(self) -> bool:
        """Of a single name."""
        return isinstance(self.node, (ast.Import, ast.ImportFrom))


class Outline:
    """Raises SyntaxError or ValueError unless the source is Python."""

    def __init__(self, file: str, source: bytes) -> None:
        self.file = file
        self.lines = source.splitlines()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the project's own, such as for an escape in a string
            tree = ast.parse(source)
        self.docstrings = [text for node in _scopes(tree) if (text := _take_docstring(node))]
        self.functions = list(self._take_functions(tree, ""))
        self.statements = [
            Statement(file, node, _names_bound_by(node), not purity.only_binds(node))
            for whole in tree.body
            for node in _one_name_each(whole)
        ]
        defined = (each for each in self.statements if not isinstance(each.node, ast.Import))
        times = Counter(name for each in defined for name in each.names)
        for each in self.statements:  # then it matters where it stands
            each.has_effects |= any(times[name] > 1 for name in each.names)

    @functools.cached_property
    def variables(self) -> state.Variables:
        """Those that a function may store something in."""
        values = {
            name: each.node.value
            for each in self.statements
            if isinstance(each.node, (ast.Assign, ast.AnnAssign)) and each.node.value
            for name in each.names
        }
        calls = {name: value for name, value in values.items() if isinstance(value, ast.Call)}
        return state.Variables(
            imported={n for each in self.statements if each.is_an_import for n in each.names},
            empty={name for name, value in values.items() if state.is_an_empty_container(value)},
            objects={name for name, call in calls.items() if not purity.is_pure(call)},
            filling={n for n, call in calls.items() if purity.last_name(call) == "defaultdict"},
        )

    @functools.cached_property
    def by_line(self) -> dict[int, Function]:
        """Its functions."""
        return {function.line: function for function in self.functions}

    @functools.cached_property
    def by_name(self) -> dict[str, list[Function]]:
        """A property with a setter has two, say."""
        found = defaultdict(list)
        for function in self.functions:
            found[function.name].append(function)
        return dict(found)

    @property
    def effects(self) -> list[str]:
        """The code of the statements that have some, in order."""
        return [each.code for each in self.statements if each.has_effects]

    @property
    def bindings(self) -> set[tuple[str, bool, object]]:
        """Of the others: a name, whether it is imported, and its code and place among effects."""
        found: set[tuple[str, bool, object]] = set()
        effects = 0
        for each in self.statements:
            effects += each.has_effects
            for name in () if each.has_effects else each.names:
                found.add((name, each.is_an_import, (each.code, effects)))
        return found

    def _take_functions(self, scope: ast.AST, prefix: str) -> Iterator[Function]:
        for node in list(ast.iter_child_nodes(scope)):
            if isinstance(node, _Def):
                yield Function(self, copy.copy(node), prefix + node.name)
                # Calling a generator does not run its body, so being one is part of its signature.
                node.body, node.type_comment = [], str(_is_a_generator(node))
                is_a_test = isinstance(scope, ast.ClassDef) and node.name.startswith("test")
                if is_a_test and purity.only_binds(node):  # it is nothing to its neighbours
                    scope.body.remove(node)  # type: ignore[attr-defined]
            elif not isinstance(node, ast.expr):
                inner = f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
                yield from self._take_functions(node, inner)


def _is_a_generator(node: ast.AST) -> bool:
    inner = (each for each in ast.iter_child_nodes(node) if not isinstance(each, _Def | ast.Lambda))
    return any(
        isinstance(each, ast.Yield | ast.YieldFrom) or _is_a_generator(each) for each in inner
    )


def _scopes(node: ast.AST) -> Iterator[ast.Module | ast.ClassDef | _Def]:
    if isinstance(node, (ast.Module, ast.ClassDef, _Def)):
        yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.expr, ast.arguments)):
            yield from _scopes(child)


def _take_docstring(node: ast.Module | ast.ClassDef | _Def) -> str | None:
    text = ast.get_docstring(node, clean=False)
    if text is not None:
        node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node.body[0])]
    return text


def _one_name_each(node: ast.stmt) -> list[ast.stmt]:
    """So that one more name in an import leaves the others as they were."""
    if not isinstance(node, (ast.Import, ast.ImportFrom)):
        return [node]
    parts: list[ast.stmt] = []
    for alias in node.names:
        parts.append(part := copy.copy(node))
        part.names = [alias]
    return parts


def _names_bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Name(id=name, ctx=ast.Store()):
            return [name]
        case ast.alias(name=name, asname=other):
            return [other or name.partition(".")[0]]
        case ast.comprehension() | ast.Lambda():
            return []
    inner = (name for child in ast.iter_child_nodes(node) for name in _names_bound_by(child))
    return list(dict.fromkeys(inner))
