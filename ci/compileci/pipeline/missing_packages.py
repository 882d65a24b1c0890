"""Tells from a suite's errors which packages it lacks, and which line of matrix.yaml adds them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from compileci.builds.overlay import BOUND_TO_TORCH
from compileci.builds.uv import run_program
from compileci.project import imports, sources
from compileci.project.project import LocatedSuite, Project
from compileci.running.pytest_process import PytestTarget

#: By plugin, the first word of the options, settings, markers and fixtures that it brings.
_PLUGINS = {
    "pytest-asyncio": ("asyncio", "--asyncio"),
    "pytest-benchmark": ("benchmark", "--benchmark"),
    "pytest-cov": ("--cov",),
    "pytest-doctestplus": ("--doctest", "doctest"),
    "pytest-env": ("env",),
    "pytest-mock": ("mocker",),
    "pytest-rerunfailures": ("--reruns", "flaky"),
    "pytest-timeout": ("timeout", "--timeout"),
    "typeguard": ("--typeguard",),
    "jaxtyping": ("--jaxtyping",),
}
_MISSING_MODULE = re.compile(r"(?:ModuleNotFoundError|ImportError): .*No module named '(\w+)'")
_UNKNOWN_TO_PYTEST = re.compile(
    r"unrecognized arguments: (.+)|Unknown config option: (\w+)|fixture '(\w+)' not found"
    r"|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
)
_REQUIRED_PLUGINS = re.compile(r"Missing required plugins: (.+)")
_PRINT_ABSENT = """
import importlib.util, sys
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))
"""


def advise(
    errors: Iterable[str], project: Project, suite: LocatedSuite, target: PytestTarget
) -> list[str]:
    """Return a sentence for each place in the matrix that must list more packages."""
    text = "\n".join(errors)
    modules = set(_MISSING_MODULE.findall(text)) - sys.stdlib_module_names
    if modules:
        modules |= _find_further_modules(text, suite, target)
    folders = [project.root, project.root / "src"]
    own_modules = {m for m in modules if any((f / m / "__init__.py").is_file() for f in folders)}
    companions = modules.intersection(BOUND_TO_TORCH) - own_modules
    packages = {imports.guess_requirement(m) for m in modules - own_modules - companions}
    packages |= _find_missing_plugins(text)
    file, sentences = project.matrix.file, []
    if own_modules and not file.project:
        sentences.append(
            f"the tests cannot import the project's own {', '.join(sorted(own_modules))}: add the "
            f"line `project: .` to {project.matrix.path.name}, or give the suite "
            "`env: {PYTHONPATH: src}`"
        )
    if companions:
        sentences.append(_say_where_to_add(project, [], "packages", file.packages, companions))
    if packages:
        where = ["suite"] if file.suite else ["suites", suite.name]
        listed = suite.settings.requirements
        sentences.append(_say_where_to_add(project, where, "requirements", listed, packages))
    return sentences


def _find_further_modules(errors: str, suite: LocatedSuite, target: PytestTarget) -> set[str]:
    """Return the modules that would be missed next. An error shows only a file's first.

    A conftest that fails hides all tests, so then the whole suite is read.
    """
    code = [suite.path] if suite.path.is_file() else sources.code_below(suite.path)
    files = [file for file in code if file.suffix == ".py"]
    if "while loading conftest" in errors:
        files += filter(Path.is_file, (folder / "conftest.py" for folder in suite.path.parents))
    else:
        files = [file for file in files if os.path.relpath(file, target.root) in errors]
    wanted = imports.find_foreign_imports(files, [target.root, target.root / "src"])
    command = [str(target.python), "-c", _PRINT_ABSENT, *sorted(wanted)]
    return (
        set(run_program(command, f"{target.python} does not run", env=target.env).split()) & wanted
    )


def _find_missing_plugins(text: str) -> set[str]:
    """Return the pytest plugins that the errors show to be missing."""
    words = [word for match in _UNKNOWN_TO_PYTEST.findall(text) for word in " ".join(match).split()]
    required = (match.strip().split(", ") for match in _REQUIRED_PLUGINS.findall(text))
    return guess_plugins(words).union(*required)


def guess_plugins(words: Iterable[str]) -> set[str]:
    """Return the pytest plugins that bring these options, settings, markers or fixtures."""
    stems = {re.sub(r"(?<=\w)[-_=].*", "", word) for word in words}
    return {name for name, prefixes in _PLUGINS.items() if not stems.isdisjoint(prefixes)}


def _say_where_to_add(
    project: Project, where: list[str], key: str, listed: list[str], missing: set[str]
) -> str:
    """Say how to add packages to `key`, in the table of the matrix at the path `where`."""
    matrix, names = project.matrix, sorted(missing)
    line = f"{matrix.path.name}:{matrix.document.line_of([*where, key])}"
    start = f"the tests need {', '.join(names)}, which the environment lacks:"
    if listed:
        return f"{start} add {', '.join(names)} to `{key}` at {line}"
    new = f"`{key}: [{', '.join(names)}]`"
    if where:
        return f"{start} add {new} to `{where[-1]}` at {line}"
    return f"{start} write {new} at the top level of {matrix.path.name}"
