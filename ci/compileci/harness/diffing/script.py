"""Write a script that shows how a call has changed, and that needs only torch and the library."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
import textwrap
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from compileci.harness.calls.observation import named_arguments
from compileci.harness.calls.outcome import GRADIENT, RESULT
from compileci.harness.diffing.varied_call import BACKWARD_ERROR, VariedCall
from compileci.harness.runners.base import call_module
from compileci.harness.standalone.literals import LiteralWriter
from compileci.harness.standalone.source import SourceBuilder
from compileci.protocol.diffing import Aspect, ValueChange

_OF_ERRORS = (Aspect.NOW_RAISES, Aspect.NOW_RETURNS, Aspect.ERROR_TYPE)
_PLAIN = '''\
def plain(value):
    """The value itself if it can be compared, or else the name of its type."""
    if type(value).__name__ == "ndarray":
        value = torch.tensor(value)
    if isinstance(value, torch.Tensor):
        return value.detach().as_subclass(torch.Tensor)
    return value if isinstance(value, (int, float, str)) else type(value).__name__'''


@dataclass(frozen=True)
class DiffScript:
    """Writes the function `observe`, which makes a call and returns the value that has changed."""

    call: VariedCall
    change: ValueChange
    #: 0 on the base and 1 on the change, as in `ValueChange.paths`.
    side: int
    #: The paths of the tensors among the call's results.
    results: list[str]

    def observe(self, path: Path) -> Any:
        """Write `observe` alone, run it, and return its value."""
        source = SourceBuilder()
        source.render(f"{self._definitions(source)}\n\nvalue = observe()").save(path)
        return execute(path, self.call).value

    def write(self, path: Path, before: Any) -> bool:
        """Write the script, which expects what `observe` has returned on the base.

        Return whether it fails, as it should.
        """
        source, options = SourceBuilder(), ""
        if self.change.aspect == Aspect.GRADIENT and isinstance(before, torch.Tensor):
            # The script weighs the results in its own way, so the gap is not known.
            sizes = before.abs().nan_to_num(0.0, 0.0).flatten().tolist()
            options = f", rtol=0, atol={max(sizes, default=0) * 1e-4:.2g}"
        elif self.change.gap and self.change.is_of_values:
            options = f", rtol=0, atol={self.change.gap / 2:.2g}"
        is_a_number = isinstance(before, (torch.Tensor, float))
        check = f"torch.testing.assert_close(after, before{options}, equal_nan=True)"
        lines = [
            self._definitions(source),
            f"before = {source.value(before, 'stored')}\nafter = observe()",
            'print("before:", before)\nprint("after: ", after)',
            "assert type(after) is type(before)\n"
            + (check if is_a_number else "assert after == before"),
        ]
        script = source.render("\n\n".join(lines))
        top = f"import sys\n\nsys.path[:0] = {_list_import_roots()!r}\n"
        dataclasses.replace(script, text=top + script.text).save(path)
        try:
            execute(path, self.call)
        except AssertionError:
            return True
        return False

    def _definitions(self, source: SourceBuilder) -> str:
        call, modes = self.call, self.call.modes
        literals = LiteralWriter(source.expression_for)
        lines = [
            f"[(args, kwargs)] = {textwrap.dedent('    ' + source.calls([call.call], literals))}"
        ]
        if call.earlier is not None:
            lines.append(f"earlier = {source.value(call.earlier, 'earlier_arguments')}")
        if modes.default_dtype != torch.float32:
            lines.append(f"torch.set_default_dtype({modes.default_dtype})")
        lines.append(f"torch.manual_seed({call.seed})")
        for module in self._other_generators():
            source.add_import(f"import {module}")
            lines.append(f"{module}.seed({call.seed})")
        body = textwrap.indent("\n".join([*lines, *self._observing(source)]), "    ")
        helpers = [_PLAIN] if "plain(" in body else []
        return "\n\n".join([*helpers, f"def observe():\n{body}"])

    def _other_generators(self) -> list[str]:
        """Return Python's and NumPy's modules of random numbers, if the library names them."""
        modules = filter(None, map(sys.modules.get, self.call.globals.modules))
        named = {
            getattr(v, "__name__", "")
            for m in modules
            for v in vars(m).values()
            if isinstance(v, types.ModuleType)
        }
        return [
            module for module in ("random", "numpy.random") if module.partition(".")[0] in named
        ]

    def _observing(self, source: SourceBuilder) -> list[str]:
        """Return the statements that make the call, and return what has changed."""
        aspect, path = self.change.aspect, self.change.paths[self.side]
        made, value = self._calling(source), self._expression(path.removeprefix(GRADIENT))
        if aspect in _OF_ERRORS:
            return _catching([*made, 'return "returns"'], "Exception", _RAISES)
        if aspect in (Aspect.NOW_SHARES, Aspect.NOW_COPIES):
            given, memory = self._expression(self.change.inputs[self.side]), "untyped_storage()"
            is_shared = f"{value}.{memory}.data_ptr() == {given}.{memory}.data_ptr()"
            return [*made, f'return "shared memory" if {is_shared} else "a copy"']
        if aspect != Aspect.GRADIENT:
            absent = "(AttributeError, LookupError, TypeError)"
            return [*made, *_catching([f"return plain({value})"], absent, 'return "nothing"')]
        lines = [
            f"results = [{', '.join(map(self._expression, self.results))}]",
            "torch.manual_seed(0)",
            "terms = [(y * torch.rand(y.shape).add(0.5).to(y)).sum() for y in results]",
            "loss = sum(terms, torch.zeros(()))",
        ]
        if path == BACKWARD_ERROR:
            backward = ["loss.real.backward()", 'return "has a backward"']
            return [*made, *lines, *_catching(backward, "Exception", _RAISES)]
        gradient = "torch.autograd.grad(loss.real, given, materialize_grads=True)[0]"
        is_reached = "loss.requires_grad and given.requires_grad"
        returned = f"return {gradient} if {is_reached} else torch.zeros_like(given)"
        return [f"given = {value}", *made, *lines, returned]

    def _calling(self, source: SourceBuilder) -> list[str]:
        call, modes = self.call, self.call.modes
        is_a_module = call.function is call_module
        function = "args[0]" if is_a_module else source.expression_for(call.function)
        rest = "[1:]" * is_a_module
        lines = [f"result = {function}(*args{rest}, **kwargs)"]
        if call.earlier is not None:
            lines[:0] = [
                "first = [earlier.get(index, each) for index, each in enumerate(args)]",
                f"{function}(*first{rest}, **{{k: earlier.get(k, v) for k, v in kwargs.items()}})",
            ]
        blocks = [f"for _ in range({call.times}):"] * (call.times > 1)
        blocks += [f'with torch.autocast("{modes.device}", {modes.autocast}):'] * bool(
            modes.autocast
        )
        blocks += ["with torch.inference_mode():"] if modes.inference else []
        blocks += [] if modes.grad or modes.inference else ["with torch.no_grad():"]
        for block in blocks:
            lines = [block, *(f"    {line}" for line in lines)]
        return lines

    def _expression(self, path: str) -> str:
        """Return how the script reaches what is at a path of an outcome."""
        call = self.call.call
        names = named_arguments(self.call.function, call)
        roots = {RESULT: "result"} | {
            name: f"kwargs[{name!r}]" if name in call.kwargs else f"args[{index}]"
            for index, name in enumerate(names)
        }
        root = max((name for name in roots if path.startswith(name)), key=len, default=RESULT)
        return roots[root] + re.sub(r"\.(\d+)\b", r"[\1]", path.removeprefix(root))


_RAISES = 'return f"raises {type(error).__name__}"'


def execute(path: Path, call: VariedCall) -> Any:
    """Run a script under the guard and in the state of a call, and return its module."""
    module = types.ModuleType("__main__")
    module.__file__ = str(path)
    with (
        call.original_state(),
        mock.patch.dict(sys.modules, __main__=module),
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _catching(lines: list[str], errors: str, handler: str) -> list[str]:
    caught = f"except {errors}{' as error' * ('error' in handler)}:"
    return ["try:", *(f"    {line}" for line in lines), caught, f"    {handler}"]


def _list_import_roots() -> list[str]:
    """Return the folders of the checkout from which packages have been imported, relative to it."""
    files = (
        getattr(each, "__dict__", {}).get("__file__")
        for n, each in sys.modules.items()
        if "." not in n
    )
    homes = {
        Path(file).parents[Path(file).stem == "__init__"]
        for file in files
        if isinstance(file, str) and file.startswith("/")
    }
    inside = (home for home in homes if home.is_relative_to(Path.cwd()))
    return sorted(os.path.relpath(home) for home in inside if "site-packages" not in home.parts)
