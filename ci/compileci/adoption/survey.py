"""Guess the values of a repository's first matrix.yaml from what the repository declares."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compileci.adoption import declarations, layout, requirements
from compileci.adoption.declarations import Declarations, RequirementSet, parse_requirements
from compileci.adoption.torch_version import TorchChoice, choose_torch
from compileci.builds.overlay import BOUND_TO_TORCH
from compileci.pipeline import missing_packages
from compileci.project import imports
from compileci.protocol import tools

#: The modules that every environment of compileci has, since torch or pytest brings them.
_ALWAYS_THERE = {
    *("torch", "filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy"),
    *("typing_extensions", "pytest", "_pytest", "packaging", "compileci"),
}
#: Inductor takes two cores about 2.4 s for a test group; see docs/reference/measurements.md.
_MOST_GROUPS_WITHOUT_A_LIMIT = 250
_TEST_FUNCTION = re.compile(rb"^\s*(?:async )?def test", re.MULTILINE)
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
    torch: TorchChoice | None
    #: Whether the project gives pytest options of its own, which may need its conftest.
    has_addopts: bool
    #: The number of test functions, of which each is a test group.
    test_functions: int = 0
    requirements: list[str] = field(default_factory=list)
    #: The packages that are built against torch, such as torchvision.
    companions: list[str] = field(default_factory=list)
    #: What the user should know of the guesses.
    remarks: list[str] = field(default_factory=list)

    @property
    def needs_a_time_limit(self) -> bool:
        """Return whether compiling every test would take a runner more than about ten minutes."""
        return self.test_functions > _MOST_GROUPS_WITHOUT_A_LIMIT


def survey_repository(
    root: Path, package: str | None, *, with_torch: bool = True, installs: bool = True
) -> Survey:
    """Guess a repository's package, tests and requirements, without running any of its code.

    Without `with_torch`, the project's bounds on torch are not looked up. Without `installs`, the
    tests' imports are not, which takes seconds.
    """
    declared, settings = declarations.read(root), layout.read_pytest_settings(root)
    package, source = layout.find_package(root, declared, package)
    if (
        declared.relies_on_discovery
        and source == "."
        and layout.has_other_top_level_folders(root, package)
    ):
        declared.is_installable = False  # the tests import it from the checkout instead
    tests = layout.find_test_paths(root, settings, root / source / package.replace(".", "/"))
    runtime = _runtime_requirements(declared)
    lines = [*declared.dependencies, *(line for each in runtime for line in each.lines)]
    torch = choose_torch(root, parse_requirements(lines), declared.python) if with_torch else None
    found = Survey(
        package=package,
        source=source,
        project=_project_section(declared) if declared.is_installable else None,
        tests=tests,
        torch=torch,
        has_addopts=bool(settings.addopts),
        remarks=[torch.remark] if torch and torch.remark else [],
    )
    for each in runtime:
        _add_requirements(found, each)
    files = layout.list_files_of_tests(root, tests, settings)
    found.test_functions = sum(len(_TEST_FUNCTION.findall(file.read_bytes())) for file in files)
    lines += _add_test_requirements(found, root, declared, files, lines) if installs else []
    options = (w for w in settings.addopts if w.startswith("--") and w != "--doctest-modules")
    given = {canonicalize_name(wanted.name) for wanted in parse_requirements(lines)}
    found.requirements += sorted(missing_packages.guess_plugins(options) - given)
    if not declared.dependencies and (root / "setup.py").is_file():  # it computes them
        setup = (root / "setup.py").read_text(errors="replace")
        if not runtime and "install_requires" in setup:
            found.remarks.append(
                "setup.py computes its requirements, so any bound on torch there was not seen."
            )
        lines += re.findall(r"[\"']([\w-]+)", setup)
    names = {canonicalize_name(wanted.name) for wanted in parse_requirements(lines)}
    found.companions = [name for name in BOUND_TO_TORCH if name in names]
    return found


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


def _runtime_requirements(declared: Declarations) -> list[RequirementSet]:
    """Return the library's own requirements, if installing it would not bring them."""
    if declared.dependencies:
        return (
            [] if declared.is_installable else [RequirementSet("", "listed", declared.dependencies)]
        )
    paths = ("requirements.txt", "requirements/base.txt", "requirements/requirements.txt")
    return [each for path in paths for each in declared.sets if each.path == path][:1]


def _add_test_requirements(
    found: Survey, root: Path, declared: Declarations, files: list[Path], has: list[str]
) -> list[str]:
    """Add what the test files need beside the requirements in `has`, and return those lines."""
    imported = imports.find_foreign_imports(files, [root / found.source, root])
    lacking = requirements.not_provided(imported - _ALWAYS_THERE, has)
    choice = requirements.choose(declared.sets, lacking - {*BOUND_TO_TORCH})
    for each in choice.sets:
        _add_requirements(found, each)
    lines = [line for each in choice.sets for line in each.lines]
    if choice.undeclared:
        found.remarks.append(
            f"The tests import {', '.join(sorted(choice.undeclared))}, which nothing that the "
            "project declares is known to bring. If the first run misses them, it says what to add."
        )
    elif not (lines or any(each.name for each in choice.sets)):
        found.remarks.append("No requirements were found for the tests, beside the library's own.")
    return [*lines, *lacking.intersection(BOUND_TO_TORCH)]


def _add_requirements(found: Survey, chosen: RequirementSet) -> None:
    """Add a set of requirements to the survey.

    The set is added by reference where the matrix can refer to it, so that it follows the project's
    changes.
    """
    parsed = parse_requirements(chosen.lines)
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


def _is_an_old_pytest(requirement: Requirement) -> bool:
    """Return whether a requirement allows only versions of pytest that the harness cannot use."""
    bounds = [bound.version.removesuffix(".*") for bound in requirement.specifier]
    allowed = requirement.specifier.filter([*_PYTEST_RELEASES, *bounds])
    return requirement.name == "pytest" and all(
        tools.why_too_old({"pytest": str(v)}) for v in allowed
    )
