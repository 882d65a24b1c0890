"""Write a failing check as a script that needs only torch and the library."""

from __future__ import annotations

import functools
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
from compileci.harness.runners.base import Runner, ScriptTarget, Unwritable, call_module, modes_of
from compileci.harness.standalone.literals import Literals
from compileci.harness.standalone.source import Source, Written
from compileci.harness.values.copying import Inputs
from compileci.harness.values.rounding import LIMITS
from compileci.harness.values.walking import tensors_in
from compileci.protocol.config import CompileConfig

_LEAVES = '''\
def leaves(value, seen):
    """The tensors and numbers in containers, modules and other objects."""
    if isinstance(value, (torch.Tensor, int, float)):
        return [value]
    if isinstance(value, type) or any(value is each for each in seen):
        return []
    parts = value if isinstance(value, (list, tuple, dict)) else getattr(value, "__dict__", ())
    parts = parts.values() if isinstance(parts, dict) else parts
    return [leaf for part in parts for leaf in leaves(part, [*seen, value])]'''
_TENSORS = "[each for each in leaves({}, []) if isinstance(each, torch.Tensor)]"


class Eager(NamedTuple):
    """What a call gives without compiling, and whether it draws random numbers or writes."""

    result: Any
    draws: bool
    writes: bool


def candidates(job: CheckRequest, config: CompileConfig, device: str) -> Iterator[Script]:
    """Those that may show its failure, the easiest to read first."""
    if not job.check.can_be_a_script:
        raise Unwritable("only checks of values, aliasing and first gradients can be written")
    parts = list(dict.fromkeys(map(Part.of_difference, job.differences))) or [
        Part.RESULT,
        Part.GRADIENTS,
    ]
    for runner in runner_types(config):
        for part in parts:
            for at_random in (True, False):
                yield Script(job, config, device, part, runner.label, at_random)


