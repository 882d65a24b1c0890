"""Watch what dynamo does: graphs made, graphs run, and errors."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.convert_frame import CatchErrorsWrapper
from torch._dynamo.exc import TorchRuntimeError
from torch._dynamo.output_graph import OutputGraph
from torch._inductor import metrics as inductor_metrics
from torch.utils._python_dispatch import TorchDispatchMode

from compileci.harness.keys.recorder import KeyRecorder
from compileci.harness.runners import constant_sizes, graph_breaks
from compileci.protocol.counts import CompileWork

#: `float(x)` and its like run these, and no compiler has anything to do there.
_ONLY_READING = {"aten._local_scalar_dense.default", "aten.detach.default"}
#: Dynamo keeps its metrics of only the last 64 by default.
_MAX_FRAMES = 10_000
_FOR_A_REPEAT = "# This graph is for a repeat of a call, or for other sizes.\n"


class GraphOrigin(NamedTuple):
    """What was known of a graph's guards when it was made."""

    #: Dynamo's words for the guards that had failed, each after the id of its graph.
    failed: list[str]
    #: See `constant_sizes.describe`.
    constants: dict[str, str]


@dataclass
class CompilerActivity:
    """Counts the graphs that are made and run. The counts only grow.

    A graph adds its runs here for as long as dynamo keeps it.
    """

    graphs: int = 0
    graph_runs: int = 0
    #: The number of operators and calls in all those graphs.
    nodes: int = 0
    #: Dynamo's ids of the graphs that have run, and the code traced, since `watching` began.
    ran: set[str] = field(default_factory=set)
    traced: set[types.CodeType] = field(default_factory=set)
    #: All files that were ever traced. A guard's comment has only the end of its path.
    files: set[str] = field(default_factory=set)
    #: By dynamo's id of a graph.
    origins: dict[str, GraphOrigin] = field(default_factory=dict)
    #: Whether the harness is making a call again, which its test has not asked for.
    is_repeating: bool = False
    #: The text of each graph, while `compileci graphs` wants to see those.
    texts: list[str] | None = None
    #: Entered around the backend's work on each graph.
    around_backend: Callable[[], AbstractContextManager[object]] = nullcontext
    #: The key recorder of the running test, if that test is to have a key.
    keys: KeyRecorder | None = None
    _is_watching: bool = False

    def add_graph(self, text: Callable[[], object], nodes: int) -> None:
        """Count a graph that dynamo has not made. `text` prints it, for `compileci graphs`."""
        self.graphs += 1
        self.nodes += nodes
        self._keep_text(text)

    def add_program(self, program: torch.export.ExportedProgram) -> None:
        """Count the graph of an exported program."""
        module = program.graph_module
        self.add_graph(lambda: module.print_readable(print_output=False), _count_nodes(module))

    def work(self) -> CompileWork:
        """Return the totals so far. Guards are counted only since `watching` began."""
        guards = sum(frame.guard_count or 0 for frame in dynamo_utils.get_compilation_metrics())
        return CompileWork(self.graphs, self.nodes, guards, inductor_metrics.generated_kernel_count)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Count the graphs that reach dynamo's backend, and each time that one of them runs.

        A counting backend would be the public way, but dynamo and AOTAutograd look at the
        backend's name and type, so it would test another compiler than the one users get.
        """
        graph_breaks.reset()
        dynamo_utils.clear_compilation_metrics()
        dynamo_utils.set_compilation_metrics_limit(_MAX_FRAMES)
        self.forget_guards()
        self.traced.clear()
        with ExitStack() as stack:
            if not self._is_watching:
                hook = self._counting(OutputGraph.call_user_compiler)
                stack.enter_context(mock.patch.object(OutputGraph, "call_user_compiler", hook))
                stack.enter_context(graph_breaks.noting_given_up_frames())
                stack.enter_context(constant_sizes.watching())
                stack.enter_context(mock.patch.object(self, "_is_watching", True))
            yield

    def forget_guards(self) -> None:
        """Forget which graphs have run, and which guards have failed."""
        dynamo_utils.guard_failures.clear()
        self.ran.clear()

    def _keep_text(self, text: Callable[[], object]) -> None:
        if self.texts is not None:
            self.texts.append((_FOR_A_REPEAT if self.is_repeating else "") + str(text()))

    def _counting(self, compile_graph: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap dynamo's `call_user_compiler`, so that it counts each graph and each run of one."""

        def _counted(output: Any, module: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
            self._keep_text(lambda: module.print_readable(print_output=False))
            self.nodes += _count_nodes(module)  # before the backend changes it
            context = torch._guards.TracingContext.try_get()
            traced = getattr(context, "traced_code", ())  # torch 2.7 has none
            self.traced.update(traced)
            self.files.update(code.co_filename for code in traced)
            compile_id = str(torch._guards.CompileContext.current_compile_id())
            make = functools.partial(compile_graph, output, module, *args, **kwargs)
            fixed = constant_sizes.list_fixed(output.shape_env)
            with self.around_backend():
                graph, name = self.keys.compile(output, module, make) if self.keys else (make(), "")
            self.graphs += 1
            constants = constant_sizes.describe(output.shape_env, fixed)
            self.origins[compile_id] = GraphOrigin(list_failed_guards(), constants)
            if not any(node.op.startswith("call_") for node in module.graph.nodes):
                return graph  # torch 2.7 makes an empty graph before a call that it leaves to eager

            @functools.wraps(graph)
            def run(*inputs: Any) -> Any:
                self.graph_runs += 1
                self.ran.add(compile_id)
                keys = None if self.is_repeating else self.keys
                return keys.run(graph, name, inputs) if keys else graph(*inputs)

            # `wraps` has copied this, by which an older dynamo would look straight through `run`.
            vars(run).pop("_torchdynamo_orig_callable", None)
            return run

        return _counted


def list_failed_guards() -> list[str]:
    """Return dynamo's words for each guard that has failed since `watching` began."""
    return [str(reason) for each in dynamo_utils.guard_failures.values() for reason in each]


def _count_nodes(module: torch.fx.GraphModule) -> int:
    """Count the calls in a graph and in its subgraphs, such as the branches of a `cond`."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return sum(node.op.startswith("call_") for graph in graphs for node in graph.nodes)


@contextmanager
def collecting_compiler_errors() -> Iterator[list[Exception]]:
    """Collect the errors that dynamo raises inside, even if the compiled code catches them."""
    errors: list[Exception] = []
    convert = CatchErrorsWrapper.__call__

    def noting_errors(*args: Any, **kwargs: Any) -> Any:
        try:
            return convert(*args, **kwargs)
        except TorchRuntimeError:  # eager would raise here too
            raise
        except Exception as error:
            errors.append(error)
            raise

    with mock.patch.object(CatchErrorsWrapper, "__call__", noting_errors):
        yield errors


def has_traced_any_frame() -> bool:
    """Return whether dynamo has looked at any frame since `watching` began, even in vain."""
    return bool(dynamo_utils.get_compilation_metrics())


def has_traced(function: Callable[..., Any]) -> bool:
    """Return whether dynamo has traced this function anew since `watching` began."""
    name = getattr(getattr(function, "__code__", None), "co_name", "")
    return any(frame.co_name == name for frame in dynamo_utils.get_compilation_metrics())


class OperatorRecorder(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Notes the name of each operator that runs inside."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.append(str(func))
        return func(*args, **(kwargs or {}))


def list_operators(function: Callable[[], object]) -> list[str]:
    """Run a function, and return the names of its tensor operators, in order."""
    with torch.no_grad(), OperatorRecorder() as seen:
        function()
    return list(seen.names)


def runs_operators(function: Callable[[], object]) -> bool:
    """Run a function, and return whether it has a tensor operator that could be compiled."""
    return not _ONLY_READING.issuperset(list_operators(function))
