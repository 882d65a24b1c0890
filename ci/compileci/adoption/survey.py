"""What a repository's own files say about its package, its tests and their requirements."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nox.project import load_toml
from packaging.specifiers import SpecifierSet

from compileci.builds.environments import THIS_PYTHON
from compileci.builds.overlay import BOUND_TO_TORCH
from compileci.common.errors import UsageError

_NOT_THE_LIBRARY = re.compile(
    r"tests?(_.*)?|testing|docs?|examples?|scripts|benchmarks?|setup|noxfile|conftest"
)
#: Names for a set of test requirements, the narrowest first.
_FOR_TESTS = ("test", "tests", "testing", "dev")
_PYTHONS = [f"3.{minor}" for minor in range(10, 16)]


@dataclass(frozen=True)
class Survey:
    """The guesses that the first matrix.yaml is made of."""

    package: str
    #: The folder that holds the package: `.` or `src`.
    source: str
    #: The value of matrix.yaml's `project`. None if pip could not install it.
    project: dict[str, Any] | None
    requirements: list[str]
    companions: list[str]
    tests: str | None
    python: str


def survey(root: Path, package: str | None) -> Survey:
    """Look around. Nothing of the repository's is run."""
    try:
        toml = load_toml(root / "pyproject.toml") if (root / "pyproject.toml").exists() else {}
        declared = toml.get("project", {})
        pythons = SpecifierSet(declared.get("requires-python", ""))
    except ValueError as error:
        raise UsageError(f"{root / 'pyproject.toml'} cannot be read: {error}") from None
    package, source = _package(root, package, declared.get("name", root.name))
    project = _project(root, toml)
    names = [
        name for kind in _FOR_TESTS for name in (f"requirements-{kind}", f"{kind}-requirements")
    ]
    lists = [name for name in (f"{name}.txt" for name in names) if (root / name).exists()][:1]
    if project is None and (root / "requirements.txt").exists():
        lists.insert(0, "requirements.txt")
    files = [root / name for name in ("pyproject.toml", "setup.py", "setup.cfg", *lists)]
    text = b"".join(file.read_bytes() for file in files if file.exists())
    return Survey(
        package=package,
        source=source,
        project=project,
        requirements=lists,
        companions=[name for name in BOUND_TO_TORCH if name.encode() in text],
        tests=_tests(root, toml, f"{source}/{package}"),
        python=next((p for p in [THIS_PYTHON, *_PYTHONS] if f"{p}.99" in pythons), THIS_PYTHON),
    )


def _package(root: Path, given: str | None, name: str) -> tuple[str, str]:
    found = {
        path.stem if path.stem != "__init__" else path.parent.name: folder
        for folder in (".", "src")
        for pattern in ("*.py", "*/__init__.py")
        for path in sorted((root / folder).glob(pattern))
    }
    own = [p for p in found if p.isidentifier() and not _NOT_THE_LIBRARY.fullmatch(p)]
    likely = [p for p in own if p.lower() == re.sub(r"[-.]", "_", name.lower())] or own
    if given and not all(part.isidentifier() for part in given.split(".")):
        raise UsageError(f"--package: '{given}' is not a name that Python could import")
    if not given and len(likely) != 1:
        seen = f" ({', '.join(likely[:8])})" if likely else ""
        raise UsageError(f"it is not clear which package{seen} is the library; pass --package NAME")
    package = given or likely[0]
    return package, found.get(package, ".")


def _project(root: Path, toml: dict[str, Any]) -> dict[str, Any] | None:
    if not ({"project", "build-system"} & toml.keys() or (root / "setup.py").exists()):
        return None
    project: dict[str, Any] = {"path": "."}
    offered = {
        "extras": toml.get("project", {}).get("optional-dependencies", {}),
        "groups": toml.get("dependency-groups", {}),
    }
    choices = [(key, name) for name in _FOR_TESTS for key in offered if name in offered[key]]
    project |= {key: [name] for key, name in choices[:1]}
    needed = toml.get("build-system", {}).get("requires", [])
    if any(re.match(r"torch\b(?!-)", line) for line in needed):
        project["build_isolation"] = False
        project["requirements"] = [line for line in needed if not re.match(r"torch\b(?!-)", line)]
    return project


def _tests(root: Path, toml: dict[str, Any], package: str) -> str | None:
    options = toml.get("tool", {}).get("pytest", {})
    named = options.get("ini_options", options).get("testpaths", [])
    for name in [*(named.split() if isinstance(named, str) else named), "tests", "test", package]:
        if any((root / name).rglob("test*.py")) or any((root / name).rglob("*_test.py")):
            return Path(name).as_posix()
    return None
