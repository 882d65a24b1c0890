"""Note and compare the gradients that a test takes itself, after a call of a subject."""

from __future__ import annotations

from typing import Any

import torch

from compileci.harness.calls import gradients
from compileci.harness.capture import handover
from compileci.harness.capture.notes import BackwardNote
from compileci.harness.spec import Call, Tolerance
from compileci.harness.values import closeness, rounding
from compileci.harness.values.arrays import Array, Store, raw_access
from compileci.harness.values.contents import Contents
from compileci.harness.values.tensors import has_values
from compileci.protocol.differences import Difference

#: The functions by which a test runs backward. `Tensor.backward` calls the first.
FUNCTIONS = (torch.autograd.backward, torch.autograd.grad)


def _list_gradients(call: Call, result: Any) -> list[tuple[object, Any, torch.Tensor | None]]:
    """Return a key, the leaf if there is one, and the gradient, for each gradient of a backward.

    The key is the position in the result of `grad`, or else a digest of the leaf's values.
    """
    with raw_access():
        if result is not None:
            return [(i, None, each) for i, each in enumerate(result) if has_values(each)]
        roots = Contents({"": call.args[0]}).tensors.values()
        leaves = [
            node.variable for node in gradients.nodes_behind(roots) if hasattr(node, "variable")
        ]
        return [
            ((Array.from_value(leaf).digest, tuple(leaf.shape)), leaf, leaf.grad)
            for leaf in leaves
            if has_values(leaf) and has_values(leaf.grad)
        ]


def digest_arguments(call: Call) -> bytes:
    """Digest the tensors that one of `FUNCTIONS` is about to be given.

    The gradients of two passes can be compared only if their digests are equal.
    """
    tensors = Contents({"": (call.args, call.kwargs)}).tensors
    given = (t for path, t in tensors.items() if has_values(t) and not path.endswith(".grad"))
    return b"".join(Array.from_value(tensor).digest for tensor in given)


def take_note(given: bytes, call: Call, result: Any, store: Store) -> BackwardNote:
    """Return the record of a backward that has returned, and store its gradients."""
    found = _list_gradients(call, result)
    return BackwardNote(
        given, [(key, Array.from_value(each).stored(store)) for key, _, each in found]
    )


def compare_and_hand_over(
    call: Call, result: Any, noted: BackwardNote, store: Store, tolerance: Tolerance | None
) -> list[Difference]:
    """Return how a backward's gradients differ from the noted ones, and overwrite them with those.

    There is no float64 reference here, so the largest usual size of a gradient sets the scale.
    """
    unmatched = _list_gradients(call, result)
    pairs: list[tuple[torch.Tensor, Array]] = []
    missing: list[Array] = []
    for key, expected in noted.gradients:
        alike = [entry for entry in unmatched if entry[0] == key]
        if not alike:
            missing.append(expected)
            continue
        nearest = (
            alike[0]
            if len(alike) == 1
            else min(alike, key=lambda e: _largest_gap(e[2], expected, store))
        )
        unmatched = [entry for entry in unmatched if entry is not nearest]
        if Array.from_value(nearest[2]).digest != expected.digest:
            pairs.append((nearest[2], expected))
    # A leaf that is in neither list has other values in the two passes.
    is_in_step = not (missing and unmatched)
    sizes = (_usual_size(each, store) for _, each in noted.gradients if pairs or missing)
    span = max(sizes, default=0.0)
    found: list[Difference] = []
    for got, expected in [*pairs, *((None, each) for each in missing)]:
        want = expected.values(store)
        assert want is not None
        actual = torch.zeros_like(want) if got is None else Array.from_value(got).values(store)
        if is_in_step:
            found += closeness.of_tensors(
                actual, want, _tolerance_at_scale(want.dtype, span, tolerance)
            )
        if got is not None and got.shape == want.shape:
            handover.overwrite(got, want)
    for _, leaf, gradient in unmatched:
        if leaf is not None and gradient is not None and not gradient.any():
            leaf.grad = None  # compiled code gives zeros for "none"
    return [difference.prefixed("gradient") for difference in found]


def _largest_gap(got: torch.Tensor, expected: Array, store: Store) -> float:
    want = expected.values(store)
    assert want is not None
    gap = want - Array.from_value(got).values(store)
    return float(gap.abs().nan_to_num(0.0, 0.0).max()) if gap.numel() else 0.0


def _usual_size(gradient: Array, store: Store) -> float:
    values = gradient.values(store)
    assert values is not None
    return rounding.usual_size(values) if values.any() else 0.0


def _tolerance_at_scale(dtype: torch.dtype, span: float, own: Tolerance | None) -> Tolerance:
    """Return the tolerance for gradients whose usual size is `span`.

    The whole `atol` is allowed: the gradient of a constant sum, say, is nothing but noise.
    """
    limits = rounding.LIMITS.get(dtype)
    if limits is None:
        return own or closeness.EXACT
    share = limits.rtol if dtype in (torch.float64, torch.complex128) else limits.cap
    atol = max(share * span + limits.atol, own.atol if own else 0.0)
    return Tolerance(atol=atol, rtol=own.rtol if own else limits.rtol, reason="rounding")
