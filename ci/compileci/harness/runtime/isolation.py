"""Keep a test's result independent of the tests before it and of what is cached."""

from __future__ import annotations

import functools
import gc
import importlib
import itertools
import operator
import os
import random
import sys
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

_CONFIGS = ("torch._dynamo.config", "torch._inductor.config", "torch._functorch.config")
#: NVIDIA's own switch. With 1, torch's defaults stay.
WANTS_TF32 = "NVIDIA_TF32_OVERRIDE"
#: The last seed for CUDA, with torch's queue of seeds after it.
_queued: list[object] = []
_get_override = operator.attrgetter("user_override")


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore warnings during the harness's own use of torch, as a project may make them errors."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def fresh_compiler() -> Iterator[None]:
    """Forget what dynamo has compiled, and begin an empty graph cache.

    The tag is part of the key of every cached graph but not of a compiled binary. So torch's
    caches stay on, binaries are shared, and no graph comes from another test or an earlier run.
    Modules that are not loaded yet are left so: they read the tag from the environment.
    """
    environment = os.environb
    encoded = vars(environment)["_data"]  # which is copied a hundred times as fast
    before = dict(encoded)
    try:
        begin_fresh_compiler()
        yield
    finally:
        for name in {name for name, _ in encoded.items() ^ before.items()}:
            if name in before:
                environment[name] = before[name]
            else:
                del environment[name]


def begin_fresh_compiler() -> None:
    """Do what `fresh_compiler` does, and never undo it."""
    tag = os.environ["TORCH_COMPILE_CACHE_KEY_TAG"] = uuid.uuid4().hex
    if dynamo := sys.modules.get("torch._dynamo"):
        with quietly():
            dynamo.reset()
    if config := sys.modules.get("torch.compiler.config"):
        config.cache_key_tag = tag  # type: ignore[attr-defined]


def tune_collector(*, for_tracing: bool = True) -> None:
    """Make the garbage collector skip all that is loaded by now, and run less often for tracing.

    Tracing allocates heavily, and each full collection would walk all of torch again. Without it,
    rare collections would only keep the models of earlier tests in memory.
    """
    gc.freeze()
    gc.set_threshold(*((50_000, 20, 100) if for_tracing else (700, 10, 10)))
    gc.enable()


def seed(number: int) -> None:
    """Seed Python, and NumPy and torch if they are loaded."""
    random.seed(number)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(number)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(number)
        _seed_cuda(torch.cuda, number)


def _seed_cuda(cuda: Any, number: int) -> None:
    """Seed CUDA, which queues the seed until it starts. That is slow, so it is not queued twice."""
    list_queued = cuda._lazy_seed_tracker.get_calls
    if cuda.is_initialized() or _queued != [number, *list_queued()]:
        cuda.manual_seed_all(number)
        _queued[:] = [number, *list_queued()]


def turn_off_tf32(device: str) -> None:
    """Keep cuDNN from rounding float32 to TF32, its default, unless that is asked for."""
    if device == "cuda" and os.environ.get(WANTS_TF32) != "1":
        with quietly():
            importlib.import_module("torch").backends.cudnn.allow_tf32 = False


@contextmanager
def isolated() -> Iterator[None]:
    """Undo a test body's changes to torch's global settings."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            _restore_settings(stack, torch)
        for module in filter(None, map(sys.modules.get, _CONFIGS)):
            settings = _settings_of(module)
            stack.callback(settings.restore, settings.values())
        yield


def _restore_settings(stack: ExitStack, torch: Any) -> None:
    def restore(read: Any, write: Any, value: object) -> None:
        if read() != value:
            write(value)

    for read, write in [
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.get_num_threads, torch.set_num_threads),
        (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    ]:
        stack.callback(restore, read, write, read())


class _Settings:
    """The values in one of torch's config modules. Reading them anew takes milliseconds."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._values: dict[str, Any] = {}
        entries = module._config.values()
        #: Newer releases keep what is assigned to each in a context variable.
        self._variables = {e.user_override for e in entries if type(e.user_override) is ContextVar}
        self._entries = [] if self._variables else list(entries)
        self._assigned: list[object] | None = None

    def _list_assigned(self) -> list[object]:
        in_context = (pair for pair in copy_context().items() if pair[0] in self._variables)
        return [*itertools.chain(*in_context), *map(_get_override, self._entries)]

    def values(self) -> dict[str, Any]:
        """Return the values: the same dict as the last time, if nothing was assigned since."""
        before, now = self._assigned, self._list_assigned()
        if before is None or len(before) != len(now) or any(map(operator.is_not, before, now)):
            with quietly():  # reading a deprecated setting warns
                keys = (
                    key
                    for key, entry in self._module._config.items()
                    if not getattr(entry, "alias", None)
                )
                self._values = {key: getattr(self._module, key) for key in keys}
            self._assigned = self._list_assigned()
        return self._values

    def restore(self, before: dict[str, Any]) -> None:
        now = self.values()
        for key, value in now.items() if now is not before else ():
            if value is not before[key] and value != before[key]:
                with quietly():
                    setattr(self._module, key, before[key])


_settings_of = functools.cache(_Settings)


def settings_in(module: Any) -> dict[str, Any]:
    """Return the present values in one of torch's config modules."""
    return _settings_of(module).values()


def device_error() -> BaseException | None:
    """Return the error that a device-side assert has left behind, which fails all CUDA calls."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        return error
    return None
