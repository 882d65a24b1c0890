"""Find the tensors that have elements in common, so that a write to one changes the other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch

from compileci.harness.values.arrays import raw_access


def memory_of(tensors: Mapping[str, torch.Tensor]) -> dict[str, int]:
    """Return the address of each dense tensor's memory, and the identity of each sparse one."""
    with raw_access():
        return {
            path: tensor.untyped_storage().data_ptr()
            if tensor.layout == torch.strided
            else id(tensor)
            for path, tensor in tensors.items()
            if tensor.numel()
        }


def overlapping(tensors: Mapping[str, torch.Tensor]) -> set[tuple[str, str]]:
    """Pair the path of each tensor with that of the first one that it overlaps, if there is one.

    The parts of a `chunk` lie in one piece of memory, but do not overlap.
    """
    by_memory: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for path, memory in memory_of(tensors).items():
        by_memory[memory][path] = tensors[path]
    with raw_access():
        return {pair for each in by_memory.values() if len(each) > 1 for pair in _pairs(each)}


def _pairs(tensors: dict[str, torch.Tensor]) -> Iterator[tuple[str, str]]:
    """Do as `overlapping` does, for tensors in one piece of memory."""
    paths, first = list(tensors), next(iter(tensors.values()))
    if all(tensor is first for tensor in tensors.values()):
        yield from ((path, paths[0]) for path in paths[1:])
        return
    unit = min(tensor.element_size() for tensor in tensors.values())
    units = first.untyped_storage().nbytes() // unit
    owners = torch.full([units], len(paths), dtype=torch.int32, device="cpu")
    for index, (path, tensor) in enumerate(tensors.items()):
        width = tensor.element_size() // unit
        strides = [*(stride * width for stride in tensor.stride()), 1]
        own = owners.as_strided([*tensor.shape, width], strides, tensor.storage_offset() * width)
        if (earliest := int(own.min())) < index:
            yield path, paths[earliest]
        own.fill_(min(earliest, index))
