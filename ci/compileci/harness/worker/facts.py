"""What an environment really holds."""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import json
import platform
import re
import sys
from pathlib import Path

from compileci.protocol.encoding import to_json
from compileci.protocol.events import BuildFacts, InstalledFacts

#: The lines of a RECORD that differ between two installations of one wheel.
_VARIES = re.compile(r"^\.\./|\.dist-info/|\.pyc,")


def installed() -> InstalledFacts:
    """The interpreter and every distribution's version, without importing any of them."""
    found = reversed(list(importlib.metadata.distributions()))  # the first on the path wins
    packages = {dist.name: dist.version for dist in found if dist.name}
    return InstalledFacts(python=platform.python_version(), packages=packages)


def identities() -> dict[str, str]:
    """A distribution's version, or a hash of its files if it has not come from an index.

    An editable one has neither: its files are watched, and its version may follow the commit.
    """
    found = {}
    for distribution in reversed(list(importlib.metadata.distributions())):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        record = (distribution.read_text("RECORD") or "").splitlines()
        folder = Path(str(distribution.locate_file("."))).resolve()
        is_in_a_checkout = not record and folder.is_relative_to(Path.cwd())  # an .egg-info
        if origin.get("dir_info", {}).get("editable") or is_in_a_checkout:
            found[distribution.name] = "editable"
        elif origin:
            files = sorted(line for line in record if not _VARIES.search(line))
            found[distribution.name] = hashlib.sha256("".join(files).encode()).hexdigest()[:16]
        else:
            found[distribution.name] = distribution.version
    return {name: identity for name, identity in found.items() if name}


def loaded(packages: list[str], device: str, *, with_identities: bool = False) -> BuildFacts:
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
        installed=identities() if with_identities else {},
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
