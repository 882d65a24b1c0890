"""Read the versions that a project's uv.lock holds it to."""

from __future__ import annotations

import sys
from pathlib import Path

from packaging.markers import Marker

from compileci.common.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # nox brings it


def read_locked_versions(project: Path, python: str) -> dict[str, str]:
    """Return the version of each package from an index, for this platform and a Python.

    Without a lock, there are none. Git and path sources have no version to prefer.
    """
    path = project / "uv.lock"
    if not path.is_file():
        return {}
    major, minor, *micro = python.split(".")
    full = ".".join([major, minor, *(micro or ["99"])])
    running = {"python_version": f"{major}.{minor}", "python_full_version": full}

    def applies(markers: list[str]) -> bool:
        return not markers or any(Marker(marker).evaluate(running) for marker in markers)

    try:
        return {
            package["name"]: package["version"]
            for package in tomllib.loads(path.read_text("utf-8-sig")).get("package", ())
            if "registry" in package["source"] and applies(package.get("resolution-markers"))
        }
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
