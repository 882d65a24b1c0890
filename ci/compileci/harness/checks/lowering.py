"""Check what a call turns into: the operator behind an alias, and TorchScript's autodiff nodes."""

from __future__ import annotations

import re
from collections.abc import Collection

import torch

from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.checks.request import Check
from compileci.harness.runners import dynamo_hooks
from compileci.harness.runners.base import Function, NotApplicable
from compileci.harness.runners.torchscript import TorchScriptRunner
from compileci.protocol.differences import Difference


def make_remapping_check(original: Function) -> Check:
    """Return a check that an alias comes to the same operators as `original`.

    Compilers then need to know only one of the two.
    """

    def differences(pair: PairedCall) -> list[Difference]:
        actual, expected = (_operators_of(pair, each) for each in (pair.runner.function, original))
        return [] if actual == expected else [Difference("operators", str(actual), str(expected))]

    return Check("remaps", differences)


def _operators_of(pair: PairedCall, function: Function) -> list[str]:
    """Return the operators, without overloads, that a function comes to for this call."""
    runner = pair.runner
    if isinstance(runner, TorchScriptRunner):
        own_runner = type(runner)(function, runner.name, runner.config, runner.activity)
        scripted = own_runner.build(pair.copy)[0]
        graph = scripted.inlined_graph.copy()
        torch._C._jit_pass_constant_propagation(graph)  # drops the branches that are not taken
        return re.findall(r"aten::\w+", re.sub("#.*", "", str(graph)))
    inputs = pair.copy()
    with pair.original_state():
        overloads = dynamo_hooks.list_operators(lambda: inputs.given_to(function))
    return [overload.rpartition(".")[0] for overload in overloads]


def has_fuser(device: str | None) -> bool:
    """Return whether TorchScript can fuse. On a CPU that needs LLVM, which a wheel may lack."""
    needs_llvm = device == "cpu" and torch._C._jit_get_te_must_use_llvm_cpu()
    return not needs_llvm or bool(torch._C._llvm_enabled())


def make_autodiff_check(nodes: Collection[str]) -> Check:
    """Return a check that these nodes are differentiated symbolically, which lets them be fused."""

    def differences(pair: PairedCall) -> list[Difference]:
        if not has_fuser(pair.device):
            raise NotApplicable("this build of torch has no fuser for the CPU")
        # Otherwise a subgraph of one or two nodes is inlined again.
        torch._C._debug_set_autodiff_subgraph_inlining(False)
        try:
            pair.compiled()
        finally:
            torch._C._debug_set_autodiff_subgraph_inlining(True)
        graph = torch.jit.last_executed_optimized_graph()
        inside = "".join(
            str(node.g("Subgraph")) for node in graph.findAllNodes("prim::DifferentiableGraph")
        )
        missing = [node for node in nodes if not re.search(rf"{re.escape(node)}\b", inside)]
        return [Difference("autodiff", expected=str(missing))] if missing else []

    return Check("autodiff", differences)
