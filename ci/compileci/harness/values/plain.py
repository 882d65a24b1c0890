"""Tell the values that mean the same with any version of the project."""

from __future__ import annotations

import torch

from compileci.harness.values import objects, walking

_PLAIN_PACKAGES = ("builtins", "collections", "numpy", "PIL", "torch")


def is_plain_data(value: object) -> bool:
    """Return whether a value holds no function, and no object of the project."""
    return not any(
        objects.package_of(type(node.value)) not in _PLAIN_PACKAGES
        or (callable(node.value) and not objects.is_a(node.value, torch.Tensor))
        for node in walking.walk({"": value})
    )
