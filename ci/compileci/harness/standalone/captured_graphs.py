"""Turn the graphs that dynamo captures of a script into functions that need only torch."""

from __future__ import annotations

import linecache
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.utils._pytree import tree_map_only

from compileci.harness.runners.base import Function, Unwritable
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs

#: How many of a graph's calls are kept.
_MAX_CALLS = 8
_IN_PLACE = re.compile(r".*_|setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor)")


@contextmanager
def compiling_with(backend: str | Callable[..., Any]) -> Iterator[None]:
    """Make every `torch.compile` inside use this backend."""
    compile_ = torch.compile

    def compile_with_it(function: Function, **options: Any) -> Any:
        return compile_(function, **options | {"backend": backend, "mode": None, "options": None})

    with mock.patch.object(torch, "compile", compile_with_it):
        yield


@dataclass
class CapturedGraph:
    """One graph of dynamo's, with the calls that it has had."""

    module: GraphModule
    modes: Modes
    calls: list[Call] = field(default_factory=list)

    def __post_init__(self) -> None:
        graph = self.module.graph
        self._given = [node for node in graph.nodes if node.op == "placeholder"]
        #: The operations, in their order.
        self.nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
        # Dynamo hands a float over as a tensor. Only this early does it say which those are.
        arguments = {node: node.meta.get("grapharg") for node in self._given}
        self._floats = {n for n, each in arguments.items() if each and each.pass_arg_as_tensor}

    def __call__(self, *inputs: Any) -> Any:
        if len(self.calls) < _MAX_CALLS:
            self.calls.append(Inputs(Call(*inputs)).call)
        return self.module(*inputs)

    @property
    def lines(self) -> set[str]:
        """Return the `file:line` of the innermost frame of each operation."""
        stacks = (re.findall(r'File "(.*)", line (\d+)', n.stack_trace or "") for n in self.nodes)
        return {":".join(frames[-1]) for frames in stacks if frames}

    def cut(self, start: int, end: int, *, only_the_last: bool) -> GraphPart:
        """Return the operations from `start` to `end`, with what comes before them as inputs.

        They return all that is used after them, or else only the result of the last.
        """
        chosen = self.nodes[start:end]
        live = [n for n in chosen if _is_a_tensor(n) and not set(n.users) <= set(chosen)]
        results = (live[-1:] if only_the_last else live) or chosen[-1:]
        needed = set(results)
        for node in reversed(chosen):
            if node in needed or _has_an_effect(node):
                needed |= {node, *node.all_input_nodes}
        kept = [node for node in chosen if node in needed]
        if any(node.op not in ("call_function", "call_method") for node in kept):
            raise Unwritable("the graph holds a graph or a constant")
        inputs = [n for n in (*self._given, *self.nodes[:start]) if n in needed]
        graph, arguments = self._copy(inputs, kept, results)
        calls = [Call(*self._values_of(arguments, call, start)) for call in self.calls]
        return GraphPart(_define(graph), calls, [_name_of(n) for n in kept if _is_a_tensor(n)])

    def _copy(
        self, inputs: list[Node], kept: list[Node], results: list[Node]
    ) -> tuple[Graph, list[Node]]:
        """Return these nodes as a graph of their own, and the nodes that are its arguments.

        A size is read from its tensor again, and a float is a float, as in the traced code.
        """
        axes = {
            str(size): (node, axis)
            for node in filter(_is_a_tensor, inputs)
            for axis, size in enumerate(_value_of(node).shape)
            if isinstance(size, torch.SymInt)
        }
        sizes = [n for n in inputs if not _is_a_tensor(n) and str(_value_of(n)) in axes]
        arguments = [node for node in inputs if node not in sizes]
        graph = Graph()
        copies = {node: graph.placeholder(f"x{at}") for at, node in enumerate(arguments)}
        for node in sizes:
            tensor, axis = axes[str(_value_of(node))]
            copies[node] = graph.call_method("size", (copies[tensor], axis))
        for node in kept:
            if node.target == "item" and node.args[0] in self._floats:
                copies[node] = copies[node.args[0]]
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].type = None
        returned = tuple(copies[node] for node in results)
        graph.output(returned if len(returned) > 1 else returned[0])
        return graph, arguments

    def _values_of(self, nodes: list[Node], call: Call, start: int) -> list[Any]:
        """Return what these nodes hold in a call, once the operations before `start` have run."""
        interpreter = Interpreter(self.module)
        interpreter.env = dict(zip(self._given, Inputs(call).args, strict=True))
        with self.modes.applied():
            for node in self.nodes[:start]:
                interpreter.env[node] = interpreter.run_node(node)
        values = [
            interpreter.env[n].item() if n in self._floats else interpreter.env[n] for n in nodes
        ]
        return list(tree_map_only(torch.Tensor, _as_plain_leaf, values))


@dataclass(frozen=True)
class GraphPart:
    """Some operations of a graph as a function, with its calls."""

    function: Function
    calls: list[Call]
    #: The names of the operations that give tensors.
    operators: list[str]


@contextmanager
def capturing(device: str) -> Iterator[list[CapturedGraph]]:
    """Run all that is compiled inside as dynamo has captured it, and list its graphs."""
    graphs: list[CapturedGraph] = []

    def backend(module: GraphModule, _examples: list[Any]) -> Function:
        graphs.append(CapturedGraph(module, Modes.current(device)))
        return graphs[-1].__call__

    with compiling_with(backend):
        yield graphs


def _define(graph: Graph) -> Function:
    """Make a function of a graph, with a source that a script can copy."""
    code = graph.python_code("self")
    source = re.sub(r"(?m); +[\w =]+ = None$", "", code.src)
    source = re.sub(r"def forward\(self,? ?", "def function(", source)
    file = f"<graph {uuid.uuid4().hex}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = code.globals | {"__name__": "__main__"}
    exec(compile(source, file, "exec"), names)
    function: Function = names["function"]
    return function


def _value_of(node: Node) -> Any:
    return node.meta.get("example_value")


def _is_a_tensor(node: Node) -> bool:
    return isinstance(_value_of(node), torch.Tensor)


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _has_an_effect(node: Node) -> bool:
    """Return whether an operation writes to a tensor, or is there for another effect."""
    writes = _IN_PLACE.fullmatch(_name_of(node)) or {"out", "inplace"} & node.kwargs.keys()
    return bool(writes) or _value_of(node) is None


def _as_plain_leaf(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_subclass(torch.Tensor).requires_grad_(tensor.requires_grad)
