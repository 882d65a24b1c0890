"""Describe all that bears on the backend's work beside a graph and its inputs."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import shutil
import sys
from contextlib import suppress
from typing import Any

import torch
import torch._functorch.config
import torch._inductor.config
from torch.utils._device import DeviceContext

from compileci.harness.keys import describing, extensions, operator_tables
from compileci.harness.keys.describing import NoKeyError
from compileci.harness.runtime import isolation
from compileci.harness.runtime.modes import Modes
from compileci.protocol.config import PLAIN_BACKENDS
from compileci.protocol.forking import VARIABLES_OF_TORCH
from compileci.protocol.keys import OPAQUE_INPUT, OWN_BACKEND

#: The endings of torch's variables that differ from run to run, or that torch sets as it goes.
_IGNORED_SUFFIXES = ("_DIR", "_PATH", "_CACHE_KEY_TAG")
_CPP_COMPILER_PREFIXES = ("GCC_", "CCC_", "CPATH", "CPLUS_", "COMPILER_PATH", "LIBRARY_PATH", "LD_")


def describe_compiling(backend: Any) -> object:
    """Describe a backend, and the settings under which it is about to compile."""
    extensions.refuse_foreign_code()
    while inner := getattr(backend, "_torchdynamo_orig_backend", None):
        backend = inner
    configs = torch._inductor.config, torch._functorch.config, torch.fx.experimental._config
    # Dynamo's own settings show in the graph, but the backend reads a few of its flags.
    flags = {
        n: v for n, v in isolation.settings_in(torch._dynamo.config).items() if type(v) is bool
    }
    try:
        described = describing.describe_value([backend, *map(isolation.settings_in, configs)])
    except NoKeyError:
        raise NoKeyError(OWN_BACKEND) from None
    is_plain = getattr(backend, "compiler_name", None) in PLAIN_BACKENDS
    tables = operator_tables.digest_tables(with_inductor=not is_plain)
    files = extensions.digest_files_naming_the_backend()
    return _describe_build(), described, flags, tables, files, _describe_environment()


def _describe_environment() -> object:
    variables = sorted(
        (name, text)
        for name, text in os.environ.items()
        if name.startswith(_CPP_COMPILER_PREFIXES)
        or (name.startswith(VARIABLES_OF_TORCH) and not name.endswith(_IGNORED_SUFFIXES))
    )
    compilers = (shutil.which(name) for name in torch._inductor.config.cpp.cxx if name)
    return variables, [path and os.path.realpath(path) for path in compilers]


def describe_running(device: str) -> object:
    """Describe torch's global state, which compiled code and eager's kernels may heed unalike."""
    modes = torch.overrides._get_current_function_mode_stack()
    modes += torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    saving = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)
    if saving(True) or any(type(mode) is not DeviceContext for mode in modes):
        raise NoKeyError(OPAQUE_INPUT)
    state = torch._C._dynamo.guards.GlobalStateGuard()
    return (
        state.__getstate__() if "__getstate__" in vars(type(state)) else None,
        Modes.current(device),
        [str(mode.device) for mode in modes],
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_anomaly_enabled(),
        torch.backends.mkldnn.enabled,
        torch.backends.cudnn.enabled,
    )


@functools.cache
def _describe_build() -> object:
    """Hash torch's own source, since a build from a checkout keeps its version when edited."""
    from torch._inductor.codecache import torch_key

    versions = [sys.version]
    for package in ("numpy", "sympy", "triton"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.append(importlib.metadata.version(package))
    return torch_key(), versions
