"""Find out what an environment really holds, from inside it."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import sys
from collections.abc import Iterable
from typing import Any

from compileci.protocol.encoding import to_json
from compileci.protocol.events import BuildFacts, InstalledFacts


def _describe_installed() -> InstalledFacts:
    """Return the versions of Python and of every distribution, without importing any."""
    found = reversed(list(importlib.metadata.distributions()))  # the first on the path wins
    packages = {dist.name: dist.version for dist in found if dist.name}
    return InstalledFacts(python=platform.python_version(), packages=packages)


def describe_build(packages: list[str], device: str, runtime: Iterable[str]) -> BuildFacts:
    """Return the build and the machine, as the test process sees them."""
    import torch

    present = device == "cpu" or torch.get_device_module(device).is_available()
    return BuildFacts(
        packages={
            name: str(torch.__version__) if name == "torch" else importlib.metadata.version(name)
            for name in packages
        },
        torch_commit=torch.version.git_version,
        cpu_capability=torch.backends.cpu.get_cpu_capability(),
        device_present=present,
        gpu=torch.cuda.get_device_name() if present and device == "cuda" else None,
        tf32=_describe_tf32(torch.backends) if present and device == "cuda" else None,
        runtime=", ".join(f"{name} {_version_of(name)}" for name in runtime),
    )


def _version_of(module: str) -> str:
    """Return the version of the distribution that has a module, as onnxruntime-gpu may."""
    names = importlib.metadata.packages_distributions().get(module)
    return importlib.metadata.version(names[0] if names else module)


def _describe_tf32(backends: Any) -> str:
    """Say which operators round float32 to TF32."""

    def is_on(flags: Any, operator: Any) -> bool:
        try:
            return bool(flags.allow_tf32)
        except RuntimeError:  # the project has used the newer way to set it
            return bool(operator.fp32_precision == "tf32")

    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    uses = {"conv": is_on(cudnn, getattr(cudnn, "conv", None)), "matmul": is_on(matmul, matmul)}
    return ", ".join(name for name in uses if uses[name]) or "off"


def _try_out(packages: list[str]) -> None:
    """Import packages and run real operators: torchvision imports even if its extension cannot
    load.
    """
    modules = {name: importlib.import_module(name.replace("-", "_")) for name in packages}
    torch = modules["torch"]
    if torch.arange(4).sum().item() != 6:
        raise RuntimeError("torch cannot add")
    if "torchvision" in modules:
        boxes = torch.tensor([[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 2.0]])
        kept = modules["torchvision"].ops.nms(boxes, torch.tensor([0.4, 0.6]), 0.5)
        if kept.tolist() != [1]:
            raise RuntimeError(f"torchvision.ops.nms kept {kept.tolist()}, not [1]")


def main(packages: list[str]) -> None:
    """Try out these packages, if any, and print what is installed for the controller to read."""
    # This comes first, since importing setuptools puts the packages that it vendors on the path.
    installed = _describe_installed()
    if packages:
        _try_out(packages)
    sys.stdout.write("\n" + to_json(installed))
