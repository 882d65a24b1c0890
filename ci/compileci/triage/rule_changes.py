"""Find the edits of the matrix and the known failures that may weaken the checks."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Iterator
from typing import Any

from compileci.causes import known
from compileci.results.header import Policy

#: A kind, such as "cell dropped", and its detail.
RuleChange = tuple[str, str]


def _now_blocks(_old: str, new: str) -> bool:
    return new == "block"


#: By the end of a key: given its old and its new value, whether the check is as strict as it was.
_IS_AS_STRICT: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("graph_breaks", "recompiles", "compile_work", "eager_failures"), _now_blocks),
    **dict.fromkeys(("timeout", "times", "max_tests", "max_seconds", "affected"), operator.ge),
    "max_compiles": operator.le,
}
#: The sections in which a new entry adds cells, and changes no other.
_NAMED = ("torch", "devices", "configs")


def rule_changes(cell: str, base: Policy, head: Policy) -> Iterator[RuleChange]:
    """Flag every difference between two commits' rules, unless it can only make them stricter."""
    entries = known.parse_recorded(head.known_failures)
    for entry in known.added_entries(entries, known.parse_recorded(base.known_failures)):
        yield "known failure added or widened", f"{entry.cause[0]} ({', '.join(entry.all_tests)})"
    yield from _compare_settings(base.settings, head.settings)
    if base.blocking and not head.blocking:
        yield "cell made unstable", cell


def _compare_settings(before: dict[str, Any], after: dict[str, Any]) -> Iterator[RuleChange]:
    """Yield the differences between two sets of settings that may weaken the checks."""
    if ("version" in before) != ("version" in after):
        yield "setting changed", "any may have: an earlier compileci has not recorded them all"
        return
    for key in {**before, **after}:
        if key not in before:
            yield from _check_new_key(key, after[key])
        elif key not in after:  # a label, a device or a config shows by its cells
            yield from [("suite dropped", before[key])] if key.endswith(".path") else []
        elif before[key] != after[key]:
            yield from _check_edit(key, before[key], after[key])


def _check_new_key(key: str, value: Any) -> Iterator[RuleChange]:
    """Yield how a new setting may weaken the checks.

    A new suite only adds tests, but it shares the environment and may lie inside another.
    """
    if key.startswith("suites.") and key.endswith(".requirements") and value:
        yield from _check_edit(key, [], value)
    elif key.startswith("suites.") and key.endswith(".eager_failures"):
        yield from _check_edit(key, "block", value)


def _check_edit(key: str, old: Any, new: Any) -> Iterator[RuleChange]:
    """Yield how a setting's new value may weaken the checks."""
    section = key.partition(".")[0]
    name = section if section in (*_NAMED, "events") else key.rpartition(".")[2]
    detail = f"{key}: {_format_value(old)} → {_format_value(new)}"
    if name in ("cells", "events"):
        yield from (("cell dropped", cell) for cell in _only_in(old, new))
    elif name == "unstable":
        yield from (("cell made unstable", cell) for cell in _only_in(new, old))
    elif name == "compile":
        narrowing = [pattern for pattern in _only_in(old, new) if not pattern.startswith("!")]
        narrowing += [pattern for pattern in _only_in(new, old) if pattern.startswith("!")]
        yield from (("pattern narrowed", pattern) for pattern in narrowing)
    elif name == "tolerances":  # the first match wins, so removing or moving one counts too
        lines = _only_in(new, old) or [detail]
        yield from (("tolerance added or changed", line) for line in lines)
    elif name not in _IS_AS_STRICT:
        yield "config changed" if name == "configs" else "setting changed", detail
    elif not _IS_AS_STRICT[name](old, new):
        yield "rule relaxed", detail


def _only_in(these: list[str], those: list[str]) -> list[str]:
    others = set(those)
    return [each for each in these if each not in others]


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
