"""What a compiler tells apart in a call that was observed: its kind, sizes, numbers and state."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import torch

from compileci.harness.calls import records
from compileci.harness.calls.outcome import RESULT
from compileci.harness.values.arrays import raw_access
from compileci.harness.values.contents import Contents
from compileci.harness.values.tensors import has_values
from compileci.protocol.differences import CallKind, TensorKind


class Signature:
    """Digests of a call's objects, as they were listed at one moment."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def kind(self) -> CallKind:
        """Return the kind of call. Of an object's state, only `training` and its tensors count."""
        given: list[TensorKind] = []
        held: set[TensorKind] = set()
        flags = []
        with raw_access():
            for path, leaf in self._contents.leaves.items():
                is_state = path in self._contents.state
                if isinstance(leaf, torch.Tensor):
                    (held.add if is_state else given.append)(records.kind_of_tensor(leaf))
                elif is_state and path.count(".") == 1 and path.endswith(".training"):
                    flags.append(f"training={leaf}")
                elif not is_state and (leaf is None or isinstance(leaf, (bool, str))):
                    flags.append(str(leaf)[:80])
        tensors = (*given, *sorted(held, key=repr))
        return CallKind(tensors=tensors, flags=tuple(flags), grad_enabled=torch.is_grad_enabled())

    def of_details(self) -> bytes:
        """Digest all that a compiler may tell apart beyond the kind: sizes, numbers and types."""
        return digest(self._details)

    def without_state(self) -> bytes:
        """Digest the kind and the details without the state, which a call may change."""
        contents = self._contents
        parts = [part for part in self._with_functions() if not self._is_state(part[0])]
        with raw_access():
            given = {id(t): t for path, t in contents.tensors.items() if path not in contents.state}
            kinds = [
                (records.kind_of_tensor(t), records.sizes_and_strides(t)) for t in given.values()
            ]
        return digest((parts, kinds, torch.is_grad_enabled()))

    def _is_state(self, path: str) -> bool:
        is_held = path in self._contents.state and not path.startswith(RESULT)
        return is_held and not path.endswith(".training")  # that belongs to the kind of call

    def _with_functions(self) -> list[tuple[Any, ...]]:
        return [*self._details, *self._contents.functions.items()]

    @functools.cached_property
    def _details(self) -> list[tuple[Any, ...]]:
        parts: list[tuple[Any, ...]] = []
        with raw_access():
            for path, leaf in self._contents.leaves.items():
                if not has_values(leaf):
                    parts.append((path, leaf))
                elif not path.endswith(".grad"):
                    parts.append((path, type(leaf).__name__, leaf.dtype, tuple(leaf.shape)))
        return parts


def digest(value: object) -> bytes:
    """Return a hash of a value's `repr`."""
    return hashlib.sha1(ascii(value).encode(), usedforsecurity=False).digest()
