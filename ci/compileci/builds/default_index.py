"""Asks uv about the installer's default index, which is PyPI unless the user has set another."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from compileci.builds.uv import uv, uv_with_offline_retry
from compileci.common.errors import SetupError

#: Packages that go with torch: each one's name, and its exact version or None for any.
Companions = Iterable[tuple[str, str | None]]
#: From this release on, torchaudio declares no torch, though it needs this one or a later one.
_UNPINNED_TORCHAUDIO = (2, 11)
_PIP_COMPILE = ("pip", "compile", "-", "--no-header", "--no-annotate")


def needs_a_newer_torch(name: str, version: Version, torch: Version) -> bool:
    """Return whether a companion cannot work with a torch that its metadata allows."""
    is_torchaudio = canonicalize_name(name) == "torchaudio"
    return is_torchaudio and torch.release < _UNPINNED_TORCHAUDIO <= version.release


def resolve_with_torch(
    torch: str, companions: Companions, python: str, version: Version | None = None
) -> dict[str, str]:
    """Resolve the requirement `torch` together with its companions. A URL needs its `version`.

    Return the version of every package, dependencies included, by canonical name.
    """
    lines = [torch, *_as_requirements(companions)]
    return _resolve_fitting(lines, version, python, "--only-binary=:all:")


def resolve_companions(torch: Version, companions: Companions, python: str) -> dict[str, str]:
    """Return the versions that fit a torch which this index may not have, by canonical name.

    An empty project of the same version stands in for torch.
    """
    companions = list(companions)
    with tempfile.TemporaryDirectory() as folder:
        project = f'[project]\nname = "torch"\nversion = {json.dumps(str(torch))}\n'
        Path(folder, "pyproject.toml").write_text(project)
        wheels_only = (f"--only-binary={name}" for name, _ in companions)
        lines = [f"torch @ {Path(folder).as_uri()}", *_as_requirements(companions)]
        return _resolve_fitting(lines, torch, python, *wheels_only)


def pick_versions(versions: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return the versions of these packages, under the names as they were given."""
    return {name: versions[key] for name in names if (key := canonicalize_name(name)) in versions}


def has_wheel(torch: str, python: str) -> bool:
    """Return whether the requirement `torch` can be met for a Python on this platform."""
    try:
        return bool(newest_release(torch, python))
    except SetupError:
        return False


def newest_release(torch: str, python: str) -> str:
    """Return the newest release that meets the requirement `torch`, and has a wheel here."""
    return Version(_resolve([torch], python, "--only-binary=:all:", "--no-deps")["torch"]).public


def releases_between(low: Version, high: Version, python: str) -> Iterator[Version]:
    """Yield the releases of torch before `high`, newest first, up to the first at or below `low`.

    uv knows where the index is, but cannot list it, so each release takes one resolution.
    """
    while high > low:
        output = uv(
            *_PIP_COMPILE,
            *("--no-deps", "--only-binary=:all:", f"--python-version={python}"),
            stdin=f"torch<{high.base_version}",
            failure=f"the default index lists no torch before {high}",
        )
        high = Version(Version(output.strip().partition("==")[2]).public)
        yield high


def _as_requirements(companions: Companions) -> list[str]:
    return [f"{name}=={pin}" if pin else name for name, pin in companions]


def _resolve_fitting(
    lines: list[str], torch: Version | None, python: str, *options: str
) -> dict[str, str]:
    """Resolve, and resolve again if that gives a torchaudio which is too new for its torch."""
    found = _resolve(lines, python, *options)
    audio = Version(found.get("torchaudio", "0"))
    if needs_a_newer_torch("torchaudio", audio, torch or Version(found["torch"])):
        bound = "torchaudio<{}.{}".format(*_UNPINNED_TORCHAUDIO)
        return _resolve([*lines, bound], python, *options)
    return found


def _resolve(lines: list[str], python: str, *options: str) -> dict[str, str]:
    output = uv_with_offline_retry(
        *(*_PIP_COMPILE, *options, f"--python-version={python}"),
        stdin="\n".join(lines),
        failure=f"no build was found for {', '.join(lines)}",
    )
    return dict(line.split("==", 1) for line in output.splitlines() if "==" in line)
