"""Guess the values of a repository's first matrix.yaml from what the repository declares."""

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

#: The Python versions for which the shipped matrix's `stable` and `previous` have wheels.
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
#: A release of each line of pytest that the harness runs on.
_PYTEST_RELEASES = (
    "7.4.0",
    "7.4.4",
    *(f"8.{minor}.0" for minor in range(5)),
    tools.PINNED["pytest"],
)


@dataclass
class Survey:
    """The guesses about a repository. None has been tried, so the user should read them over."""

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
    #: The packages that are built against torch, such as torchvision.
    companions: list[str] = field(default_factory=list)
    #: What the user should know of the guesses.
    remarks: list[str] = field(default_factory=list)


def survey_repository(root: Path, package: str | None) -> Survey:
    """Guess a repository's package, tests and requirements, without running any of its code."""
    declared, settings = declarations.read(root), layout.read_pytest_settings(root)
    package, source = layout.find_package(root, declared, package)
    if (
        declared.relies_on_discovery
        and source == "."
        and layout.has_other_top_level_folders(root, package)
    ):
        declared.is_installable = False  # the tests import it from the checkout instead
    found = Survey(
        package=package,
        source=source,
        project=_project_section(declared) if declared.is_installable else None,
        tests=layout.find_test_paths(root, settings, root / source / package.replace(".", "/")),
        python=choose_python(declared.python),
        has_addopts=bool(settings.addopts),
    )
    sets = [*_runtime_requirements(root, declared), *_test_requirements(declared.sets)]
    for each in sets:
        _add_requirements(found, each)
    lines = [*declared.dependencies, *(line for each in sets for line in each.lines)]
    if not declared.dependencies and (root / "setup.py").is_file():  # it computes them
        lines += re.findall(r"[\"']([\w-]+)", (root / "setup.py").read_text(errors="replace"))
    names = {canonicalize_name(wanted.name) for wanted in _parse_requirements(lines)}
    found.companions = [name for name in BOUND_TO_TORCH if name in names]
    return found


def choose_python(versions: str = "") -> str:
    """Return the running Python's version if the project and torch allow it, or else the oldest.

    `versions` is the range that the project supports.
    """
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


def _project_section(declared: Declarations) -> dict[str, Any]:
    """Return matrix.yaml's `project`. A build that needs torch is not isolated from the cell's."""
    project: dict[str, Any] = {"path": "."}
    needed = declared.build_requirements
    others = [line for line in needed if not re.match(r"torch\b(?![-_])", line)]
    if others != needed:
        project["build_isolation"] = False
        if others:
            project["requirements"] = others
    return project


def _runtime_requirements(root: Path, declared: Declarations) -> list[RequirementSet]:
    """Return the library's own requirements, if installing it would not bring them."""
    if declared.dependencies:
        return (
            [] if declared.is_installable else [RequirementSet("", "listed", declared.dependencies)]
        )
    paths = ("requirements.txt", "requirements/base.txt", "requirements/requirements.txt")
    return [
        declarations.read_requirements_file(root, path) for path in paths if (root / path).is_file()
    ][:1]


def _test_requirements(sets: list[RequirementSet]) -> list[RequirementSet]:
    """Return the sets that are named after the tests or, without any, those for development."""
    for names in (declarations.TEST_SET_NAMES, declarations.DEVELOPMENT_SET_NAMES):
        if found := [each for each in sets if each.name.lower() in names]:
            return found
    return []


def _add_requirements(found: Survey, chosen: RequirementSet) -> None:
    """Add a set of requirements to the survey.

    The set is added by reference where the matrix can refer to it, so that it follows the project's
    changes.
    """
    parsed = _parse_requirements(chosen.lines)
    if old := next(filter(_is_an_old_pytest, parsed), None):
        found.remarks.append(
            f"The project asks for {old}, and compileci needs {tools.OLDEST['pytest']} or later. "
            "matrix.yaml lists the other requirements, without the pins of pytest's plugins."
        )
        lines = [each.name if each.name.startswith("pytest") else str(each) for each in parsed]
    elif chosen.form == "file":
        lines = [chosen.path]
    elif chosen.form != "listed" and found.project is not None:
        found.project.setdefault(chosen.form, []).append(chosen.name)
        return
    else:
        lines = list(map(str, parsed))
    found.requirements = list(dict.fromkeys([*found.requirements, *lines]))


def _parse_requirements(lines: list[str]) -> list[Requirement]:
    """Parse the lines that are requirements, and skip options such as `-r` and all else."""
    found = []
    for line in lines:
        try:
            found.append(Requirement(line))
        except InvalidRequirement:
            continue
    return found


def _is_an_old_pytest(requirement: Requirement) -> bool:
    """Return whether a requirement allows only versions of pytest that the harness cannot use."""
    bounds = [bound.version.removesuffix(".*") for bound in requirement.specifier]
    allowed = requirement.specifier.filter([*_PYTEST_RELEASES, *bounds])
    return requirement.name == "pytest" and all(
        tools.why_too_old({"pytest": str(v)}) for v in allowed
    )
