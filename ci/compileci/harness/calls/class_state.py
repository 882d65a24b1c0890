"""Undo what a run changes in the class of `self` and in torch, which all copies of a call share."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import Outcome
from compileci.harness.runtime import torch_settings
from compileci.harness.values.arrays import Array, raw_access
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import has_values


@contextmanager
def restored_afterwards(observation: Observation) -> Iterator[None]:
    """Put back the class's numbers and tensors, and torch's settings.

    Whatever else a run puts there stays, as a cache should. Call `snapshot_changes` before leaving.
    """
    held = [node for node in observation.contents.nodes.values() if is_a(node.holder, type)]
    with raw_access():
        tensors = [(n.value, n.value.clone()) for n in held if has_values(n.value)]
    try:
        with torch_settings.preserved():
            yield
    finally:
        for node in held:
            if vars(node.holder).get(node.key) is not node.value:
                type.__setattr__(node.holder, node.key, node.value)
        with raw_access():
            for tensor, values in tensors:
                if Array.from_value(tensor) != Array.from_value(values):
                    with torch.inference_mode(tensor.is_inference()):
                        tensor.data = values


def snapshot_changes(outcome: Outcome) -> None:
    """Give an outcome its own clones of the tensors that the run has written to."""
    with raw_access():
        for path in outcome.changed & outcome.values.keys():
            if isinstance(array := outcome.values[path], Array):
                own = array.source.clone() if array.is_tensor else array.source.copy()
                outcome.values[path] = dataclasses.replace(array, source=own)
