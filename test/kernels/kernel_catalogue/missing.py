"""What to tell whoever adds a kernel to torchvision and no entry to the catalogue."""

import inspect
from pathlib import Path

from kernel_catalogue.entry import shown

_FOLDER = Path(__file__).parent
#: By torchvision's module. Its `_geometry` is divided by the kernel's name.
_FAMILIES = {"_augment": "augment", "_color": "color", "_meta": "meta", "_geometry": "warp"}


def how_to_add(kernels):
    """`kernels` has the functions by their names."""
    lines = [f"the catalogue has no entry for {', '.join(kernels)}"]
    for name, function in kernels.items():
        file = shown(_FOLDER / f"{_family(name, function)}.py")
        lines.append(f"Add to KERNELS in {file}: {_entry(name, function)},")
    lines.append("Each `...` stands for a value of that argument, one for each of three calls.")
    lines.append(
        f"To leave a kernel out, give the reason in LEFT_OUT, in {shown(_FOLDER / '__init__.py')}."
    )
    return "\n".join(lines)


def _family(name, function):
    family = _FAMILIES.get(function.__module__.rpartition(".")[2], "misc")
    by_name = [each for each in ("crop", "resize") if each in name]
    return by_name[0] if by_name and family == "warp" else family


def _entry(name, function):
    _, *parameters = inspect.signature(function).parameters.values()
    required = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    context = tuple(each for each in required if each in ("format", "canvas_size"))
    columns = ", ".join(f"{each}=[..., ..., ...]" for each in required if each not in context)
    parts = [f'"{name}"', columns and f"each({columns})", context and f"context={context}"]
    return f"Kernel({', '.join(filter(None, parts))})"
