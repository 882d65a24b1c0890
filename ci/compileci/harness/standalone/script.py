"""Write a failing check as a script that needs only torch and the library."""

from __future__ import annotations

import functools
import os
import textwrap
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from compileci.harness.calls.outcome import Part
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import runner_types
from compileci.harness.runners.base import (
    Runner,
    ScriptTarget,
    Unwritable,
    call_module,
    config_modes,
)
from compileci.harness.runtime import isolation
from compileci.harness.standalone import endings
from compileci.harness.standalone.literals import LiteralWriter
from compileci.harness.standalone.source import RenderedScript, SourceBuilder
from compileci.harness.values.copying import Inputs
from compileci.harness.values.rounding import LIMITS
from compileci.harness.values.walking import tensors_in
from compileci.protocol.config import CompileConfig
from compileci.protocol.differences import MISSING_ERROR, SAME_DRAW, Difference

_LEAVES = '''\
def leaves(value, seen):
    """The tensors and numbers in containers, modules and other objects."""
    if type(value).__name__ == "ndarray" and value.dtype.kind in "biufc":
        value = torch.tensor(value.copy())
    if isinstance(value, (torch.Tensor, int, float)):
        return [value]
    if isinstance(value, (type, type(torch))) or any(value is each for each in seen):
        return []
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ()), "__self__"]
    parts = [getattr(value, name, None) for name in names]
    parts += [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    if isinstance(value, (list, tuple, dict)):
        parts += [*value, *value.values()] if isinstance(value, dict) else value
    if isinstance(value, (set, frozenset)):
        parts += sorted(value, key=repr)
    return [leaf for part in parts if part is not None for leaf in leaves(part, [*seen, value])]'''
_EVAL_MODE = (
    "[each.eval() for each in (*args, *kwargs.values()) if isinstance(each, torch.nn.Module)]"
)
_TENSORS = "[each for each in leaves({}, []) if isinstance(each, torch.Tensor)]"


class EagerResult(NamedTuple):
    """The result of a call without compiling, and whether it draws random numbers or writes."""

    result: Any
    draws: bool
    writes: bool


def candidate_scripts(
    request: CheckRequest, config: CompileConfig, device: str
) -> Iterator[ScriptWriter]:
    """Yield the scripts that may show a request's failure, the easiest to read first."""
    if not request.check.can_be_a_script:
        raise Unwritable("only checks of values, aliasing and first gradients can be written")
    differing = list(dict.fromkeys(map(Part.of_difference, request.differences)))
    parts = differing or [Part.RESULT, Part.GRADIENTS]  # an error may come from either
    parts = [part for part in parts if part != Part.GLOBALS]
    if not parts:
        raise Unwritable("no script can be written for a difference in global state")
    for runner in runner_types(config):
        for part in parts:
            for at_random in (True, False):
                yield ScriptWriter(request, config, device, part, runner.label, at_random)


