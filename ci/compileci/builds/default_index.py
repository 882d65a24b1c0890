"""The installer's default index, which is PyPI unless the user has set another. uv asks it."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from compileci.builds.uv import uv, uv_or_offline
from compileci.common.errors import SetupError

#: Names, each with an exact version or None.
Companions = Iterable[tuple[str, str | None]]
_COMPILE = ("pip", "compile", "-", "--no-header", "--no-annotate")


def pins(torch: str, companions: Companions, python: str) -> dict[str, str]:
    """The versions that go with the requirement `torch`, dependencies too, by canonical name."""
    return _resolved([torch, *_lines(companions)], python, "--only-binary=:all:")


def beside(torch: Version, companions: Companions, python: str) -> dict[str, str]:
    """The same for a torch that this index may not have. An empty project stands in for it."""
    companions = list(companions)
    with tempfile.TemporaryDirectory() as folder:
        project = f'[project]\nname = "torch"\nversion = {json.dumps(str(torch))}\n'
        Path(folder, "pyproject.toml").write_text(project)
        wheels_only = (f"--only-binary={name}" for name, _ in companions)
        lines = [f"torch @ {Path(folder).as_uri()}", *_lines(companions)]
        return _resolved(lines, python, *wheels_only)


def among(found: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    """The versions of these packages, under the names as they were given."""
    return {name: found[key] for name in names if (key := canonicalize_name(name)) in found}


def has_wheel(torch: str, python: str) -> bool:
    """Whether the requirement can be met for a Python on this platform."""
    try:
        return bool(_resolved([torch], python, "--only-binary=:all:", "--no-deps"))
    except SetupError:
        return False


def releases_between(low: Version, high: Version, python: str) -> Iterator[Version]:
    """Those of torch, newest first. uv knows where the index is, but cannot list it."""
    while high > low:
        output = uv(
            *_COMPILE,
            *("--no-deps", "--only-binary=:all:", f"--python-version={python}"),
            stdin=f"torch<{high.base_version}",
            failure=f"the default index lists no torch before {high}",
        )
        high = Version(Version(output.strip().partition("==")[2]).public)
        yield high


def _lines(companions: Companions) -> list[str]:
    return [f"{name}=={pin}" if pin else name for name, pin in companions]


def _resolved(lines: list[str], python: str, *options: str) -> dict[str, str]:
    output = uv_or_offline(
        *(*_COMPILE, *options, f"--python-version={python}"),
        stdin="\n".join(lines),
        failure=f"no build was found for {', '.join(lines)}",
    )
    return dict(line.split("==", 1) for line in output.splitlines() if "==" in line)
