"""Say what usually mends a fault. Backticks mark code."""

from __future__ import annotations

import re

from compileci.causes import plain_words
from compileci.causes.cause import (
    FAILED_GUARD,
    GRAPH_BREAK,
    MORE_WORK,
    NO_LONGER_COMPARED,
    RECOMPILE,
    Cause,
)

#: The first pattern that is found in a graph break decides.
_BY_BREAK = (
    (
        plain_words.BRANCH,
        "Compute both sides and choose with `torch.where(condition, a, b)`; keep the unused side "
        "finite, or its NaN reaches the gradient. If the branch only checks an input, use "
        "`torch._assert_async(condition, message)`. If it only saves work, take it under "
        "`not torch.compiler.is_compiling() and ...`.",
    ),
    (
        f"{plain_words.READS_VALUES}|{plain_words.NEEDS_A_NUMBER}",
        "Keep the value in a tensor, without `.item()`, `.tolist()`, `int()` or `float()`. "
        "Replace a loop over samples with one call on the whole batch.",
    ),
    (
        plain_words.SIZE_FROM_DATA,
        "Keep the size fixed: mask with `torch.where` or `masked_fill`, in place of `nonzero`, "
        "`unique` or indexing with a mask.",
    ),
    (
        plain_words.PRINTS,
        "Print, log or warn in the caller, or only `if not torch.compiler.is_compiling()`.",
    ),
    (
        plain_words.TURNED_OFF,
        "Move the part that is not to be compiled into the caller.",
    ),
    (
        plain_words.UNTRACEABLE,
        "Make that call once, at import or in the constructor, and keep its result. Or use "
        "torch's own operator for it.",
    ),
)
_OTHER_BREAK = "Do that line's work once, outside the compiled call, or write it with tensors."
_CHECK_THE_REWRITE = "Then `compileci diff` shows whether the rewrite has changed eager results."
_BY_START = {
    NO_LONGER_COMPARED: "Undo what keeps the calls from being compared; the cause says what it is.",
    MORE_WORK: "Look for a new loop in Python, which dynamo unrolls.",
    "timeout": "Look for a loop in Python, which dynamo unrolls, or raise the suite's `timeout`.",
}
_WRONG = (
    "Make any path under `torch.compiler.is_compiling()` agree with eager's. Without one, write "
    "the step with other operators: `compileci blame FUNCTION` looks for a workaround."
)
_ERROR = (
    "Write the failing step in another way. `compileci blame FUNCTION` looks for a workaround, "
    "and `compileci repro FUNCTION` writes a script for PyTorch."
)
_EAGER = "Run the test with plain pytest, and mend it or the code."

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
        "Count in the caller. Or keep the counter in a tensor that the constructor makes, and "
        "raise it with `add_`, though `torch.func.grad` refuses that. To skip it when compiled "
        "counts as a wrong result, since state is compared too. If the number tells instances "
        "apart, as an index does, look the value up in the caller and pass it in.",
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


def for_cause(cause: Cause, *, is_eager: bool = False) -> str:
    """Return the usual remedy for a cause, or "" if it has none."""
    text = cause.text
    if is_eager or (cause.error and cause.error.eager):
        return _EAGER
    if text.startswith(RECOMPILE):
        return for_guard(str(cause.excerpt).partition(FAILED_GUARD)[2])
    if text.startswith((GRAPH_BREAK, "Unsupported: ", "UserError: ")):
        return f"{_find(_BY_BREAK, text) or _OTHER_BREAK} {_CHECK_THE_REWRITE}"
    if start := next(filter(text.startswith, _BY_START), ""):
        return _BY_START[start]
    if cause.mismatch:
        return _WRONG
    return _ERROR if cause.subject or cause.death else ""


def for_guard(guard: str) -> str:
    """Return the usual remedy for a guard that fails from call to call."""
    return _find(_BY_GUARD, guard) or _OTHERWISE


def _find(remedies: tuple[tuple[str, str], ...], text: str) -> str:
    return next((remedy for pattern, remedy in remedies if re.search(pattern, text)), "")
