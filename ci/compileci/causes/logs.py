"""Recognise failures outside the tests by their logs."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import resources

from compileci.common import wildcard
from compileci.common.yamlfile import Document
from compileci.matrix.schema import LogRule

#: A frame of a traceback, with its lines of source.
_FRAME = re.compile(r'^(?:\S+:\d+: in |  File ".+", line \d+).*(?:\n {4}.*)*', re.MULTILINE)
_ERROR = re.compile(r"(?:E {3}.*\n?)+|[A-Za-z_][\w.]*(?::.*|$)", re.MULTILINE)
_INSTALLED = re.compile(r"-packages/|/lib/python3|/compileci/|<frozen ")
_ERROR_LINES = 10


@functools.cache
def built_in_rules() -> list[LogRule]:
    """Return the rules of log_rules.yaml."""
    content = resources.files("compileci.causes").joinpath("log_rules.yaml").read_bytes()
    return [LogRule.model_validate(rule) for rule in Document.parse("log_rules.yaml", content).data]


def recognise(log: str, project_rules: Iterable[LogRule] = ()) -> tuple[LogRule, str] | None:
    """Return the first rule that fits a log, the project's before ours, and the line it fits."""
    lines = log.splitlines()[::-1]
    for rule in [*project_rules, *built_in_rules()]:
        patterns = [f"*{text.lower()}*" for text in rule.match]
        for line in lines:
            if any(wildcard.matches(pattern, line.lower()) for pattern in patterns):
                return rule, line.strip()
    return None


def find_last_error(log: str) -> str | None:
    """Return a log's last Python error, after the user's own frame that is nearest to it.

    The traceback may be pytest's or Python's. Without one, return None.
    """
    frames = list(_FRAME.finditer(log))
    if not (frames and (error := _ERROR.match(log, frames[-1].end() + 1))):
        return None
    own = [frame for frame in frames if not _INSTALLED.search(frame[0].partition("\n")[0])]
    lines = error[0].splitlines()
    return "\n".join([(own or frames)[-1][0].strip(), *lines[:_ERROR_LINES]])
