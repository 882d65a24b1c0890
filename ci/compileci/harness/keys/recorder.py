"""Make the key of one test, in the same way whether or not the backend runs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
from torch._dynamo.exc import RestartAnalysis
from torch.utils._pytree import tree_leaves

from compileci.harness.keys import describing, settings
from compileci.harness.keys.describing import NoKeyError
from compileci.harness.keys.sketches import sketch
from compileci.protocol import keys
from compileci.protocol.keys import Key, Mode, TensorSketch

Graph = Callable[..., Any]


class KeyRecorder:
    """Makes a key from each graph that dynamo compiles or runs, and each call that is compared."""

    def __init__(self, mode: Mode, device: str, timeout: float | None = None) -> None:
        self.mode = mode
        self._is_in_a_runner = False
        self._device, self._timeout = device, timeout
        self._graphs, self._inputs, self._calls = (hashlib.sha256() for _ in range(3))
        self._settings: set[str] = set()
        self._seen: list[str] = []
        self._barred = ""
        self._results: list[TensorSketch] = []
        #: Tensors that a backward may need, each with its version when its graph had run.
        self._versions: list[tuple[torch.Tensor, int]] = []

    def in_a_runner(self) -> AbstractContextManager[object]:
        """Mark the graphs that run inside as ours, and not of the test's own `torch.compile`."""
        return mock.patch.object(self, "_is_in_a_runner", True)

    def bar(self, reason: str) -> None:
        """Note that the test's result must never be carried over."""
        self._barred = self._barred or reason

    def add_call(self, *parts: object) -> None:
        """Add what decides whether a call passes, such as its tolerance."""
        written = sum(alias._version != version for alias, version in self._versions)
        self._calls.update(ascii((parts, written)).encode())

    def compile(
        self, output: Any, module: Any, compile_graph: Callable[[], Graph]
    ) -> tuple[Graph, str]:
        """Add a graph of dynamo's `OutputGraph`. Return it ready to run, and its digest."""
        name = ""
        with self._barring_on_error():
            settings_digest = describing.digest(settings.describe_compiling(output.compiler_fn))
            self._settings.add(settings_digest)
            name = describing.digest(
                (
                    settings_digest,
                    list(describing.describe_graph(module)),
                    _describe_sizes(output.shape_env),
                )
            )
            self._seen.append(name)
            self._graphs.update(name.encode())
        backend = _run_as_captured if self.mode == "traced" else output.compiler_fn
        try:
            with mock.patch.object(output, "compiler_fn", backend):
                graph = compile_graph()
        except RestartAnalysis:  # no failure: AOTAutograd wants a float as a constant
            raise
        except Exception:
            self.bar(keys.FAILED)
            raise
        return graph, name

    def run(self, graph: Graph, name: str, inputs: Sequence[Any]) -> Any:
        """Add a graph's inputs, and run it."""
        if not self._is_in_a_runner:
            self.bar(keys.OWN_COMPILE)
        given = [each for each in inputs if isinstance(each, torch.Tensor)]
        with self._barring_on_error():
            state = describing.digest(settings.describe_running(self._device))
            self._settings.add(state)
            self._graphs.update(f"run {name}".encode())
            described = describing.describe_value(list(inputs))
            memories = [tensor.untyped_storage() for tensor in given]
            sharing = list(map(memories.index, memories))
            self._inputs.update(ascii((state, described, sharing)).encode())
        versions = list(map(_version, given))
        try:
            results = graph(*inputs)
        except Exception:  # eager may raise too, or the library may catch it
            self.add_call("raised")
            raise
        if not self._barred:
            with self._barring_on_error():
                written = [t for t, old in zip(given, versions, strict=True) if _version(t) != old]
                made = [each for each in tree_leaves(results) if isinstance(each, torch.Tensor)]
                self._add_results(made + written, memories)
                self._watch_writes(given + made)
        return results

    def _add_results(self, made: list[torch.Tensor], input_storages: list[object]) -> None:
        """Sketch a graph's results. `input_storages` are the storages of its inputs."""
        if any(t.layout != torch.strided or t.is_quantized or t.is_nested for t in made):
            raise NoKeyError(keys.OPAQUE_INPUT)
        for tensor in made:
            memory = tensor.untyped_storage()
            sharing = (
                memory in input_storages,
                sum(memory is each.untyped_storage() for each in made),
            )
            if (found := sketch(tensor, sharing)) not in self._results:
                self._results.append(found)

    def _watch_writes(self, found: list[torch.Tensor]) -> None:
        """Track later writes to tensors that a backward may need.

        Compiled code saves other tensors for backward than eager does, so such a write matters.
        """
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in found):
            for tensor in (each for each in found if not each.is_inference()):
                alias = tensor.detach()
                alias.data = tensor.new_empty(0)  # it keeps the version counter, but no memory
                self._versions.append((alias, alias._version))

    def key(self) -> Key | None:
        """Return the key once the test has ended, or None if the backend had nothing to do."""
        if not (self._settings or self._barred):
            return None
        self.add_call()
        return Key(
            settings=describing.digest((sorted(self._settings), self._timeout)),
            graphs=self._graphs.hexdigest()[:16],
            inputs=self._inputs.hexdigest()[:16],
            calls=self._calls.hexdigest()[:16],
            seen=self._seen,
            results=self._results,
            barred=self._barred,
        )

    @contextmanager
    def _barring_on_error(self) -> Iterator[None]:
        """Bar carrying if describing fails inside. The test's own result is unaffected."""
        try:
            yield
        except NoKeyError as error:
            self.bar(str(error))
        except Exception as error:
            self.bar(f"a graph or an input that has no key ({type(error).__name__})")


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _run_as_captured(module: torch.fx.GraphModule, _inputs: object) -> Graph:
    """Stand in for the backend while tracing: return dynamo's graph as it is."""
    forward: Graph = module.forward
    return forward


def _describe_sizes(shape_env: Any) -> object:
    """Describe what the backend may assume of the symbolic sizes."""
    guards = [str(guard.expr) for guard in shape_env.guards]
    return guards, str(shape_env.var_to_range), str(shape_env.replacements)
