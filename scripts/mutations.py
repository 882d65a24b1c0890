"""Seeded edits of one module, its conftest and its data file, for `benchmark_mutations.py`."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA_FILE = "most_dimensions.txt"
#: Few modules have a constant, a data file and code that only compiling reaches. These are added.
_ADDED = f"""
import functools, pathlib
_MOST_DIMENSIONS = 8

@functools.lru_cache
def _most_dimensions():
    return int(pathlib.Path(__file__).with_name("{DATA_FILE}").read_text())

def _only_compiled(x):
    return x * 1 + 0
"""
_USES = (
    "if isinstance({x}, torch.Tensor): assert {x}.dim() <= _MOST_DIMENSIONS",
    "if isinstance({x}, torch.Tensor) and torch.compiler.is_compiling(): {x} = _only_compiled({x})",
    "if isinstance({x}, torch.Tensor) and not torch.compiler.is_compiling():"
    " assert {x}.dim() <= _most_dimensions()",
)
_DECORATORS = ("torch.no_grad()", "torch.compiler.disable", "functools.lru_cache", "staticmethod")
_OTHER_OPERATOR = {ast.Add: ast.Sub, ast.Mult: ast.Add, ast.Sub: ast.Add, ast.Div: ast.Mult}


def graft(module: Path) -> None:
    """Make the module's first three functions use what `_ADDED` has."""
    tree = ast.parse(module.read_text())
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for function, use in zip(functions, _USES, strict=False):
        function.body[:0] = ast.parse(use.format(x=function.args.args[0].arg)).body
    first = tree.body.index(functions[0])
    tree.body[first:first] = ast.parse(_ADDED).body
    module.write_text(ast.unparse(tree))
    module.with_name(DATA_FILE).write_text("8")


@dataclass
class Mutator:
    """Each edit also changes the file's layout, and so every line number."""

    module: Path
    conftest: Path
    rng: random.Random

    @property
    def kinds(self) -> dict[str, Callable[[], None]]:
        """By name, the edits that it can make."""
        return {
            "body": lambda: self._edit(self.module, self._body),
            "default": lambda: self._edit(self.module, self._default),
            "constant": lambda: self._edit(self.module, self._constant),
            "decorator": lambda: self._edit(self.module, self._decorator),
            "class attribute": lambda: self._edit(self.module, self._class_attribute),
            "import": lambda: self._edit(self.module, self._import),
            "conftest": lambda: self._edit(self.conftest, self._body),
            "data file": self._data,
            "no graph": lambda: self._edit(self.module, self._no_graph),
            "only compiled": lambda: self._edit(self.module, self._only_compiled),
        }

    def _edit(self, file: Path, change: Callable[[ast.Module], None]) -> None:
        tree = ast.parse(file.read_text())
        change(tree)
        file.write_text("# edited\n" * self.rng.randrange(1, 99) + ast.unparse(tree))

    def _functions(self, tree: ast.Module) -> list[ast.FunctionDef]:
        return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]

    def _body(self, tree: ast.Module) -> None:
        self._inside(self.rng.choice([f for f in self._functions(tree) if _mutable(f.body)]).body)

    def _no_graph(self, tree: ast.Module) -> None:
        """Pass what a function returns through a new helper."""
        returns = (n for n in ast.walk(tree) if isinstance(n, ast.Return) and n.value)
        node = self.rng.choice(list(returns))
        node.value = _parsed(f"_unchanged({ast.unparse(node.value or node)})")
        tree.body += ast.parse("def _unchanged(result): return result").body

    def _only_compiled(self, tree: ast.Module) -> None:
        self._inside(next(f for f in self._functions(tree) if f.name == "_only_compiled").body)

    def _inside(self, statements: list[ast.stmt]) -> None:
        match node := self.rng.choice(_mutable(statements)):
            case ast.Constant(value=int(value) | float(value)):
                node.value = self.rng.choice(sorted({0, 1, 3, value + 1, value * 2} - {value}))
            case ast.BinOp():
                node.op = _OTHER_OPERATOR[type(node.op)]()
            case ast.Return(value=ast.expr() as result):
                node.value = ast.Subscript(ast.List([result]), ast.Constant(self.rng.randrange(2)))

    def _default(self, tree: ast.Module) -> None:
        function = self.rng.choice([f for f in self._functions(tree) if f.args.defaults])
        function.args.defaults[-1] = _parsed(self.rng.choice(["0", "2", "torch.ones(3)"]))

    def _constant(self, tree: ast.Module) -> None:
        self._inside([node for node in tree.body if isinstance(node, ast.Assign)])

    def _decorator(self, tree: ast.Module) -> None:
        function = self.rng.choice(self._functions(tree))
        function.decorator_list.append(_parsed(self.rng.choice(_DECORATORS)))

    def _class_attribute(self, tree: ast.Module) -> None:
        body = self.rng.choice([n for n in tree.body if isinstance(n, ast.ClassDef)]).body
        if self.rng.randrange(2):
            self._inside([node for node in body if isinstance(node, (ast.Assign, ast.AnnAssign))])
        else:
            body += ast.parse("__call__ = None").body

    def _import(self, tree: ast.Module) -> None:
        """Bind one of the names that a function calls to something else."""
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        called = {each.id for each in calls if isinstance(each, ast.Name)}
        imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
        node = self.rng.choice(
            [n for n in imports if [a.name for a in n.names][:2] in [[c] for c in called]]
        )
        node.module, node.level = "torch", 0
        node.names = [ast.alias(self.rng.choice(["clone", "neg", "is_tensor"]), node.names[0].name)]

    def _data(self) -> None:
        self.module.with_name(DATA_FILE).write_text(str(self.rng.randrange(6)))


def _parsed(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def _mutable(statements: list[ast.stmt]) -> list[ast.AST]:
    return [
        node
        for statement in statements
        for node in ast.walk(statement)
        if (isinstance(node, ast.Constant) and type(node.value) in (int, float))
        or (isinstance(node, ast.BinOp) and type(node.op) in _OTHER_OPERATOR)
        or (isinstance(node, ast.Return) and node.value)
    ]
