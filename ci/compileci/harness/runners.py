"""The ways to run a function: torch.compile, TorchScript's script and trace, and torch.export."""

from __future__ import annotations

import io
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
import torch._inductor.config
from torch.utils._pytree import tree_flatten, tree_unflatten

from compileci.harness import tracing
from compileci.harness.spec import SHAPES, Call, CompileConfig, NotCompiled
from compileci.harness.tensors import Inputs, tensors_in, with_tensors

Function = Callable[..., Any]
#: Makes a new copy of one call's arguments each time.
Fresh = Callable[[], Inputs]

#: TorchScript's executor profiles the first calls, and optimises only after them.
WARM_UP_CALLS = 3


class NotApplicable(Exception):
    """The config cannot express this call, so there is nothing to check."""


class TorchScriptError(RuntimeError):
    """TorchScript could not compile or run a function."""


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """A module is checked as the first argument of this, so that each side has its own copy."""
    return module(*args, **kwargs)


class Runner:
    """One function under one config. What it has compiled lasts from call to call.

    This base runs it eagerly, which only `compileci blame` asks for.
    """

    #: Tells apart the runners of a config that has several.
    label = ""

    def __init__(self, function: Function, name: str, config: CompileConfig) -> None:
        self.function = function
        self.name = name
        self.config = config

    @contextmanager
    def settings(self) -> Iterator[None]:
        """What must be in force while it is used."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a project may have turned torch's own into errors
            yield

    def ready(self, fresh: Fresh) -> Function:
        """The function to call in place of the eager one, with arguments like `fresh`'s."""
        return self.function

    @contextmanager
    def proving(self, fresh: Fresh) -> Iterator[None]:
        """Raise NotCompiled if the call inside ran as plain Python."""
        yield


class Compiled(Runner):
    """torch.compile, called once for all calls."""

    _compiled: Function | None = None
    _was_traced = False

    @contextmanager
    def settings(self) -> Iterator[None]:
        with (
            super().settings(),
            torch._dynamo.config.patch(
                suppress_errors=False,
                fail_on_recompile_limit_hit=True,
                use_numpy_random_stream=True,
            ),
            torch._inductor.config.patch(fallback_random=True),
        ):
            yield

    def ready(self, fresh: Fresh) -> Function:
        if self._compiled is None:
            self._compiled = torch.compile(
                _with_own_code(self.function),
                backend=self.config.backend,
                dynamic=SHAPES[self.config.shapes],
                fullgraph=self.config.fullgraph,
            )
        return self._compiled

    @contextmanager
    def proving(self, fresh: Fresh) -> Iterator[None]:
        runs_before = tracing.ACTIVITY.graph_runs
        yield
        ran = tracing.ACTIVITY.graph_runs > runs_before
        self._was_traced = self._was_traced or ran or tracing.was_traced()
        if not self._was_traced:
            raise NotCompiled(f"dynamo never traced {self.name}; is compiling turned off?")
        inputs = None if ran else fresh()
        if inputs and tracing.runs_operators(lambda: inputs.given_to(self.function)):
            raise NotCompiled(f"{self.name} runs tensor operators, but no compiled graph ran")