@dataclass(frozen=True)
class ScriptWriter:
    """Writes the script that makes one request's calls and compares one part of them."""

    request: CheckRequest
    config: CompileConfig
    device: str
    part: Part = Part.RESULT
    #: The `label` of the runner.
    runner: str = ""
    #: Whether to write random tensors of the same range, in place of their own values.
    at_random: bool = False
    #: Replaces the `atol` that the check had.
    atol: float | None = None
    #: How often each call is made on the same objects.
    times: int = 1
    #: Whether to compare within default tolerances, against eager in float64.
    has_a_baseline: bool = False
    #: Whether the failure has shown while the compiler drew its own random numbers.
    draws_its_own: bool = False
    #: Whether to count graphs and graph breaks, and compare nothing.
    counts_graphs: bool = False

    @property
    def can_have_a_baseline(self) -> bool:
        """Return whether floats differ, of which eager can make more exact ones."""
        sizes = [each.size for each in self._differences]
        is_of_floats = bool(sizes) and all(size and not size.integers for size in sizes)
        return is_of_floats and not self.eager.draws

    @property
    def _differences(self) -> list[Difference]:
        return [each for each in self.request.differences if Part.of_difference(each) == self.part]

    def render(self) -> RenderedScript:
        """Return the script, which fails with an exception as the check did."""
        with suppress(Unwritable):
            is_usual = not self._special_ending("", SourceBuilder())
            is_short = self.has_a_baseline and self.part == Part.RESULT and self._is_finite
            if self._is_simple and (is_usual or is_short):
                return self._render_short(self._new_source())
        return self._render_full(self._new_source())

    def _new_source(self) -> SourceBuilder:
        """Return a builder that gives no function the name of one of the runner's variables."""
        source, stand_in = SourceBuilder(), self._target("function", SourceBuilder())
        source.reserve_variables("\n".join(self._runner.script_lines(stand_in)))
        return source

    def _target(self, function: str, source: SourceBuilder) -> ScriptTarget:
        is_a_module = self.request.function is call_module
        return ScriptTarget(self.config, function, source, is_a_module, self.request.other_shapes)

    @property
    def _runner(self) -> type[Runner]:
        runners = runner_types(self.config)
        return next((each for each in runners if each.label == self.runner), runners[0])

    @property
    def _is_simple(self) -> bool:
        """Return whether the function maps one tensor, and plain values, to another tensor."""
        calls, modes = self.request.calls, self.request.modes
        takes_one = all(
            c.args
            and isinstance(c.args[0], torch.Tensor)
            and not tensors_in((c.args[1:], c.kwargs))
            for c in calls
        )
        is_usual = not self.context_managers() and (
            not modes or modes.default_dtype == torch.float32
        )
        gives_one = isinstance(self.eager.result, torch.Tensor)
        return takes_one and is_usual and gives_one and self.times == 1 and self.part != Part.INPUTS

    def _render_short(self, source: SourceBuilder) -> RenderedScript:
        """Return the script in its short form, for a function that `_is_simple`."""
        function, calls = source.expression_for(self.request.function), self.request.calls
        literals = LiteralWriter(source.expression_for, self._device, self.at_random)
        has_more_args = any(len(call.args) > 1 for call in calls)
        parts = (
            [c.args[0], list(c.args[1:]), c.kwargs] if has_more_args else [c.args[0], c.kwargs]
            for c in calls
        )
        rows = [f"    ({', '.join(map(literals.spell, row))})," for row in parts]
        rest = "*args, **kwargs" if has_more_args else "**kwargs"
        once, each = self._runner.short_script_lines(self._target(function, source), rest)
        lines = [
            *("torch.manual_seed(0)", *self._setting_lines(), *once, "calls = [", *rows, "]"),
            "for x, args, kwargs in calls:" if has_more_args else "for x, kwargs in calls:",
            *(f"    {line}" for line in [*each, *self._short_comparison_lines(function, rest)]),
        ]
        return source.render("\n".join(lines))

    def _short_comparison_lines(self, function: str, rest: str) -> list[str]:
        if self.part == Part.ALIASING:
            memory = "untyped_storage().data_ptr()"
            return [
                f"shares = lambda f: f(x, {rest}).{memory} == x.{memory}",
                f'assert shares(compiled) == shares({function}), "differs in sharing memory"',
            ]
        given = "x.clone()" if self.eager.writes else "x"
        seed = ["torch.manual_seed(1)"] if self.eager.draws else []
        lines = [
            *(*seed, f"expected = {function}({given}, {rest})"),
            *(*seed, f"actual = compiled({given}, {rest})"),
        ]
        if self.part == Part.GRADIENTS:
            lines += [
                "weights = torch.rand(expected.shape).add(0.5).to(expected)",
                "expected = torch.autograd.grad(expected, x, weights)",
                "actual = torch.autograd.grad(actual, x, weights)",
            ]
        if not self.has_a_baseline:
            return [*lines, self._assertion()]
        return [
            *lines,
            f"baseline = {function}(x.double(), {rest})",
            f"if not torch._dynamo.utils.same({endings.SIDES}):",
            "    torch.testing.assert_close(actual, expected)",
        ]

    def _render_full(self, source: SourceBuilder) -> RenderedScript:
        """Return the script in the form that fits any call."""
        request, modes = self.request, self.request.modes
        function = source.expression_for(request.function)
        calls = source.calls(
            request.calls, LiteralWriter(source.expression_for, self._device, self.at_random)
        )
        target = self._target(function, source)
        run = ["torch.manual_seed(1)", *self._run_body()]
        settings = self._setting_lines()
        if modes and modes.default_dtype != torch.float32:
            settings.append(f"torch.set_default_dtype({modes.default_dtype})")
        loop = [
            "for call, same_call in zip(calls(), calls()):",
            f"    expected = run({function}, *call)",
            "    actual = run(compiled, *same_call)",
            f"    {self._assertion()}",
        ]
        ending = self._special_ending(function, source) or "\n".join(loop)
        parts = [
            _LEAVES if any("leaves(" in line for line in [*run, ending]) else "",
            f"def calls():\n    torch.manual_seed(0)\n    return {calls}",
            "def run(function, args, kwargs):\n" + textwrap.indent("\n".join(run), "    "),
            "\n".join([*settings, *self._runner.script_lines(target)]),
            ending,
        ]
        return source.render("\n\n".join(filter(None, parts)))

    def _special_ending(self, function: str, source: SourceBuilder) -> str:
        """Return the script's last loop, unless that only compares within a tolerance."""
        checks = {each.check for each in self._differences}
        if self.counts_graphs:
            return endings.COUNTS
        if self.has_a_baseline:
            source.add_import("from torch.utils._pytree import tree_map")
            compared = endings.SIDES if self._is_finite else endings.FINITE_SIDES
            return endings.AGAINST_FLOAT64.format(function=function, compared=compared)
        if checks == {MISSING_ERROR}:
            return endings.MISSING_ERROR.format(function=function)
        return endings.SAME_DRAW.format(function=function) if checks == {SAME_DRAW} else ""

    def _run_body(self) -> list[str]:
        """Return the body of the script's function that makes a call and gives what is compared."""
        call = ["result = function(*args, **kwargs)"]
        if self.times > 1:
            call = [f"for _ in range({self.times}):", f"    {call[0]}"]
        if modes := self.context_managers():
            call = [f"with {', '.join(modes)}:", *(f"    {line}" for line in call)]
        if self.config.traits.uses_eval_mode:
            call.insert(0, _EVAL_MODE)
        inputs, results = _TENSORS.format("(args, kwargs)"), _TENSORS.format("result")
        if self.part == Part.INPUTS:
            return [*call, "return leaves((args, kwargs), [])"]
        if self.part == Part.ALIASING:
            return [
                *call,
                f"results = {results}",
                f"tensors = results + {inputs}",
                "memory = lambda tensor: tensor.untyped_storage().data_ptr()",
                "return [memory(a) == memory(b) for a in results for b in tensors if a.numel()]",
            ]
        if self.part == Part.GRADIENTS:
            return [
                f"inputs = {inputs}",
                "inputs = [each for each in inputs if each.requires_grad]",
                *call,
                f"results = {results}",
                "results = [each for each in results if each.requires_grad]",
                "torch.manual_seed(2)",
                "weights = [torch.rand(each.shape).add(0.5).to(each) for each in results]",
                "return torch.autograd.grad(results, inputs, weights, materialize_grads=True)",
            ]
        kinds = (torch.Tensor, int, float, type(None))
        found = tree_leaves(self.eager.result)
        is_plain = all(isinstance(leaf, kinds) for leaf in found)
        is_plain &= len(tensors_in(found)) == len(tensors_in(self.eager.result))  # none is a key
        return [*call, "return result" if is_plain else "return leaves(result, [])"]

    def context_managers(self) -> list[str]:
        """Return the expressions of the context managers around each call."""
        modes, found = self.request.modes, []
        autocast = getattr(torch, self.config.autocast, None) or (modes and modes.autocast)
        if autocast:
            found.append(f'torch.autocast("{self.device}", {autocast})')
        if modes and modes.inference:
            found.append("torch.inference_mode()")
        elif self.config.is_for_inference or (modes and not modes.grad):
            found.append("torch.no_grad()")
        return found

    def _assertion(self) -> str:
        """Return the statement that compares `actual` with `expected`."""
        if self.part == Part.ALIASING:
            return 'assert actual == expected, "differs in sharing memory"'
        own = self._differences
        checks = {difference.check.rpartition(" ")[2] for difference in own}
        options = ", check_stride=True" if "layout" in checks and "values" not in checks else ""
        first = next(iter(tensors_in((self.eager.result, self.request.calls[0].args))), None)
        if sizes := [each.size for each in own if each.size]:
            # One level of rounding must not keep the script of a gross fault failing for good.
            levels = min(size.distance // 10 if size.integers else 0 for size in sizes)
            atol = self.atol or max(levels, min(size.atol for size in sizes))
            options += f", atol={atol:g}, rtol={min(size.rtol for size in sizes):g}"
        elif tolerance := self.request.tolerance or LIMITS.get(getattr(first, "dtype", None)):
            options += f", atol={tolerance.atol:g}, rtol={tolerance.rtol:g}"
        if not self._is_finite or self.part != Part.RESULT:
            options += ", equal_nan=True"
        return f"torch.testing.assert_close(actual, expected{options})"

    def _setting_lines(self) -> list[str]:
        """Return the statements that put the harness's settings in force, where they matter."""
        compares = any(each.check != SAME_DRAW for each in self._differences)
        draws = self.eager.draws and self.config.builds_binaries
        draws &= compares or not self.draws_its_own
        lines = ["torch._inductor.config.fallback_random = True"] if draws else []
        if self.device == "cuda" and os.environ.get(isolation.WANTS_TF32) != "1":
            lines.append("torch.backends.cudnn.allow_tf32 = False")
        return lines

    @property
    def _device(self) -> str | None:
        """Return the device for all tensors, or None for a saved call, whose tensors stay put."""
        return None if self.request.modes else self.device

    @property
    def _is_finite(self) -> bool:
        results = (self._run_eagerly(number).result for number in range(len(self.request.calls)))
        dense = (t for result in results for t in tensors_in(result) if t.layout == torch.strided)
        return all(tensor.isfinite().all() for tensor in dense)

    @functools.cached_property
    def eager(self) -> EagerResult:
        """Return what the last call gives eagerly."""
        return self._run_eagerly(-1)

    def _run_eagerly(self, number: int) -> EagerResult:
        request, before = self.request, torch.get_rng_state()
        inputs = Inputs(request.calls[number])
        versions = [tensor._version for tensor in inputs.tensors if not tensor.is_inference()]
        try:
            own = request.modes.applied() if request.modes else nullcontext()
            with request.guard(), own, config_modes(self.config, self.device):
                result = inputs.given_to(request.function)
        except PermissionError:
            raise
        except Exception:  # the script will raise it again
            result = None
        writes = versions != [t._version for t in inputs.tensors if not t.is_inference()]
        return EagerResult(result, not torch.equal(before, torch.get_rng_state()), writes)
