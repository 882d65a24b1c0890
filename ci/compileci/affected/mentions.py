"""The names that a piece of Python mentions. Whatever mentions a changed name is changed too.

A mention is one of these. A module is known by the last part of its name.

    name           a variable
    .name          an attribute, or a word in a string
    module:name    what is imported from a module
    =name, =.name  a value that is used as a whole, as `module` is in `getattr(module, key)`
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

#: What code mentions that can find any name of any module, and any name of its own.
ANY_NAME, OWN_NAMES = "*", "*own"
_FINDING_ANY = frozenset(
    ["import_module", "getmodule", "__import__", "__subclasses__", "__init_subclass__"]
)
_EVALUATING = frozenset(["eval", "exec"])
_FINDING_OWN = frozenset(["globals", "vars", "dir"])
WORD = re.compile(r"\w+")
#: It counts as a word of a file that has `from module import *`, which may bring any name.
STAR_IMPORT = "import *"


def module_of(file: str, level: int = 0) -> str:
    """The last part of its name, or of that of the package so many levels up."""
    path = PurePosixPath(file)
    if level:
        return path.parents[min(level, len(path.parents)) - 1].name
    return path.parent.name if path.stem == "__init__" else path.stem


def mentions(file: str, node: ast.AST) -> frozenset[str]:
    """Of a function whose body has been taken out, the annotations do not count."""
    return frozenset(_mentions(file, node))


def _mentions(file: str, top: ast.AST) -> Iterator[str]:
    waiting = [(top, True)]
    while waiting:
        node, is_whole = waiting.pop()
        found = _own_mentions(file, node)
        yield from found
        if is_whole and isinstance(node, (ast.Name, ast.Attribute)):
            yield f"={found[0]}"
        inner: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and not node.body:
            inner = [*node.decorator_list, *defaults_of(node)]
        takes_a_part = isinstance(node, ast.Attribute) and node.attr != "__dict__"
        waiting += ((each, not takes_a_part) for each in inner)


def defaults_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.expr]:
    """Those of its parameters."""
    return [*function.args.defaults, *filter(None, function.args.kw_defaults)]


def _own_mentions(file: str, node: ast.AST) -> list[str]:
    match node:
        case ast.Attribute(value=ast.Name(id="sys"), attr="modules"):
            return [".modules", ANY_NAME]
        case ast.Name(id=name) | ast.Attribute(attr=name):
            own = name if isinstance(node, ast.Name) else f".{name}"
            return [own, ANY_NAME] if name in _FINDING_ANY or own in _EVALUATING else [own]
        case ast.Constant(value=str(text)):
            return [f".{word}" for word in WORD.findall(text)]
        case ast.Call(func=ast.Name(id=name), args=[]) if name in _FINDING_OWN:
            return [OWN_NAMES]
        case ast.Import(names=aliases):
            parts = [part for alias in aliases for part in alias.name.split(".")]
            bound = (each.name.split(".")[-1 if each.asname else 0] for each in aliases)
            return [*(f".{part}" for part in parts), *(f"=.{module}" for module in bound)]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            parts = module.split(".") if module else []
            source = parts[-1] if parts else module_of(file, level)
            names = (f"{mark}{each.name}" for each in aliases for mark in (f"{source}:", "=."))
            return [*(f".{part}" for part in parts), *names]
        case ast.FunctionDef(name=name) if name in _FINDING_ANY:
            return [ANY_NAME]
        case ast.FunctionDef() | ast.AsyncFunctionDef() if node.body and _takes_fixtures(node):
            return [f".{each.arg}" for each in (*node.args.args, *node.args.kwonlyargs)]
    return []


def _takes_fixtures(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    decorators = map(ast.unparse, function.decorator_list)
    return function.name.startswith("test") or any("fixture" in each for each in decorators)


class Names:
    """Some names, as the mentions that may mean one of them."""

    def __init__(self) -> None:
        self._everywhere: set[str] = set()
        self._in_file: dict[str, set[str]] = defaultdict(set)
        #: A file that has none of these words mentions none of the names.
        self.words: set[str] = set()

    def __len__(self) -> int:
        return len(self._everywhere) + sum(map(len, self._in_file.values()))

    def add(self, file: str, name: str, *, as_attribute: bool = True) -> None:
        """One that a module binds."""
        self._in_file[file].add(name)
        self._everywhere.add(f"{module_of(file)}:{name}")
        self._everywhere.update([f".{name}"] if as_attribute else [])
        self.words.update([name, STAR_IMPORT])

    def add_anywhere(self, name: str) -> None:
        """One whose module is not known."""
        self._everywhere |= {name, f".{name}"}
        self.words.add(name)

    def add_module(self, file: str) -> None:
        """One of its names has changed, which code may find without mentioning it."""
        self._everywhere |= {ANY_NAME, f"=.{module_of(file)}"}
        self._in_file[file].add(OWN_NAMES)
        self.words |= {module_of(file), "modules"} | _FINDING_ANY | _EVALUATING | _FINDING_OWN

    def add_alias(self, file: str, name: str) -> None:
        """That of such a module."""
        self._in_file[file].add(f"={name}")
        self._everywhere.add(f"=.{name}")
        self.words.add(name)

    def of_module(self, module: str) -> list[str]:
        """Those that `from module import *` may bind."""
        prefix = f"{module}:"
        return [each.removeprefix(prefix) for each in self._everywhere if each.startswith(prefix)]

    def among(self, file: str, mentioned: frozenset[str]) -> str | None:
        """One of these mentions that may mean one. That of a name goes before that of a module."""
        found = mentioned & self._everywhere | mentioned & self._in_file[file]
        return min(found, key=lambda each: (each.startswith("="), each), default=None)
