"""The test tools that the harness runs on."""

from __future__ import annotations

import re

#: What compileci installs. Pinned, because the harness uses private parts of the two plugins.
PINNED = {"pytest": "9.2.0", "pytest-xdist": "3.9.0", "pytest-json-report": "1.5.0"}
#: The oldest that it works with, where a project or an environment brings its own.
OLDEST = {"pytest": "7.4", "pluggy": "1.2", "pytest-xdist": "3.2", "pytest-json-report": "1.5"}


def too_old(versions: dict[str, str]) -> str | None:
    """Why the harness cannot run on these versions, by canonical name, if it cannot."""
    for name, oldest in OLDEST.items():
        if name in versions and _release(versions[name]) < _release(oldest):
            return f"compileci needs {name} {oldest} or later, and this is {name} {versions[name]}"
    return None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
