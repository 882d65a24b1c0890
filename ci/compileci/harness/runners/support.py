"""Find out whether this build knows every value of a config."""

from __future__ import annotations

import difflib
import importlib.util
from collections.abc import Iterable, Iterator

import torch
import torch._dynamo
import torch._inductor.config

from compileci.protocol.config import CompileConfig


def why_unsupported(config: CompileConfig, device: str) -> str:
    """Return a sentence that names the first value which the build lacks, or an empty string."""
    lacking = next(_list_lacks(config, device), None)
    return f"torch {torch.__version__} {lacking}" if lacking else ""


def _list_lacks(config: CompileConfig, device: str) -> Iterator[str]:
    """Yield each thing that the build lacks, as the end of a sentence about torch."""
    module, _, function = config.traits.entry_point.rpartition(".")
    if function and not hasattr(importlib.import_module(module), function):
        yield f"has no {module}.{function}, which the kind {config.kind} needs"
    for package in config.traits.packages:
        if not importlib.util.find_spec(package):
            yield f"has no {package} beside it, which the kind {config.kind} needs"
    if not config.traits.uses_dynamo:
        return
    backends = torch._dynamo.list_backends(exclude_tags=())
    if config.backend not in backends:
        hint = _spelling_hint(config.backend, backends)
        yield (
            f"has no backend '{config.backend}'.{hint} A project's own "
            "must be registered once its tests are collected, as by an import in conftest.py"
        )
    if config.autocast and not _has_autocast(device, config.autocast):
        yield f"has no autocast to {config.autocast} on this {device}"
    if config.backend == "inductor":  # any other backend has modes and options of its own
        yield from _list_lacks_of_inductor(config)


def _list_lacks_of_inductor(config: CompileConfig) -> Iterator[str]:
    modes = torch._inductor.list_mode_options()
    if config.mode and config.mode not in modes:
        yield f"has no mode '{config.mode}'. It has {', '.join(modes)}"
    known = torch._inductor.list_options()
    for key, value in config.options_of_backend.items():
        if key.replace("-", "_") not in known:
            yield f"has no option '{key}' for inductor.{_spelling_hint(key, known)}"
        try:
            torch.compile(options={key: value})(lambda: None)
        except RuntimeError as error:
            yield f"refuses {value!r} for the option '{key}': {error}"


def _has_autocast(device: str, dtype: str) -> bool:
    """Return whether autocast really turns on. For a dtype that it lacks, torch may only warn."""
    if device != "cpu" and not torch.get_device_module(device).is_available():
        return True  # the controller reports the missing device
    try:
        with torch.autocast(device, getattr(torch, dtype)):
            return bool(torch.is_autocast_enabled(device))
    except RuntimeError:
        return False


def _spelling_hint(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean '{near[0]}'?" if near else ""
