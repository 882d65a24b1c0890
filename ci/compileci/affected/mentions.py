"""The names that a piece of Python mentions. Whatever mentions a changed name is changed too.

A mention is `name` for a variable, `.name` for an attribute or a word in a string, and
`module:name` for what is imported from a module, which is known by the last part of its name.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

#: What code mentions that finds names by itself, as `getattr(module, name)` does.
ANY_NAME = "*"
_REFLECTING_FUNCTIONS = frozenset(["vars", "dir", "globals", "eval", "exec", "__import__"])
_LOOKUPS = frozenset(["getattr", "hasattr"])
_REFLECTING = frozenset(
    [
        *("__dict__", "__subclasses__", "__init_subclass__", "__annotations__", "__defaults__"),
        *("getmembers", "signature", "getfullargspec", "attrgetter", "import_module"),
    ]
)
WORD = re.compile(r"\w+")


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
    waiting = [top]
    while waiting:
        node = waiting.pop()
        yield from _own_mentions(file, node)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and not node.body:
            waiting += filter(None, [*node.decorator_list, *defaults_of(node)])
        else:
            waiting += ast.iter_child_nodes(node)


def defaults_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.expr]:
    """Those of its parameters."""
    return [*function.args.defaults, *filter(None, function.args.kw_defaults)]


def _own_mentions(file: str, node: ast.AST) -> list[str]:
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr="__dict__"):
            return []  # a change to its class counts anyway
        case ast.Name(id=name) | ast.Attribute(attr=name):
            own = name if isinstance(node, ast.Name) else f".{name}"
            return [own, ANY_NAME] if name in _REFLECTING else [own]
        case ast.Constant(value=str(text)):
            return [f".{word}" for word in WORD.findall(text)]
        case ast.Call() if _reflects(node):
            return [ANY_NAME]
        case ast.Import(names=aliases):
            return [f".{part}" for alias in aliases for part in alias.name.split(".")]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            parts = module.split(".") if module else []
            source = parts[-1] if parts else module_of(file, level)
            return [*(f".{part}" for part in parts), *(f"{source}:{a.name}" for a in aliases)]
        case ast.FunctionDef(name=name) if name in _REFLECTING:
            return [ANY_NAME]
        case ast.FunctionDef() | ast.AsyncFunctionDef() if node.body and _takes_fixtures(node):
            return [f".{each.arg}" for each in (*node.args.args, *node.args.kwonlyargs)]
    return []


def _reflects(call: ast.Call) -> bool:
    name = call.func.id if isinstance(call.func, ast.Name) else ""
    if call.args and isinstance(call.args[0], ast.Name) and call.args[0].id == "self":
        return False
    if name in _LOOKUPS:
        return not (len(call.args) > 1 and isinstance(call.args[1], ast.Constant))
    return name in _REFLECTING_FUNCTIONS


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
        self.words.update([name, module_of(file)] if name == "__all__" else [name])

    def add_anywhere(self, name: str) -> None:
        """One whose module is not known."""
        self._everywhere |= {name, f".{name}"}
        self.words.add(name)

    def add_reflection(self) -> None:
        """Code that finds names by itself may find one of these."""
        self._everywhere.add(ANY_NAME)
        self.words |= _REFLECTING | _REFLECTING_FUNCTIONS | _LOOKUPS

    def of_module(self, module: str) -> list[str]:
        """Those that `from module import *` may bind."""
        prefix = f"{module}:"
        return [each.removeprefix(prefix) for each in self._everywhere if each.startswith(prefix)]

    def among(self, file: str, mentioned: frozenset[str]) -> str | None:
        """One that is mentioned, if any is."""
        found = mentioned & self._everywhere or mentioned & self._in_file[file]
        return min(found).rpartition(":")[2].lstrip(".") if found else None
