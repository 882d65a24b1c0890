"""Say what usually mends a recompile, by the guard that has failed."""

from __future__ import annotations

import re

#: The first pattern that is found in a guard decides.
_BY_GUARD = (
    (
        r"stride mismatch|\.stride\(\)",
        "Return tensors in the layout that they came in, or call `.contiguous()` before the call.",
    ),
    (
        r"size mismatch|\.size\(\)|rank mismatch",
        "Keep sizes out of Python: `range(n)`, `int(n)` and a list of that length make `n` a "
        "constant, and `torch.arange(n)` does not. A tensor that grows from call to call needs "
        "dynamic shapes, or a buffer of a fixed size.",
    ),
    (
        r"(?:dtype|requires_grad|dispatch key set) mismatch",
        "Give the tensor the same dtype and `requires_grad` in each call. Store state detached.",
    ),
    (
        r"None|hasattr|contains|___check_type_id|KeyError",
        "If a cache is filled at the first call, fill it in the constructor, or compute the value "
        "in each call.",
    ),
    (
        r"\blen\(",
        "Keep a list or dict that grows outside the compiled function, or use a tensor of a fixed "
        "size.",
    ),
    (
        r"== -?\d*\.\d|== -?\d+e[-+]|___as_tensor",
        "Keep a float that changes in a tensor, and change that in place.",
    ),
    (
        r"== -?\d+$",
        "Keep a counter in a tensor. If the number tells instances apart, as an index does, look "
        "the value up in the caller and pass it in.",
    ),
    (
        r"== '.*'$",
        "If the string tells instances apart, as a layer's name does, use it in the caller alone.",
    ),
    (
        r"___check_obj_id|__code__|\bid\(",
        "Pass the same object or function in each call, rather than making a new one.",
    ),
)
_OTHERWISE = "Set the value before the first call and leave it so, or keep it in a tensor."


def for_guard(guard: str) -> str:
    """Return the usual remedy for a guard that fails from call to call."""
    return next((text for pattern, text in _BY_GUARD if re.search(pattern, guard)), _OTHERWISE)
