"""The versions of pytest and its plugins that the harness runs on."""

from __future__ import annotations

import re

#: The versions that compileci installs. The harness uses private parts of the two plugins.
PINNED = {"pytest": "9.2.0", "pytest-xdist": "3.9.0", "pytest-json-report": "1.5.0"}
#: The oldest versions that the harness works with, for a project or environment that has its own.
OLDEST = {"pytest": "7.4", "pluggy": "1.2", "pytest-xdist": "3.2", "pytest-json-report": "1.5"}


def why_too_old(versions: dict[str, str]) -> str | None:
    """Return why the harness cannot run on these versions, by canonical name, or None if it can."""
    for name, oldest in OLDEST.items():
        if name in versions and _major_and_minor(versions[name]) < _major_and_minor(oldest):
            return f"compileci needs {name} {oldest} or later, and this is {name} {versions[name]}"
    return None


def _major_and_minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
