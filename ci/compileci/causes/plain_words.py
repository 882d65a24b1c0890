"""Say what a cause means to a library's user, who does not know torch's internals."""

from __future__ import annotations

import re

from compileci.causes.cause import GRAPH_BREAK, Cause

#: The first pattern that is found in a cause's text decides.
_MEANINGS = (
    (
        r"Data-dependent (?:branching|assert)|generic_jump",
        "Python branches on a tensor's values",
    ),
    (
        r"(?i)could not guard on data-dependent|could not extract specialized integer",
        "Python needs a number that depends on a tensor's values",
    ),
    (
        r"Tensor\.(?:item|tolist)\b|_local_scalar_dense|Data dependent operator",
        "a tensor's values are read into Python",
    ),
    (
        r"Dynamic shape operator|DynamicOutputShapeException",
        "an operator's result has a size that depends on the data",
    ),
    (r"on fake tensors", "an operator cannot be traced without data"),
    (r"marked as skipped|Failed to trace builtin", "it calls a function that cannot be traced"),
    (r"compiler\.disable|graph_break\(\)", "the code turns compiling off"),
    (r"RecompileLimit", "it compiles again too often"),
    (r"^NotCompiled", "it runs in eager, without a graph"),
    (r"^(?:CppCompileError|CUDACompileError)", "the generated code does not compile"),
    (r"^timeout", "it takes too long"),
    (r"^crash", "it crashes the process"),
)
#: By the start of a cause, the step that has failed.
_STEPS = {
    "DoesNotExport: ": "does not export",
    "NoKernel: ": "the runtime has no kernel for this dtype",
    "FailsInRuntime: ": "exports, but does not run",
}
#: Where an error was raised, or the digest that ends a shortened cause. Neither helps a user.
_ENDING = re.compile(r" \((?:(?:in|tracing) [^()]*|[0-9a-f]{8})\)$")


def explain(cause: Cause) -> tuple[str, str]:
    """Return a cause in our own words, and the part of its text that those leave unsaid."""
    text = _ENDING.sub("", cause.text)
    if text.startswith("mismatch"):
        return "differs from eager", text.rpartition(": ")[2]
    start = next(filter(text.startswith, _STEPS), "")
    meaning = next((words for pattern, words in _MEANINGS if re.search(pattern, text)), "")
    if not (start or meaning):
        meaning = "the graph breaks" if text.startswith(GRAPH_BREAK) else "it raises an error"
        meaning = "its test finds another result" if cause.mismatch else meaning
    words = ", as ".join(filter(None, [_STEPS.get(start), meaning]))
    return words, text.removeprefix(start or GRAPH_BREAK)
