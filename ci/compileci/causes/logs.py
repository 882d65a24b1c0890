"""Recognise failures outside the tests by their logs."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from importlib import resources

from compileci.common import wildcard
from compileci.common.yamlfile import Document
from compileci.matrix.schema import LogRule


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
