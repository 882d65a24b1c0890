"""Find the root of an error in the messages of torch's wrappers."""

from __future__ import annotations

import re

_TYPE = re.compile(r"(?:[A-Za-z_][\w<>]*\.)*([A-Za-z_]\w*)(?::\s*|$)")
_WRAPPERS = {
    "BackendCompilerFailed",
    "InductorError",
    "InternalTorchDynamoError",
    "LoweringException",
    "SubprocException",
}
#: The lines from which on a message is advice, a dump or a stack.
_TRAILER = re.compile(
    r"^\s*(?:Set TORCH|You can suppress this exception|from user code:|While executing "
    r"|Original traceback:|Exception raised from |frame #0|Found from :|target: |GraphModule: "
    r"|For more details about|For more information, run with|CUDA kernel errors might be"
    r"|Search for `cuda|To execute this test, run|Use -v to get|Full diff:|Caused by: )",
    re.MULTILINE,
)
#: Dynamo has two wordings for a data-dependent `if`, by whether it has inlined the function.
BRANCHING = "Data-dependent branching"
_BRANCHES = ("generic_jump", BRANCHING)
_USER_FRAME = re.compile(r'^\s*File "([^"\n]*)", line (\d+), in (\S+)', re.MULTILINE)
_FAKE_CALL = re.compile(r"(?:call_function|call_method|call_module) (<[^>\n]*>|[^\s(]+)\(")


def unwrap(message: str) -> tuple[str, str]:
    """Return the type and the text of the innermost error. A rewritten `assert` has no type."""
    kind, text = "", message.strip()
    while (not kind or kind in _WRAPPERS) and (found := _TYPE.match(text)):
        kind, text = found[1], text[found.end() :]
        if kind == "SubprocException":  # it quotes a whole traceback
            last = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", text, re.MULTILINE)
            text = last[-1] if last else text
        text = re.sub(r"\Abackend=.* raised:\s*", "", text)
    return kind, text


def without_trailer(text: str) -> str:
    """Return the part of a message that says what went wrong."""
    return _TRAILER.split(text, maxsplit=1)[0].strip()


def failing_operator(text: str) -> str:
    """Return the operator that inductor was lowering, or that FX was running."""
    found = re.search(r"^\s*target: (\S+)|^While executing .*target=([\w.]+)", text, re.MULTILINE)
    return (found[1] or found[2]) if found else ""


def traced_frames(text: str) -> list[str]:
    """Return each `file:line in function` that dynamo was in, the outermost first."""
    frames = _USER_FRAME.findall(text.partition("from user code:")[2])
    return [without_resume("{}:{} in {}".format(*frame)) for frame in frames]


def without_resume(place: str) -> str:
    """Return a place with its function's own name, which dynamo changes after a graph break."""
    return re.sub(r" in torch_dynamo_resume_in_(\S+)_at_\d+$", r" in \1", place)


def fake_tensor_error(text: str) -> str | None:
    """Return the operator that failed on fake tensors and its complaint, or None.

    The arguments are left out, because they differ from call to call.
    """
    call = _FAKE_CALL.search(text)
    if not call or not ("fake tensors" in text or "Failed running" in text):
        return None
    _, got, complaint = text[call.end() :].partition("): got ")
    complaint = complaint if got else text[call.end() :].partition("\n")[2].strip()
    name = re.sub(r"<(?:built-in )?(?:function|method) (\w+).*", r"\1", call[1])
    first_line = re.split(r"\n|\\n", complaint, maxsplit=1)[0]
    return f"{name} fails on fake tensors: {first_line}"


def break_kind(text: str) -> str:
    """Return the first line of a graph break's reason, in one wording."""
    return BRANCHING if text.startswith(_BRANCHES) else text.partition("\n")[0]


def break_reason(text: str) -> str:
    """Return the kind of a graph break, with the operator or call that dynamo names."""
    if fake := fake_tensor_error(text):
        return fake
    kind = text.strip().partition("\n")[0].strip()
    found = re.search(r"Developer debug context: *(.*)", text)
    context = found[1].strip() if found else ""
    context = re.sub(r", skip reason:.*|, args = .*|, args: .*", "", context)
    return f"{kind}: {context}" if context else kind


def compiler_error(text: str) -> str:
    """Return the C++ compiler's first complaint, without the command line."""
    output = text.partition("Output:")[2]
    found = re.search(r"(?:error|undefined reference)\b.*", output)
    return found[0] if found else output.strip()


def last_error(stderr: str) -> str:
    """Return what follows the frames of the last traceback, or else the end of the output."""
    _, found, rest = stderr.rpartition("Traceback (most recent call last):\n")
    return re.sub(r"\A(?: .*\n)*", "", rest).strip() if found else stderr[-2000:].strip()
