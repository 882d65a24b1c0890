"""Build the top of a script: its imports, the definitions that it copies, and its file of data."""

from __future__ import annotations

import ast
import io
import itertools
import os
import pickle
import pkgutil
import sys
import types
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from compileci.harness.runners.base import Unwritable
from compileci.harness.spec import Call
from compileci.harness.standalone import definitions
from compileci.harness.standalone.literals import LiteralWriter
from compileci.harness.values.walking import tensors_in
from compileci.protocol import masking

_LOAD = """def load():
    return torch.load(Path(__file__).with_suffix(".pt"), weights_only=False)"""
_LOAD_IN_A_TEST = """def load():
    with mock.patch.dict(sys.modules, __main__=sys.modules[__name__]):
        return torch.load(Path(__file__).with_suffix(".pt"), weights_only=False)"""
#: The names that a script defines itself.
_RESERVED_NAMES = (
    *("calls", "compiled", "leaves", "load", "run", "Path"),
    *("baseline", "count_draws", "counters", "error_of", "in_float64", "tree_map"),
)
#: The project's folder. It is read at import, since a saved call runs in another one.
_ROOT = Path.cwd()


@dataclass(frozen=True)
class RenderedScript:
    """A script, and what it loads from the `.pt` file of the same name."""

    text: str
    data: bytes = b""

    def save(self, path: Path) -> None:
        """Write the script, and its data beside it."""
        path.write_text(self.text, "utf-8")
        if self.data:
            path.with_suffix(".pt").write_bytes(self.data)


@dataclass(frozen=True)
class _EnvironmentVariable:
    """A placeholder that is unpickled as the value of an environment variable."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return os.getenv, (self.name, "")


@dataclass
class SourceBuilder:
    """Gives the expressions for a script's body, and then puts what they need above that body."""

    #: False for a test, whose data must find the copied definitions in another module.
    is_main: bool = True
    _imports: set[str] = field(default_factory=set)
    _definitions: list[str] = field(default_factory=list)
    _names: dict[str, Any] = field(
        default_factory=lambda: {"torch": torch} | dict.fromkeys(_RESERVED_NAMES)
    )
    #: What goes into the file: variables of the script by their names, and its calls.
    _stored: dict[str, Any] = field(default_factory=dict)

    def reserve_variables(self, code: str) -> None:
        """Keep the names that this code assigns to from being given to the project's objects."""
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._names.setdefault(node.id, None)

    def expression_for(self, target: Any) -> str:
        """Return an expression for a function or class.

        The script imports it from the shortest path that has it, or else copies its source.
        """
        if found := _find_import(target):
            module, path = found
            if module.partition(".")[0] == "torch" and module in sys.modules and "._" not in module:
                return f"{module}.{path}"
            top, dot, rest = path.partition(".")
            name = self._reserve_name(getattr(sys.modules[module], top), top)
            self._imports.add(f"from {module} import {top}" + f" as {name}" * (name != top))
            return f"{name}{dot}{rest}"
        if known := next((n for n, each in self._names.items() if each is target), None):
            return known
        wanted = str(getattr(target, "__name__", "")).lstrip("_")
        name = self._reserve_name(target, wanted if wanted.isidentifier() else "function")
        self._define(name, target)
        return name

    def calls(self, calls: list[Call], literals: LiteralWriter | None) -> str:
        """Return an expression for a list of `(args, kwargs)`, which are new at each evaluation."""
        tensors = [tensors_in((call.args, call.kwargs)) for call in calls]
        with suppress(Unwritable):
            if literals and not any(map(_has_shared_memory, calls, tensors)):
                rows = (f"        {literals.spell((call.args, call.kwargs))},\n" for call in calls)
                return f"[\n{''.join(rows)}    ]"
        self._stored["calls"] = [(call.args, call.kwargs) for call in calls]
        return 'load()["calls"]'

    def value(self, value: Any, key: str) -> str:
        """Return an expression for a value: a literal, or else its key in the file of data."""
        with suppress(Unwritable):
            return LiteralWriter(self.expression_for).spell(value)
        self._stored[key] = value
        return key

    def add_import(self, line: str) -> None:
        self._imports.add(line)

    def render(self, body: str) -> RenderedScript:
        """Return the whole script, or raise Unwritable for a secret or an unpicklable value."""
        data, stored = b"", 0
        while stored < len(self._stored):  # a class that is met on the way may need more
            stored = len(self._stored)
            data = self._pickle(dict(self._stored))
        variables = [f'{name} = load()["{name}"]' for name in self._stored if name != "calls"]
        if data:
            self._imports.add("from pathlib import Path")
        load = _LOAD if self.is_main or not self._definitions else _LOAD_IN_A_TEST
        if data and load is _LOAD_IN_A_TEST:
            self._imports |= {"import sys", "from unittest import mock"}
        imports = sorted({"import torch", *self._imports}, key=lambda s: (s[:4] == "from", s))
        parts = [*self._definitions, *([load] if data else []), "\n".join(variables), body]
        text = "\n\n".join(["\n".join(imports), *filter(None, parts)]) + "\n"
        if masking.holds_a_secret(text.encode() + data):
            raise Unwritable("it would hold a secret of the environment")
        return RenderedScript(text, data)

    def _reserve_name(self, value: Any, wanted: str) -> str:
        """Return the wanted name for a value, with a number after it if another value has it."""
        names = itertools.chain([wanted], (f"{wanted}{number}" for number in itertools.count(2)))
        return next(name for name in names if self._names.setdefault(name, value) is value)

    def _define(self, name: str, value: Any) -> None:
        """Give a name its value, by an import, copied source, a literal or stored data."""
        if isinstance(value, types.ModuleType):
            if is_test_code(value.__name__):
                raise Unwritable(f"it uses the tests' own module {value.__name__}")
            alias = "" if name == value.__name__ else f" as {name}"
            self._imports.add(f"import {value.__name__}{alias}")
        elif _find_import(value):
            if (other := self.expression_for(value)) != name:
                self._definitions.append(f"{name} = {other}")
        elif isinstance(value, (type, types.FunctionType)):
            definition = definitions.make_definition(value, name)
            for used, held in definition.uses.items():
                self._bind(used, held)
            self._definitions.append(definition.text)
        else:
            try:
                self._definitions.append(
                    f"{name} = {LiteralWriter(self.expression_for).spell(value)}"
                )
            except Unwritable:
                self._stored[name] = value

    def _bind(self, name: str, value: Any) -> None:
        """Define a name that copied source uses, and that so cannot be changed."""
        if name in self._names:
            if self._names[name] is not value:
                raise Unwritable(f"two things that it uses are called {name}")
            return
        other = next((n for n, each in self._names.items() if each is value), None)
        self._names[name] = value
        if other and isinstance(value, type) and not _find_import(value):
            self._definitions.append(f"{name} = {other}")
        else:
            self._define(name, value)

    def _pickle(self, value: Any) -> bytes:
        """Pickle a value, with secrets left to the environment and test code to the script."""
        name_of = self.expression_for

        class Pickler(pickle._Pickler):  # the one in C never asks about a string
            def reducer_override(self, each: Any) -> Any:
                if type(each) is str and masking.mask(each) != each:
                    parts = enumerate(masking.split_at_variables(each))
                    return "".join, (
                        [_EnvironmentVariable(p) if index % 2 else p for index, p in parts],
                    )
                if isinstance(each, torch.Tensor) and not each.is_leaf:
                    return torch.clone, (each.detach().requires_grad_(),)
                if not isinstance(each, (type, types.FunctionType)) or _pickles_by_name(each):
                    return NotImplemented
                module, path = _find_import(each) or ("__main__", name_of(each))
                return pkgutil.resolve_name, (f"{module}:{path}",)

        file = io.BytesIO()
        module = types.SimpleNamespace(__name__="pickle", Pickler=Pickler, dump=pickle.dump)
        try:
            torch.save(value, file, pickle_module=module, pickle_protocol=4)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise Unwritable(f"an argument cannot be pickled: {error}") from None
        return file.getvalue()


