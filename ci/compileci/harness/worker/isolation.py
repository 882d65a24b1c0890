"""Keep a test's result independent of the tests before it and of what is cached."""

from __future__ import annotations

import os
import random
import sys
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

_CONFIGS = ("torch._dynamo.config", "torch._inductor.config", "torch._functorch.config")


@contextmanager
def quietly() -> Iterator[None]:
    """For the harness's own use of torch. A project may have turned warnings into errors."""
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
    with mock.patch.dict(os.environ):
        begin_fresh_compiler()
        yield


def begin_fresh_compiler() -> None:
    """The same, for good."""
    tag = os.environ["TORCH_COMPILE_CACHE_KEY_TAG"] = uuid.uuid4().hex
    if dynamo := sys.modules.get("torch._dynamo"):
        with quietly():
            dynamo.reset()
    if config := sys.modules.get("torch.compiler.config"):
        config.cache_key_tag = tag  # type: ignore[attr-defined]


def seed(number: int) -> None:
    """Seed Python, and NumPy and torch if they are loaded."""
    random.seed(number)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(number)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(number)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(number)


@contextmanager
def isolated() -> Iterator[None]:
    """Undo a test body's changes to torch's global settings."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            _restore_settings(stack, torch)
        for module in filter(None, map(sys.modules.get, _CONFIGS)):
            stack.callback(_restore_overrides, module, _overrides(module))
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


def _overrides(module: Any) -> dict[str, Any]:
    with quietly():  # reading a deprecated setting warns
        return {key: getattr(module, key) for key, e in module._config.items() if not e.alias}


def _restore_overrides(module: Any, before: dict[str, Any]) -> None:
    for key, value in _overrides(module).items():
        if value is not before[key] and value != before[key]:
            with quietly():
                setattr(module, key, before[key])


def device_error() -> BaseException | None:
    """The error that a device-side assert has left behind; it fails all later CUDA calls."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        return error
    return None
