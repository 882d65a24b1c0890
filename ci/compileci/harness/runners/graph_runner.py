"""Define `GraphRunner`, and what it needs: a call as a function of tensors, and example inputs."""

from __future__ import annotations

import textwrap
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from compileci.harness.runners.base import CopyInputs, Function, NotApplicable, Runner, ScriptTarget
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs, with_tensors
from compileci.harness.values.replacing import given_tensors
from compileci.harness.values.walking import is_plain, tensors_in

_FROM_TENSORS = """\
def compiled(*args, **kwargs):
    given, spec = tree_flatten((args, kwargs))
    places = [place for place, each in enumerate(given) if isinstance(each, torch.Tensor)]

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            filled = dict(enumerate(given)) | dict(zip(places, tensors))
            args, kwargs = tree_unflatten(list(filled.values()), spec)
            return {function}(*args, **kwargs)

    module = Model()
    module.parts = torch.nn.ModuleList(each for each in given if isinstance(each, torch.nn.Module))
    example = tuple(given[place].detach().clone() for place in places)
{graph}
    return graph(*(given[place] for place in places))"""


class GraphRunner(Runner):
    """A runner that turns a module and example tensors into a graph, anew for each call."""

    #: The expression that a short script hands to the compiler, given its `module`.
    script_module = "module"

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        """Return a script's statements that lead from `module` and `example` to `graph`.

        `is_variadic` says that the module takes `*tensors`.
        """
        raise NotImplementedError

    @classmethod
    def script_lines(cls, target: ScriptTarget) -> list[str]:
        target.header.add_import("from torch.utils._pytree import tree_flatten, tree_unflatten")
        graph = "\n".join(cls.graph_lines(target, "module", is_variadic=True))
        indented = textwrap.indent(graph, "    ")
        return [_FROM_TENSORS.format(function=target.function, graph=indented)]

    @classmethod
    def short_script_lines(cls, target: ScriptTarget, rest: str) -> tuple[list[str], list[str]]:
        return [], [
            "module = torch.nn.Module()",
            f"module.forward = lambda x: {target.function}(x, {rest})",
            "example = (x.detach().clone(),)",
            *cls.graph_lines(target, cls.script_module, is_variadic=False),
            "compiled = lambda x, *_, **__: graph(x)",
        ]


class _TracedResult:
    """The parts of a result while it was traced. A tracer leaves this object alone."""

    leaves: list[Any] | None = None
    form: Any = None


class FlatCall(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A call as a function from tensors to tensors, with all else fixed."""

    def __init__(self, function: Function, inputs: Inputs, copy_inputs: CopyInputs | None) -> None:
        """`copy_inputs` is for an eager run, which shows the result's form. It may be left out."""
        super().__init__()
        self._held = function, (inputs.args, inputs.kwargs)
        self._traced = _TracedResult()
        self._tensor_positions: list[int] = []
        if not copy_inputs:
            return
        self._leaves, self._spec = tree_flatten(copy_inputs().given_to(function))
        self._tensor_positions = [
            i for i, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)
        ]
        if not self._tensor_positions or len(tensors_in(self._leaves)) > len(
            self._tensor_positions
        ):
            raise NotApplicable("only tensors, alone or in containers, can be a graph's result")

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.fill_arguments(tensors)
        result = self._held[0](*args, **kwargs)
        if not self._tensor_positions:
            return tuple(tensors_in(result))
        leaves, form = tree_flatten(result)
        if torch.jit.is_tracing():  # there, a size is a tensor too
            return tuple(leaves[index] for index in self._tensor_positions)
        self._traced.leaves, self._traced.form = leaves, form
        return tuple(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))

    def list_inputs(self, call: Call) -> list[torch.Tensor]:
        """Return the tensors of a call that the graph takes."""
        return tensors_in((call.args, call.kwargs))

    def fill_arguments(self, tensors: tuple[torch.Tensor, ...]) -> tuple[Any, Any]:
        """Return the call's `args` and `kwargs`, with these tensors in place of its inputs."""
        args, kwargs = with_tensors(self._held[1], tensors)
        return args, kwargs

    def take_traced_constants(self) -> None:
        """Give the result the form, numbers and strings that tracing has fixed, and not eager's."""
        if (traced := self._traced.leaves) is None:
            return
        eager = self._leaves if len(traced) == len(self._leaves) else [None] * len(traced)
        self._leaves = [
            new if is_plain(new) else old for new, old in zip(traced, eager, strict=True)
        ]
        self._spec = self._traced.form
        self._tensor_positions = [i for i, leaf in enumerate(traced) if torch.is_tensor(leaf)]

    def unflatten(self, graph: Function) -> Function:
        """Wrap a graph of this module, to give it the function's own signature and result."""

        def call(*args: Any, **kwargs: Any) -> Any:
            leaves = dict(enumerate(self._leaves))
            results = graph(*self.list_inputs(Call(*args, **kwargs)))
            leaves.update(zip(self._tensor_positions, results, strict=True))
            return tree_unflatten(list(leaves.values()), self._spec)

        return call


def example_inputs(
    function: Function,
    copy_inputs: CopyInputs,
    tensors: list[Any] | None = None,
    *,
    keeps_weights: bool = False,
) -> Inputs:
    """Return inputs with other values than the call's, so that a baked-in value shows.

    They are the given tensors, or else the call's, rotated. If eager accepts neither, they are the
    call's own. With `keeps_weights`, so are the tensors of modules.
    """
    own = copy_inputs()
    others = [] if tensors is None or len(tensors) != len(own.tensors) else [tensors]
    for tensor in given_tensors(own.call) if keeps_weights else own.tensors:
        _rotate_in_place(tensor)
    for replacements in [*others, own.tensors]:
        with suppress(Exception):
            args, kwargs = with_tensors((own.args, own.kwargs), replacements)
            Inputs(Call(*args, **kwargs)).given_to(function)
            return Inputs(Call(*args, **kwargs))
    return copy_inputs()


def _rotate_in_place(tensor: torch.Tensor) -> None:
    axis = next((axis for axis, size in enumerate(tensor.shape) if size > 1), None)
    if axis is not None and 0 not in tensor.stride():
        tensor.data.copy_(tensor.data.roll(1, axis))