def is_test_code(module: str) -> bool:
    """Return whether a script must do without a module: one of the tests, or of compileci."""
    if module.partition(".")[0] in ("__main__", "compileci"):
        return True
    file = (
        Path(vars(sys.modules[module]).get("__file__") or "") if module in sys.modules else Path()
    )
    if "site-packages" in file.parts or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    is_named_so = file.name.startswith("test_") or file.name.endswith(("_test.py", "conftest.py"))
    folders = file.relative_to(_ROOT).parts[:-1] if file.is_relative_to(_ROOT) else ()
    return is_named_so or not {"test", "tests"}.isdisjoint(folders)


def _find_import(target: Any) -> tuple[str, str] | None:
    """Return the module and the dotted path in it by which a script can import an object."""
    home, path = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not (callable(target) and isinstance(home, str) and isinstance(path, str)):
        return None
    parts = home.split(".")
    for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        if module not in sys.modules or is_test_code(module):
            continue
        # A class method's function takes the class as an argument, and the method does not.
        paths = (path, path.rpartition(".")[2])
        for each in (*paths, *(f"{other}.__func__" for other in paths)):
            if _resolve(module, each) is target:
                return module, each
    if home in sys.modules and not is_test_code(home):  # made by a factory, and then given a name
        names = (name for name, value in vars(sys.modules[home]).items() if value is target)
        return next(((home, name) for name in names), None)
    return None


def _resolve(module: str, path: str) -> Any:
    """Return the object at a dotted path in an imported module, or None."""
    found: Any = sys.modules[module]
    top, *rest = path.split(".")
    found = vars(found).get(top)
    for name in rest:
        found = getattr(found, name, None)
    return found


def _pickles_by_name(target: Any) -> bool:
    """Return whether pickle's own reference by name would work in a script."""
    module = str(target.__module__)
    if module not in sys.modules or is_test_code(module):
        return False
    return module == "builtins" or _resolve(module, target.__qualname__) is target


def _has_shared_memory(call: Call, tensors: list[torch.Tensor]) -> bool:
    """Return whether two of a call's tensors share memory, which literals would separate."""
    given = torch.utils._pytree.tree_leaves((call.args, call.kwargs))
    dense = [t for t in tensors if t.layout == torch.strided and t.numel()]
    is_given_twice = sum(isinstance(each, torch.Tensor) for each in given) > len(tensors)
    return is_given_twice or len({t.untyped_storage().data_ptr() for t in dense}) < len(dense)
