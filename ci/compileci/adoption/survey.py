"""From what a repository declares to the guesses that its first matrix.yaml is made of."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from compileci.adoption import declarations, layout
from compileci.adoption.declarations import Declarations, RequirementSet
from compileci.builds.environments import THIS_PYTHON
from compileci.builds.overlay import BOUND_TO_TORCH
from compileci.common.errors import UsageError
from compileci.protocol import tools

#: Those for which the shipped matrix's `stable` and `previous` have wheels.
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
#: A release of each line of pytest that the harness runs on.
_PYTESTS = ("7.4.0", "7.4.4", *(f"8.{minor}.0" for minor in range(5)), tools.PINNED["pytest"])


@dataclass
class Survey:
    """Read it over: nothing here has been tried yet."""

    package: str
    #: The folder that holds the package, such as `.` or `src`.
    source: str
    #: The value of matrix.yaml's `project`. None if pip could not install it.
    project: dict[str, Any] | None
    tests: list[str]
    python: str
    #: Whether the project gives pytest options of its own, which may need its conftest.
    has_addopts: bool
    requirements: list[str] = field(default_factory=list)
    companions: list[str] = field(default_factory=list)
    #: What the user should know of the guesses.
    remarks: list[str] = field(default_factory=list)


def survey(root: Path, package: str | None) -> Survey:
    """Look around. Nothing of the repository's is run."""
    declared, settings = declarations.read(root), layout.pytest_settings(root)
    package, source = layout.package_of(root, declared, package)
    if declared.relies_on_discovery and source == "." and layout.is_crowded(root, package):
        declared.is_installable = False  # the tests import it from the checkout instead
    found = Survey(
        package=package,
        source=source,
        project=_project(declared) if declared.is_installable else None,
        tests=layout.test_paths(root, settings, root / source / package.replace(".", "/")),
        python=python_for(declared.python),
        has_addopts=bool(settings.addopts),
    )
    sets = [*_dependencies(root, declared), *_for_the_tests(declared.sets)]
    for each in sets:
        _add(found, each)
    lines = [*declared.dependencies, *(line for each in sets for line in each.lines)]
    if not declared.dependencies and (root / "setup.py").is_file():  # it computes them
        lines += re.findall(r"[\"']([\w-]+)", (root / "setup.py").read_text(errors="replace"))
    names = {canonicalize_name(wanted.name) for wanted in _requirements(lines)}
    found.companions = [name for name in BOUND_TO_TORCH if name in names]
    return found


def python_for(versions: str = "") -> str:
    """The one that is running if both the project and torch allow it, or else the oldest."""
    try:
        allowed = SpecifierSet(versions)
    except InvalidSpecifier:
        allowed = SpecifierSet()  # the install will say what is wrong with it
    for python in sorted(PYTHONS, key=lambda python: python != THIS_PYTHON):
        if f"{python}.99" in allowed or f"{python}.0" in allowed:
            return python
    raise UsageError(
        f"the project needs Python {versions}, and the stable torch has wheels only for "
        f"{PYTHONS[0]} to {PYTHONS[-1]}"
    )


def _project(declared: Declarations) -> dict[str, Any]:
    project: dict[str, Any] = {"path": "."}
    needed = declared.build_requirements
    others = [line for line in needed if not re.match(r"torch\b(?![-_])", line)]
    if others != needed:
        project["build_isolation"] = False
        if others:
            project["requirements"] = others
    return project


def _dependencies(root: Path, declared: Declarations) -> list[RequirementSet]:
    """The library's own, where installing it would not bring them."""
    if declared.dependencies:
        return (
            [] if declared.is_installable else [RequirementSet("", "listed", declared.dependencies)]
        )
    paths = ("requirements.txt", "requirements/base.txt", "requirements/requirements.txt")
    return [declarations.in_file(root, path) for path in paths if (root / path).is_file()][:1]


def _for_the_tests(sets: list[RequirementSet]) -> list[RequirementSet]:
    """All that are named after the tests. Without any, those for developing."""
    for names in (declarations.FOR_TESTS, declarations.FOR_DEVELOPING):
        if found := [each for each in sets if each.name.lower() in names]:
            return found
    return []


def _add(found: Survey, chosen: RequirementSet) -> None:
    """By reference where the matrix can refer to it, so that it follows the project's changes."""
    wanted = _requirements(chosen.lines)
    if old := next(filter(_is_an_old_pytest, wanted), None):
        found.remarks.append(
            f"The project asks for {old}, and compileci needs {tools.OLDEST['pytest']} or later. "
            "matrix.yaml lists the other requirements, without the pins of pytest's plugins."
        )
        lines = [each.name if each.name.startswith("pytest") else str(each) for each in wanted]
    elif chosen.how == "file":
        lines = [chosen.path]
    elif chosen.how != "listed" and found.project is not None:
        found.project.setdefault(chosen.how, []).append(chosen.name)
        return
    else:
        lines = list(map(str, wanted))
    found.requirements = list(dict.fromkeys([*found.requirements, *lines]))


def _requirements(lines: list[str]) -> list[Requirement]:
    """Without options such as `-r`, and whatever else is no requirement."""
    found = []
    for line in lines:
        try:
            found.append(Requirement(line))
        except InvalidRequirement:
            continue
    return found


def _is_an_old_pytest(wanted: Requirement) -> bool:
    bounds = [bound.version.removesuffix(".*") for bound in wanted.specifier]
    allowed = wanted.specifier.filter([*_PYTESTS, *bounds])
    return wanted.name == "pytest" and all(tools.too_old({"pytest": str(v)}) for v in allowed)
