"""Remove from an error's text what varies between runs of one fault."""

from __future__ import annotations

import re

from compileci.common import console, files

#: A longer cause ends in a hash of the whole, so that it still differs from every other.
MAX_LENGTH = 280

_PATH = re.compile(r"(?<![\w.:/)\]])(?:[A-Za-z]:)?(?:[/\\]{1,16}[\w.+@=~-]+){2,}")
_TEMPORARY = re.compile(r"[/\\](?:te?mp|var[/\\]folders|torchinductor_\w+)[/\\]", re.IGNORECASE)
_VARYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\b0x[0-9a-fA-F]{5,}\b", "<address>"),
        (r"\b[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}\b", "<id>"),
        (r"\b(?=[a-z]*\d)(?=\d*[a-z])(?:[0-9a-f]{16,}|[a-z0-9]{32,})\b", "<id>"),
        (r"\btmp(?=[a-z_]*\d)[a-z0-9_]{8}\b", "<tmp>"),
        (r"(\.(?:pyi?|cpp|cc|cuh?|h|hpp)\"?)(?::\d+){1,2}", r"\1"),
        (r"\b(line|pid|PID|[Pp]rocess|port)[ =]\d+", r"\1 <n>"),
        (r"\b(localhost|127\.0\.0\.1):\d+", r"\1:<n>"),
        (r"\b\d{10,}\b(?<!\.\d{10})", "<n>"),
        (r"\b\d+(?:\.\d+)? ?(?:[KMG]i?B|bytes)\b", "<size>"),
        (r"\b\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[\d.]*", "<time>"),
        (r"\b(?:s|u|zu?f|ks|buf|tmp|in_ptr|out_ptr|primals_|tangents_|arg\d+_)\d+\b", "<symbol>"),
        (r"\b__(?:compiled_fn|resume_at)_\w+", "<symbol>"),
        (r"\btorch_dynamo_resume_in_(\w+?)_at_\d+\b", r"\1"),
        (r"\s+", " "),
    ]
]


def scrub(text: str) -> str:
    """Return a text as a cause has it: normalized, then shortened. This is idempotent."""
    return shorten(normalize(text))


def normalize(text: str) -> str:
    """Return a text as one line without addresses, folders, line numbers and generated names."""
    text = _PATH.sub(_last_part, console.printable(text))
    for pattern, replacement in _VARYING:
        text = pattern.sub(replacement, text)
    return text.strip()


def shorten(text: str) -> str:
    """Cut a text that is longer than `MAX_LENGTH`, and end it with a hash of the whole."""
    if len(text) > MAX_LENGTH:
        return f"{text[: MAX_LENGTH - 20].rstrip()}... ({files.digest(text)[:8]})"
    return text


def file_name(path: str) -> str:
    """Return a path's last part, with its folder if the name is `__init__.py`."""
    *folders, name = re.split(r"[/\\]", path)
    return f"{folders[-1]}/{name}" if name == "__init__.py" and folders else name


def _last_part(found: re.Match[str]) -> str:
    """Reduce a path to its name, since its folders differ from machine to machine."""
    name = file_name(found[0])
    stem, dot, extension = name.partition(".")
    generated = not dot or stem.startswith("tmp") or re.search(r"\d", stem)
    return f"<tmp>{dot}{extension}" if generated and _TEMPORARY.search(found[0]) else name
