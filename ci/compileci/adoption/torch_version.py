"""Choose a release of torch and a Python that a project allows."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from compileci.adoption.install_source import SHIPPED
from compileci.builds import default_index
from compileci.builds.environments import THIS_PYTHON
from compileci.builds.lock_file import read_locked_versions
from compileci.common.errors import SetupError, UsageError
from compileci.matrix import load

#: The Python versions for which the shipped matrix's `stable` and `previous` have wheels.
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
#: Only older releases have wheels for this one.
_OLDEST_PYTHON = "3.10"


@dataclass(frozen=True)
class TorchChoice:
    """The release of torch for the label `stable`, and a Python that it has wheels for."""

    version: str
    python: str
    #: Whether the project allows versions after the newest release.
    allows_nightly: bool = True
    #: Why it is not simply the newest release.
    remark: str = ""


def choose_torch(root: Path, requirements: list[Requirement], python_range: str) -> TorchChoice:
    """Choose the locked release, or else the newest that the project's requirements allow.

    Only a release other than compileci's own `stable` has to be looked up in the index.
    """
    pythons = _allowed_pythons(python_range)
    newest = str(load.load(SHIPPED / "matrix.yaml").file.torch["stable"].version)
    bounds = SpecifierSet()
    for each in requirements:
        applies = not each.marker or each.marker.evaluate({"python_version": pythons[0]})
        if each.name.lower() == "torch" and applies:
            bounds &= each.specifier
    allows_nightly = bounds.contains(f"{Version(newest).major}.{Version(newest).minor + 1}.0")
    if locked := read_locked_versions(root, pythons[0]).get("torch"):
        wanted, reason = SpecifierSet(f"=={Version(locked).public}"), f"uv.lock has torch {locked}"
    else:
        wanted, reason = bounds, f"The project asks for torch{bounds}"
    ceiling = "" if allows_nightly else f" The nightly is left out, as it is not torch{bounds}."
    if pythons == [_OLDEST_PYTHON]:
        allows_nightly, ceiling = False, f" The nightly has no wheel for Python {_OLDEST_PYTHON}."
    elif newest in wanted:
        return TorchChoice(newest, pythons[0], allows_nightly, ceiling.strip())
    for python in pythons:
        with suppress(SetupError):
            version = default_index.newest_release(f"torch{wanted}", python)
            remark = f"{reason}, so `stable` is {version}.{ceiling}"
            return TorchChoice(version, python, allows_nightly, remark)
    remark = (
        f"{reason}, but no such release was found for Python {', '.join(pythons)}. "
        f"`stable` is {newest}, which goes beyond that; change it in matrix.yaml."
    )
    return TorchChoice(newest, pythons[0], allows_nightly, remark + ceiling)


def choose_python() -> str:
    """Return the running Python's version if torch has wheels for it, or else the oldest such."""
    return _allowed_pythons("")[0]


def _allowed_pythons(python_range: str) -> list[str]:
    """Return the Pythons in a project's range that torch has wheels for, the running one first."""
    try:
        allowed = SpecifierSet(python_range)
    except InvalidSpecifier:
        allowed = SpecifierSet()  # the install will say what is wrong with it
    tried = (*PYTHONS, _OLDEST_PYTHON)
    found = [python for python in tried if f"{python}.99" in allowed or f"{python}.0" in allowed]
    if not found:
        raise UsageError(
            f"the project needs Python {python_range}, and compileci works only on "
            f"{_OLDEST_PYTHON} to {PYTHONS[-1]}"
        )
    found = [python for python in found if python in PYTHONS] or found
    return sorted(found, key=lambda python: python != THIS_PYTHON)