def _with_own_code(function: Function) -> Function:
    """Dynamo's cache hangs on the code object, and a test may compile the function itself too."""
    if not isinstance(function, types.FunctionType) or function.__dict__:
        return function
    if function.__globals__.get("__name__", "").partition(".")[0] == "torch":
        return function  # dynamo knows torch's own functions by identity
    twin = types.FunctionType(
        function.__code__.replace(),
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _count(text: Callable[[], object]) -> None:
    tracing.ACTIVITY.graphs += 1
    if tracing.ACTIVITY.texts is not None:
        tracing.ACTIVITY.texts.append(str(text()))


class TorchScript(Runner):
    """What scripting and tracing share."""

    @contextmanager
    def settings(self) -> Iterator[None]:
        if not hasattr(torch.jit, self.config.kind):
            raise NotCompiled(f"torch {torch.__version__} has no torch.jit.{self.config.kind}")
        # Turning the fuser on by name would also force it where torch has no code generator.
        with super().settings(), nullcontext() if self.config.fuser else torch.jit.fuser("none"):
            yield

    def ready(self, fresh: Fresh) -> Function:
        try:
            function = self.made(fresh)[1]
            for _ in range(WARM_UP_CALLS):
                fresh().given_to(function)
        except (RuntimeError, torch.jit.Error) as error:
            if "<--- HERE" not in str(error):
                raise
            # Its message is mostly source code. The traceback still shows all of it.
            first, *_, last = str(error).strip().splitlines()
            gist = last if first.startswith("The following operation failed") else first
            raise TorchScriptError(gist.rstrip(":"))  # noqa: B904 - a cause would count as another error
        return function

    def made(self, fresh: Fresh) -> tuple[Any, Function]:
        """TorchScript's own object, and a function that takes the eager one's arguments."""
        raise NotImplementedError

    def _checked(self, made: Any) -> Any:
        if not isinstance(made, (torch.jit.ScriptFunction, torch.jit.ScriptModule)):
            raise NotCompiled(f"TorchScript left {self.name} as it was; is PYTORCH_JIT set to 0?")
        _count(lambda: made.inlined_graph)
        return made


class Scripted(TorchScript):
    """torch.jit.script."""

    _scripted: Any = None

    def made(self, fresh: Fresh) -> tuple[Any, Function]:
        inputs = fresh()
        if self.function is call_module or self.function is _forward_of(inputs):
            # Scripting shares a module's tensors, and a type's code is compiled only once.
            return self._checked(torch.jit.script(inputs.args[0])), (
                lambda module, /, *args, **kwargs: torch.jit.script(module)(*args, **kwargs)
            )
        if self._scripted is None:
            self._scripted = self._checked(torch.jit.script(self.function))
            # torch keeps a scripted function, with the profiles of an earlier test's calls.
            with suppress(RuntimeError):  # it has never run
                self._scripted._debug_flush_compilation_cache()
        return self._scripted, self._scripted


def _forward_of(inputs: Inputs) -> object:
    first = next(iter(inputs.args), None)
    return type(first).forward if isinstance(first, torch.nn.Module) else None


class _Flat(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A call as a function from tensors to tensors, with all else fixed."""

    def __init__(self, function: Function, inputs: Inputs, fresh: Fresh) -> None:
        super().__init__()
        self._held = function, (inputs.args, inputs.kwargs)
        self._leaves, self._spec = tree_flatten(fresh().given_to(function))
        self._kept = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)]
        if not self._kept or len(tensors_in(self._leaves)) > len(self._kept):
            raise NotApplicable("only tensors, alone or in containers, can be a graph's result")

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        function, given = self._held
        args, kwargs = with_tensors(given, tensors)
        leaves = tree_flatten(function(*args, **kwargs))[0]
        return tuple(leaves[index] for index in self._kept)

    def around(self, graph: Function) -> Function:
        """Give a graph of this module the function's own signature and result."""

        def call(*args: Any, **kwargs: Any) -> Any:
            leaves = dict(enumerate(self._leaves))
            leaves.update(zip(self._kept, graph(*tensors_in((args, kwargs))), strict=True))
            return tree_unflatten(list(leaves.values()), self._spec)

        return call


def _example(function: Function, fresh: Fresh, tensors: list[Any] | None = None) -> Inputs:
    """Other values than the call's own, so that one baked into the graph gives a wrong result.

    They are the given tensors, or else the call's, rotated. Eager must accept them.
    """
    own = fresh()
    others = [] if tensors is None or len(tensors) != len(own.tensors) else [tensors]
    for replacements in [*others, list(map(_rotated, own.tensors))]:
        with suppress(Exception):
            args, kwargs = with_tensors((own.args, own.kwargs), replacements)
            Inputs(Call(*args, **kwargs)).given_to(function)
            return Inputs(Call(*args, **kwargs))
    return own


def _rotated(tensor: torch.Tensor) -> torch.Tensor:
    axis = next((axis for axis, size in enumerate(tensor.shape) if size > 1), None)
    if axis is not None and 0 not in tensor.stride():
        tensor.data.copy_(tensor.data.roll(1, axis))
    return tensor


class Traced(TorchScript):
    """torch.jit.trace, anew for each call, because a trace fixes sizes and plain arguments."""

    def made(self, fresh: Fresh) -> tuple[Any, Function]:
        example = _example(self.function, fresh)
        flat = _Flat(self.function, example, fresh)
        traced = self._checked(torch.jit.trace(flat, tuple(example.tensors), check_trace=False))
        return traced, flat.around(traced)


class Exported(Runner):
    """torch.export for each call's own sizes, saved and loaded again."""

    label = "static shapes"

    def ready(self, fresh: Fresh) -> Function:
        return self._exported(_example(self.function, fresh), fresh, dynamic=False)

    def _exported(self, example: Inputs, fresh: Fresh, *, dynamic: bool) -> Function:
        flat = _Flat(self.function, example, fresh)
        tensors = tuple(tensor.detach() for tensor in example.tensors)
        shapes = (tuple([torch.export.Dim.AUTO] * t.ndim for t in tensors),) if dynamic else None
        program = torch.export.export(flat, tensors, dynamic_shapes=shapes, strict=False)
        saved = io.BytesIO()
        torch.export.save(program, saved)
        loaded = torch.export.load(io.BytesIO(saved.getvalue()))
        _count(lambda: loaded.graph_module.print_readable(print_output=False))
        return flat.around(loaded.module())


class DynamicallyExported(Exported):
    """Exported with the tensors of the call before, so that the program meets other sizes."""

    label = "dynamic shapes"
    _before: Fresh | None = None

    def ready(self, fresh: Fresh) -> Function:
        before, self._before = self._before, fresh
        if before and _kinds(before()) == _kinds(fresh()):
            example = _example(self.function, fresh, before().tensors)
            function = self._exported(example, fresh, dynamic=True)
            try:
                fresh().given_to(function)
            except (AssertionError, RuntimeError) as error:
                # A program may be valid for only some sizes, if it says so.
                if not str(error).startswith(("Guard failed", "Expected input at")):
                    raise
            else:
                return function
        return self._exported(_example(self.function, fresh), fresh, dynamic=True)


def _kinds(inputs: Inputs) -> list[object]:
    return [(tensor.dtype, tensor.ndim) for tensor in inputs.tensors]


#: A function must agree with eager under each runner of its config's kind.
BY_KIND: dict[str, tuple[type[Runner], ...]] = {
    "compile": (Compiled,),
    "script": (Scripted,),
    "trace": (Traced,),
    "export": (Exported, DynamicallyExported),
}


def runners_of(function: Function, name: str, config: CompileConfig) -> list[Runner]:
    """New ones, which have compiled nothing yet."""
    return [kind(function, name, config) for kind in BY_KIND[config.kind]]
