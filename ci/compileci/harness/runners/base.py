"""Define `Runner`, which turns a function into the one that runs under a config."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from compileci.harness.runners import logs
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.runtime import isolation
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs
from compileci.harness.values.resizing import Shapes
from compileci.protocol.config import CompileConfig

Function = Callable[..., Any]
#: Makes a new copy of one call's arguments each time.
CopyInputs = Callable[[], Inputs]


class NotApplicable(Exception):
    """The config cannot express this call, so there is nothing to check."""


class Unwritable(Exception):
    """Something in a call cannot be put into a script."""


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Call a module. As an argument of this, a module is copied for each side like any other."""
    return module(*args, **kwargs)


@contextmanager
def config_modes(config: CompileConfig, device: str) -> Iterator[None]:
    """Put in force the autocast and grad mode of a config. Backward runs outside these."""
    with ExitStack() as stack:
        if config.autocast:
            stack.enter_context(torch.autocast(device, getattr(torch, config.autocast)))
        if config.is_for_inference:
            stack.enter_context(torch.no_grad())
        yield


def with_config_modes(config: CompileConfig, device: str, function: Function) -> Function:
    """Return the function with `config_modes` around it."""
    if not config.has_own_modes:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        with config_modes(config, device):
            return function(*args, **kwargs)

    return call


class ScriptHeader(Protocol):
    """The imports and definitions at the top of a script that is being written."""

    def expression_for(self, target: Any) -> str:
        """Return an expression for a function or class, and import or define it."""

    def add_import(self, line: str) -> None:
        """Add an import statement."""


@dataclass(frozen=True)
class ScriptTarget:
    """The function that a script is to compile."""

    config: CompileConfig
    #: The expression for the function in the script.
    function: str
    header: ScriptHeader
    #: Whether the function is `call_module`, so that its first argument is a module.
    is_a_module: bool = False
    #: See `CallRecord.other_shapes`.
    other_shapes: Shapes = ()


class Crossing(NamedTuple):
    """One way to break a condition that a trace has put on the sizes of its inputs."""

    name: str
    #: The shapes to try until eager accepts one. None are known if the condition is out of reach.
    candidates: list[Shapes]
    #: Whether other sizes may be wrong though this one is right.
    is_a_sample: bool = False


class DynamicGraph(NamedTuple):
    """A prepared function that must be right at other sizes too, since nothing guards it."""

    function: Function
    #: Gives the crossings of its trace, or of another call's.
    list_crossings: Callable[[Call | None], Iterable[Crossing]]
    #: Prepares the function anew for another call. That counts as no graph of the test's.
    make_another: Callable[[CopyInputs], Function]


class Runner:
    """Runs one function under one config. What it has compiled lasts from call to call.

    A new kind of config overrides `prepare`, and other methods where their defaults do not fit.
    This base class runs the function eagerly, which only `compileci blame` asks for.
    """

    #: Tells apart the runners of a config that has several.
    label = ""
    #: Whether backward can run through the runner's results.
    has_gradients = True
    #: Whether it runs outside torch, and gives back only values: no strides, aliases or writes.
    only_returns = False
    #: Whether what `prepare` has last made draws random numbers from a generator of its own.
    has_own_generator = False
    #: What `prepare` has last returned, if it is one.
    dynamic_graph: DynamicGraph | None = None

    def __init__(
        self, function: Function, name: str, config: CompileConfig, activity: CompilerActivity
    ) -> None:
        self.function = function
        self.name = name
        self.config = config
        self.activity = activity

    @property
    def eager_function(self) -> Function:
        """Return what the compiled function is compared with."""
        return self.function

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        """Compile the function, and return what to call in its place, with the same arguments.

        `copy_inputs()` gives a new copy of the coming call's arguments, for use as an example.
        Raise `NotApplicable` for a call that this kind cannot express. Count each graph with
        `self.activity.add_graph`, unless dynamo makes it.
        """
        return self.function

    def prepare_to_raise(self, copy_inputs: CopyInputs) -> Function:
        """Do as `prepare` does, for a call that eager raises at. Only compiling may raise here."""
        return self.prepare(copy_inputs)

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Put in force what the compiler needs, around all uses of this runner."""
        with isolation.quietly(), logs.uncaptured():
            yield

    @contextmanager
    def assert_compiled(self, copy_inputs: CopyInputs) -> Iterator[None]:
        """Raise `NotCompiled` if the call inside ran as plain Python."""
        yield

    def comparable(self, result: Any) -> Any:
        """Return either side's result without the distinctions that this compiler cannot keep."""
        return result

    @staticmethod
    def planted_fault(x: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
        """Return `x + error` if this runner has compiled it, and `x` in eager.

        The self-test must catch this before any test runs. Override it for a compiler under which
        `torch.compiler.is_compiling()` is false.
        """
        return x + error if torch.compiler.is_compiling() else x + 0

    @classmethod
    def script_lines(cls, target: ScriptTarget) -> list[str]:
        """Return the statements by which a reproducer defines `compiled`, as `prepare` does."""
        raise Unwritable(f"no script can be written for {target.config.traits.title}")

    @classmethod
    def short_script_lines(cls, target: ScriptTarget, rest: str) -> tuple[list[str], list[str]]:
        """Return simpler statements for calls of the form `compiled(x, REST)`, with one tensor.

        The first list goes before the loop over the calls, and the second inside it.
        """
        return cls.script_lines(target), []
