"""Say what a cause means to a library's user, who does not know torch's internals."""

from __future__ import annotations

import re

from compileci.causes.cause import GRAPH_BREAK, MORE_WORK, NO_LONGER_COMPARED, RECOMPILE, Cause

#: The kinds of graph break that have a usual rewrite.
BRANCH = r"Data-dependent (?:branching|assert)|generic_jump"
NEEDS_A_NUMBER = r"[Cc]ould not (?:guard on data-dependent|extract specialized integer)"
READS_VALUES = r"Tensor\.(?:item|tolist)\b|_local_scalar_dense|Data dependent operator"
SIZE_FROM_DATA = r"Dynamic shape operator|DynamicOutputShapeException"
PRINTS = r"\bprint\b|(?i:logg(?:ing|er))|\bwarn(?:ings)?\b"
UNTRACEABLE = r"marked as skipped|Failed to trace builtin"
TURNED_OFF = r"compiler\.disable|graph_break\(\)"
#: The first pattern that is found in a cause's text decides.
_MEANINGS = (
    (BRANCH, "Python branches on a tensor's values"),
    (NEEDS_A_NUMBER, "Python needs a number that depends on a tensor's values"),
    (READS_VALUES, "a tensor's values are read into Python"),
    (SIZE_FROM_DATA, "an operator's result has a size that depends on the data"),
    (r"on fake tensors", "an operator raises while it is traced"),
    (UNTRACEABLE, "it calls a function that cannot be traced"),
    (TURNED_OFF, "the code turns compiling off"),
    (r"RecompileLimit", "it compiles again too often"),
    (r"^NotCompiled", "it runs in eager, without a graph"),
    (r"^(?:CppCompileError|CUDACompileError)", "the generated code does not compile"),
    (r"^timeout", "it takes too long"),
    (r"^crash", "it crashes the process"),
)
#: The kinds of which the error's own message says the most.
ERROR, FAILING_TEST = "Error", "Failing test"
#: By the start of a cause, its kind, and what that means if no pattern says more.
_KINDS = {
    GRAPH_BREAK: ("Graph break", "dynamo cannot trace a line, and runs it as plain Python"),
    RECOMPILE: ("Recompile", "a call is compiled again, though one graph could serve"),
    NO_LONGER_COMPARED: ("Lost check", "calls that the base compares with eager now go unchecked"),
    MORE_WORK: ("More work to compile", "its graphs have grown much"),
    "mismatch in ": ("Wrong result", "the compiled call differs from eager"),
    "timeout": ("Timeout", "the test has not ended in time"),
    "crash": ("Crash", "the test's process has died"),
}
#: By the start of a cause, the step that has failed.
_STEPS = {
    "DoesNotExport: ": "does not export",
    "NoKernel: ": "the runtime has no kernel for this dtype",
    "FailsInRuntime: ": "exports, but does not run",
}
#: If each failed check of a wrong result matches one of these, where it differs.
_DIFFERENCES = (
    (r"(?:\w+ )?layout$", "only in its strides"),
    (r"resized ", "at other sizes than the test's"),
    (r"gradient ", "in its gradients"),
    (r"input ", "in what it leaves in its arguments"),
    (r"global ", "in what it leaves in global state"),
    (r"\w+ (?:result )?alias", "in which tensors share memory"),
)
#: A quoted graph or traceback, where an error was raised, or the digest of a shortened cause.
#: None of them helps a user.
_ENDING = re.compile(
    r"(?: in graph: %| Traceback \(most recent).*| \((?:(?:in|tracing) [^()]*|[0-9a-f]{8})\)$"
)


def explain(cause: Cause) -> tuple[str, str]:
    """Return a cause in our own words, and the part of its text that those leave unsaid."""
    text = _ENDING.sub("", cause.text)
    if text.startswith("mismatch"):
        return f"differs from eager{_say_where_it_differs(text)}", text.rpartition(": ")[2]
    start = next(filter(text.startswith, _STEPS), "")
    meaning = _find_meaning(text)
    if not (start or meaning):
        meaning = "the graph breaks" if text.startswith(GRAPH_BREAK) else "it raises an error"
        meaning = "its test finds another result" if cause.mismatch else meaning
    words = ", as ".join(filter(None, [_STEPS.get(start), meaning]))
    return words, text.removeprefix(start or GRAPH_BREAK)


def name_kind(cause: Cause, *, is_eager: bool) -> tuple[str, str]:
    """Return a cause's kind, such as `Graph break`, and what it means."""
    if is_eager or (cause.error and cause.error.eager):
        return FAILING_TEST, "it fails without compiling"
    text = cause.text
    if start := next(filter(text.startswith, _KINDS), ""):
        kind, meaning = _KINDS[start]
        meaning += _say_where_it_differs(text) if cause.mismatch else ""
        return kind, (start == GRAPH_BREAK and _find_meaning(text)) or meaning
    if cause.mismatch:
        return "Wrong result", "a comparison of the test's own fails"
    if text.startswith(tuple(_STEPS)):
        return ERROR, explain(cause)[0]
    return ERROR, _find_meaning(text) or ("it raises when compiled" if cause.subject else "")


def _say_where_it_differs(text: str) -> str:
    """Return words for a wrong result that is not simply one of the returned values."""
    checks = text.rpartition(": ")[2].split(", ")
    fitting = (words for form, words in _DIFFERENCES if all(re.match(form, c) for c in checks))
    return next((f" {words}" for words in fitting), "")


def _find_meaning(text: str) -> str:
    return next((words for pattern, words in _MEANINGS if re.search(pattern, text)), "")


def readable(text: str) -> str:
    """Return a cause as far as it has kept its names, without any `<symbol>*<symbol>`."""
    return re.sub(r"\S*<symbol>.*", "…", text)
