"""Write a failing check as a script that needs only torch and the library."""

from __future__ import annotations

import enum
import math
import sys
from dataclasses import dataclass, field
from typing import Any

import torch

from compileci.harness.checks import aliasing, gradients, paired_call
from compileci.harness.checks.checker import CheckRequest
from compileci.harness.checks.rounding import LIMITS
from compileci.harness.runners.compile import compile_arguments
from compileci.harness.runners.torchscript import WARM_UP_CALLS
from compileci.harness.spec import Call
from compileci.harness.tensors import Inputs, is_inexact, tensors_in
from compileci.protocol.config import CompileConfig

#: The most elements of one tensor that are written out, when random ones do not show the fault.
MAX_LITERAL = 2000


class Unwritable(Exception):
    """Something in the check has no short spelling."""


@dataclass
class Script:
    """The source of one job."""

    job: CheckRequest
    config: CompileConfig
    device: str
    #: Write the tensors' own values, and not random ones of the same range.
    literal: bool = False
    _imports: set[str] = field(default_factory=set)

    def text(self) -> str:
        """It fails with an exception, as the check did."""
        function, calls = self._imported(self.job.function), self.job.calls
        if not all(call.args and isinstance(call.args[0], torch.Tensor) for call in calls):
            raise Unwritable("its first argument is not a tensor")
        more = any(len(call.args) > 1 for call in calls)
        parts = (
            [c.args[0], list(c.args[1:]), c.kwargs] if more else [c.args[0], c.kwargs]
            for c in calls
        )
        rows = [f"    ({', '.join(map(self._value, row))})," for row in parts]
        rest = "*args, **kwargs" if more else "**kwargs"
        once, each = self._made(function, rest)
        body = [*each, *self._compared(function, rest)]
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        lines = [
            *("import torch", *imports, ""),
            *("torch.manual_seed(0)", *once, "calls = [", *rows, "]"),
            "for x, args, kwargs in calls:" if more else "for x, kwargs in calls:",
            *(f"    {line}" for line in body),
        ]
        return "\n".join(lines) + "\n"

    def _made(self, function: str, rest: str) -> tuple[list[str], list[str]]:
        """The lines that make `compiled`: before the loop, and inside it."""
        config = self.config
        if config.kind == "compile":
            given = compile_arguments(config).items()
            options = ", ".join(f"{k}={v!r}".replace("'", '"') for k, v in given)
            same_stream = ["torch._inductor.config.fallback_random = True"] if self._draws() else []
            return [*same_stream, f"compiled = torch.compile({function}, {options})"], []
        fuser = [] if config.fuser else ["torch._C._jit_set_texpr_fuser_enabled(False)"]
        warm_up = [f"for _ in range({WARM_UP_CALLS}):", f"    compiled(x.clone(), {rest})"]
        if config.kind == "script":
            return [*fuser, f"compiled = torch.jit.script({function})"], warm_up
        fixed = f"lambda x: {function}(x, {rest})"
        adapted = "compiled = lambda x, *_, **__: graph(x)"
        if config.kind == "trace":
            traced = f"graph = torch.jit.trace({fixed}, x.clone(), check_trace=False)"
            return fuser, [traced, adapted, *warm_up]
        return [], [
            "module = torch.nn.Module()",
            f"module.forward = {fixed}",
            "graph = torch.export.export(module, (x.detach().clone(),)).module()",
            adapted,
        ]

    def _compared(self, function: str, rest: str) -> list[str]:
        job = self.job
        given = "x.clone()" if job.mutates else "x"
        seed = ["torch.manual_seed(1)"] if self._draws() else []
        if job.check is aliasing.sharing:
            memory = "untyped_storage().data_ptr()"
            return [
                f"shares = lambda f: f(x, {rest}).{memory} == x.{memory}",
                f'assert shares(compiled) == shares({function}), "differs in sharing memory"',
            ]
        lines = [
            *(*seed, f"expected = {function}({given}, {rest})"),
            *(*seed, f"actual = compiled({given}, {rest})"),
        ]
        options = ", check_stride=True" if self.checks_layout else ""
        if job.check is gradients.CHECKS["first_order"]:
            lines += [
                "weights = torch.rand_like(expected)",
                "expected = torch.autograd.grad(expected, x, weights)",
                "actual = torch.autograd.grad(actual, x, weights)",
            ]
        elif job.check is not paired_call.values:
            raise Unwritable("only checks of values, aliasing and first gradients can be written")
        if sizes := [each.size for each in job.differences if each.size]:
            atol, rtol = min(size.atol for size in sizes), min(size.rtol for size in sizes)
            options += f", atol={atol:g}, rtol={rtol:g}"
        elif tolerance := job.tolerance or LIMITS.get(job.calls[0].args[0].dtype):
            options += f", atol={tolerance.atol:g}, rtol={tolerance.rtol:g}"
        return [*lines, f"torch.testing.assert_close(actual, expected{options})"]

    @property
    def checks_layout(self) -> bool:
        """Strides are asserted only if they were at fault."""
        checks = {difference.check for difference in self.job.differences}
        return "layout" in checks and "values" not in checks

    def _draws(self) -> bool:
        before = torch.get_rng_state()
        try:
            Inputs(self.job.calls[0]).given_to(self.job.function)
        except Exception:  # the script will raise it again
            return False
        return not torch.equal(before, torch.get_rng_state())

    def _imported(self, target: Any) -> str:
        """Import it from the shortest path that has it."""
        name, parts = getattr(target, "__name__", ""), str(target.__module__).split(".")
        for path in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if getattr(sys.modules.get(path), name, None) is target:
                self._imports.add(f"from {path} import {name}")
                return name
        raise Unwritable(f"{name or target} cannot be imported by name")

    def _value(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, enum.Enum):
            return f"{self._imported(type(value))}.{value.name}"
        if type(value) is dict:
            pairs = (f"{self._value(key)}: {self._value(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, (list, tuple)):
            items = ", ".join(map(self._value, value))
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or isinstance(value, (str, int, float, complex, slice, torch.dtype)):
            return repr(value)
        raise Unwritable(f"an argument of the type {type(value).__name__} has no literal")

    def _tensor(self, tensor: torch.Tensor) -> str:
        plain = tensor.detach().as_subclass(torch.Tensor)
        text = self._values(plain)
        if self.device != "cpu":
            text += f'.to("{self.device}")'
        channels_last = torch.channels_last
        if (
            plain.ndim == 4
            and plain.stride() == plain.contiguous(memory_format=channels_last).stride()
            and not plain.is_contiguous()
        ):
            text += ".contiguous(memory_format=torch.channels_last)"
        elif not plain.is_contiguous():
            layout = f"{tuple(plain.shape)}, {plain.stride()}, dtype={plain.dtype}"
            text = f'torch.empty_strided({layout}, device="{self.device}").copy_({text})'
        if type(tensor) is not torch.Tensor:
            held = "".join(f", {key}={self._value(item)}" for key, item in vars(tensor).items())
            text = f"{self._imported(type(tensor))}({text}{held})"
        return f"{text}.requires_grad_()" if tensor.requires_grad else text

    def _values(self, tensor: torch.Tensor) -> str:
        dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
        shape = tuple(tensor.shape)
        if not tensor.numel():
            return f"torch.empty({shape}{dtype})"
        if self.literal or tensor.dtype == torch.bool or tensor.is_complex():
            if tensor.numel() > MAX_LITERAL:
                raise Unwritable(f"a tensor has more than {MAX_LITERAL} elements")
            return f"torch.tensor({self._value(tensor.tolist())}{dtype})"
        low, high = math.floor(tensor.min()), math.ceil(tensor.max())
        if not is_inexact(tensor):
            low, high = (0, 255) if tensor.dtype == torch.uint8 and high > 127 else (low, high)
            return f"torch.randint({low}, {high + 1}, {shape}{dtype})"
        unit = f"torch.rand({shape}{dtype})"
        return unit if low >= 0 and high <= 1 else f"({unit} * {high - low} + {low})"


def size_of(calls: list[Call]) -> int:
    """The elements of all their tensors."""
    return sum(tensor.numel() for call in calls for tensor in tensors_in((call.args, call.kwargs)))
