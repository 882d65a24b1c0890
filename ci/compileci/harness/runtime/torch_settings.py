"""Read and restore the global settings of torch that a call can change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch


def _set_default_device(device: str) -> None:
    torch.set_default_device(None if device == "cpu" else device)  # "cpu" would leave a mode on


def _set_deterministic(is_on: bool) -> None:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(is_on, warn_only=warns)


def _matmul_precision() -> str | None:
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # it was set in two ways, which torch then refuses to sum up
        return None


#: By name, the functions that read and write a setting.
_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "grad mode": (torch.is_grad_enabled, torch._C._set_grad_enabled),
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default device": (lambda: str(torch.get_default_device()), _set_default_device),
    "number of threads": (torch.get_num_threads, torch.set_num_threads),
    "deterministic algorithms": (torch.are_deterministic_algorithms_enabled, _set_deterministic),
    "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "matmul precision": (_matmul_precision, lambda p: p and torch.set_float32_matmul_precision(p)),
    **{
        f"{device} {name}": (functools.partial(read, device), functools.partial(write, device))
        for device in ("cpu", "cuda")
        for name, read, write in [
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("autocast dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        ]
    },
    **{
        name: (getattr(torch._C, f"_get_{name}"), getattr(torch._C, f"_set_{name}"))
        for name in ("mkldnn_enabled", "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic")
    },
    **{
        f"{name} attention": (
            getattr(torch.backends.cuda, f"{name}_sdp_enabled"),
            getattr(torch.backends.cuda, f"enable_{name}_sdp"),
        )
        for name in ("flash", "mem_efficient", "math", "cudnn")
    },
}


def read() -> dict[str, Any]:
    """Return the value of each setting, by its name."""
    return {name: read_one() for name, (read_one, _) in _SETTINGS.items()}


def write(values: Mapping[str, Any]) -> None:
    """Give the named settings these values."""
    for name, value in values.items():
        read_one, write_one = _SETTINGS[name]
        if read_one() != value:
            write_one(value)


@contextmanager
def preserved() -> Iterator[None]:
    """Undo whatever is set inside."""
    before = read()
    try:
        yield
    finally:
        write(before)
