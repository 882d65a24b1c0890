"""What an environment really holds."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import sys

from compileci.protocol.encoding import to_json
from compileci.protocol.events import BuildFacts, InstalledFacts


def installed() -> InstalledFacts:
    """The interpreter and every distribution's version, without importing any of them."""
    found = reversed(list(importlib.metadata.distributions()))  # the first on the path wins
    packages = {dist.name: dist.version for dist in found if dist.name}
    return InstalledFacts(python=platform.python_version(), packages=packages)


def loaded(packages: list[str], device: str) -> BuildFacts:
    """The build and the machine, as the test process sees them."""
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
    )


def try_out(packages: list[str]) -> None:
    """Run real operators: torchvision imports even when its extension cannot load."""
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
    """For the controller: try out these packages, if any, and print what is installed."""
    if packages:
        try_out(packages)
    sys.stdout.write("\n" + to_json(installed()))