@dataclass(frozen=True)
class Script:
    """The source of one job."""

    job: CheckRequest
    config: CompileConfig
    device: str
    part: Part = Part.RESULT
    #: The `label` of the runner.
    runner: str = ""
    #: Write random tensors of the same range, in place of their own values.
    at_random: bool = False
    #: In place of the `atol` that the check had.
    atol: float | None = None
    #: How often each call is made on the same objects.
    times: int = 1

    def written(self) -> Written:
        """It fails with an exception, as the check did."""
        with suppress(Unwritable):
            if self._is_simple:
                return self._short(Source())
        return self._full(Source())

    @property
    def _runner(self) -> type[Runner]:
        runners = runner_types(self.config)
        return next((each for each in runners if each.label == self.runner), runners[0])

    @property
    def _is_simple(self) -> bool:
        """Whether it is a function from one tensor, and plain values, to another."""
        calls, modes = self.job.calls, self.job.modes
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

    def _short(self, source: Source) -> Written:
        function, calls = source.name_of(self.job.function), self.job.calls
        literals = Literals(source.name_of, self._device, self.at_random)
        more = any(len(call.args) > 1 for call in calls)
        parts = (
            [c.args[0], list(c.args[1:]), c.kwargs] if more else [c.args[0], c.kwargs]
            for c in calls
        )
        rows = [f"    ({', '.join(map(literals.of, row))})," for row in parts]
        rest = "*args, **kwargs" if more else "**kwargs"
        once, each = self._runner.short_script_lines(
            ScriptTarget(self.config, function, source), rest
        )
        lines = [
            *("torch.manual_seed(0)", *self._same_stream(), *once, "calls = [", *rows, "]"),
            "for x, args, kwargs in calls:" if more else "for x, kwargs in calls:",
            *(f"    {line}" for line in [*each, *self._compared_briefly(function, rest)]),
        ]
        return source.written("\n".join(lines))

    def _compared_briefly(self, function: str, rest: str) -> list[str]:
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
        return [*lines, self._assertion()]

    def _full(self, source: Source) -> Written:
        job, modes = self.job, self.job.modes
        function = source.name_of(job.function)
        calls = source.calls(job.calls, Literals(source.name_of, self._device, self.at_random))
        target = ScriptTarget(self.config, function, source, job.function is call_module)
        run = ["torch.manual_seed(1)", *self._run()]
        settings = self._same_stream()
        if modes and modes.default_dtype != torch.float32:
            settings.append(f"torch.set_default_dtype({modes.default_dtype})")
        loop = [
            "for call, same_call in zip(calls(), calls()):",
            f"    expected = run({function}, *call)",
            "    actual = run(compiled, *same_call)",
            f"    {self._assertion()}",
        ]
        parts = [
            _LEAVES if any("leaves(" in line for line in run) else "",
            f"def calls():\n    torch.manual_seed(0)\n    return {calls}",
            "def run(function, args, kwargs):\n" + textwrap.indent("\n".join(run), "    "),
            "\n".join([*settings, *self._runner.script_lines(target)]),
            "\n".join(loop),
        ]
        return source.written("\n\n".join(filter(None, parts)))

    def _run(self) -> list[str]:
        """The body of a function that makes a call, and gives what is compared."""
        call = ["result = function(*args, **kwargs)"]
        if self.times > 1:
            call = [f"for _ in range({self.times}):", f"    {call[0]}"]
        if modes := self.context_managers():
            call = [f"with {', '.join(modes)}:", *(f"    {line}" for line in call)]
        inputs, results = _TENSORS.format("(args, kwargs)"), _TENSORS.format("result")
        if self.part == Part.INPUTS:
            return [*call, "return leaves((args, kwargs), [])"]
        if self.part == Part.ALIASING:
            return [
                *call,
                f"inputs = {inputs}",
                f"results = {results}",
                "memory = lambda tensor: tensor.untyped_storage().data_ptr()",
                "return [memory(a) == memory(b) for a in results for b in inputs if a.numel()]",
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
        is_plain = all(isinstance(leaf, kinds) for leaf in tree_leaves(self.eager.result))
        return [*call, "return result" if is_plain else "return leaves(result, [])"]

    def context_managers(self) -> list[str]:
        """Those around each call."""
        modes, found = self.job.modes, []
        autocast = getattr(torch, self.config.autocast, None) or (modes and modes.autocast)
        if autocast:
            found.append(f'torch.autocast("{self.device}", {autocast})')
        if modes and modes.inference:
            found.append("torch.inference_mode()")
        elif self.config.is_for_inference or (modes and not modes.grad):
            found.append("torch.no_grad()")
        return found

    def _assertion(self) -> str:
        if self.part == Part.ALIASING:
            return 'assert actual == expected, "differs in sharing memory"'
        own = [each for each in self.job.differences if Part.of_difference(each) == self.part]
        checks = {difference.check.rpartition(" ")[2] for difference in own}
        options = ", check_stride=True" if "layout" in checks and "values" not in checks else ""
        first = next(iter(tensors_in((self.eager.result, self.job.calls[0].args))), None)
        if sizes := [each.size for each in own if each.size]:
            atol = self.atol or min(size.atol for size in sizes)
            options += f", atol={atol:g}, rtol={min(size.rtol for size in sizes):g}"
        elif tolerance := self.job.tolerance or LIMITS.get(getattr(first, "dtype", None)):
            options += f", atol={tolerance.atol:g}, rtol={tolerance.rtol:g}"
        if self._has_nan or self.part != Part.RESULT:
            options += ", equal_nan=True"
        return f"torch.testing.assert_close(actual, expected{options})"

    def _same_stream(self) -> list[str]:
        draws = self.eager.draws and self.config.builds_binaries
        return ["torch._inductor.config.fallback_random = True"] if draws else []

    @property
    def _device(self) -> str | None:
        """A saved call has its modes, and its tensors are where the test has put them."""
        return None if self.job.modes else self.device

    @property
    def _has_nan(self) -> bool:
        results = (self._made(number).result for number in range(len(self.job.calls)))
        dense = (t for result in results for t in tensors_in(result) if t.layout == torch.strided)
        return any(tensor.isnan().any() for tensor in dense)

    @functools.cached_property
    def eager(self) -> Eager:
        """Of its last call."""
        return self._made(-1)

    def _made(self, number: int) -> Eager:
        job, before = self.job, torch.get_rng_state()
        inputs = Inputs(job.calls[number])
        versions = [tensor._version for tensor in inputs.tensors if not tensor.is_inference()]
        try:
            own = job.modes.applied() if job.modes else nullcontext()
            with job.guard(), own, modes_of(self.config, self.device):
                result = inputs.given_to(job.function)
        except PermissionError:
            raise
        except Exception:  # the script will raise it again
            result = None
        writes = versions != [t._version for t in inputs.tensors if not t.is_inference()]
        return Eager(result, not torch.equal(before, torch.get_rng_state()), writes)
