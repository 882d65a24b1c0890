"""Find a repository's package and its tests."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nox.project import load_toml

from compileci.adoption.declarations import Declarations, lookup, read_ini, reporting_errors_in
from compileci.common.errors import UsageError

#: The folder for new tests. Its name has a hyphen, so that no build tool takes it for a package.
STARTER_FOLDER = "compile-tests"

_NOT_THE_LIBRARY = re.compile(
    r"tests?(_.*)?|.*_test|testing|docs?|examples?|scripts|benchmarks?|setup|noxfile|conftest"
)
_A_TEST = re.compile(rb"^\s*(async\s+)?def\s+test|^class .*TestCase\b", re.MULTILINE)
#: Folders that are not searched for tests. Most are pytest's own `norecursedirs`.
_IGNORED_FOLDERS = (
    ".*",
    "*.egg",
    "build",
    "dist",
    "node_modules",
    "venv",
    "site-packages",
    STARTER_FOLDER,
)
#: The files that may hold pytest's settings, in the order in which it tries them.
_PYTEST_FILES = (
    *(("pytest.toml", "pytest"), (".pytest.toml", "pytest")),
    *(("pytest.ini", "pytest"), (".pytest.ini", "pytest")),
    *(("pyproject.toml", "tool.pytest.ini_options"), ("pyproject.toml", "tool.pytest")),
    *(("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")),
)


@dataclass(frozen=True)
class PytestSettings:
    """The part of a project's pytest configuration that `init` needs."""

    testpaths: list[str] = field(default_factory=list)
    python_files: list[str] = field(default_factory=list)
    addopts: list[str] = field(default_factory=list)

    @property
    def patterns(self) -> list[str]:
        """Return the patterns of the test files' names."""
        return self.python_files or ["test_*.py", "*_test.py"]


def find_package(root: Path, declared: Declarations, given: str | None) -> tuple[str, str]:
    """Return the library's import name, and the folder that holds it.

    `given` is the value of --package. Without it the name is guessed, and doubt is a UsageError.
    """
    if given and not all(part.isidentifier() for part in given.split(".")):
        raise UsageError(f"--package: '{given}' is not a name that Python could import")
    folders = list(dict.fromkeys([*declared.sources, "src", ".", "python", "lib"]))
    if given:
        return given, _find_folder_with(root, folders, given)
    own_name = re.sub(r"[-.]", "_", (declared.name or root.name).lower())
    packages = _importable_names(root, folders, "*/__init__.py")
    candidates = (
        _importable_names(root, folders, "*.py")
        | _importable_names(root, folders, f"{own_name}/*.py")
        | packages
    )
    likely = [name for name in candidates if name.lower() == own_name] or packages or candidates
    if len(likely) != 1:
        seen = f" ({', '.join(list(likely)[:8])})" if likely else ""
        raise UsageError(f"it is not clear which package{seen} is the library; pass --package NAME")
    [package] = likely
    return package, candidates[package]


def _importable_names(root: Path, folders: list[str], pattern: str) -> dict[str, str]:
    """Map the import name of each file that matches a glob to the first folder that has it."""
    found: dict[str, str] = {}
    for folder in folders:
        if folder != "." and (root / folder / "__init__.py").exists():
            continue  # that is a package itself
        for path in sorted((root / folder).glob(pattern)):
            name = path.parent.name if "/" in pattern else path.stem
            if name.isidentifier() and not _NOT_THE_LIBRARY.fullmatch(name):
                found.setdefault(name, folder)
    return found


def _find_folder_with(root: Path, folders: list[str], package: str) -> str:
    path = package.replace(".", "/")
    others = sorted(p.name for p in root.iterdir() if p.is_dir() and not p.name.startswith("."))
    for folder in [*folders, *others]:
        if (root / folder / path).is_dir() or (root / folder / f"{path}.py").is_file():
            return folder
    raise UsageError(f"--package: there is no package or module '{package}' in {root}")


def has_other_top_level_folders(root: Path, package: str) -> bool:
    """Return whether setuptools would take a second folder for a package, and so give up."""
    names = (path.name for path in root.iterdir() if path.is_dir())
    others = [n for n in names if n.isidentifier() and n != package and not n.startswith("_")]
    return any(
        not _NOT_THE_LIBRARY.fullmatch(n) and n not in ("build", "dist", "venv") for n in others
    )


def read_pytest_settings(root: Path) -> PytestSettings:
    """Read pytest's settings from the first file that has any."""
    for name, section in _PYTEST_FILES:
        if (path := root / name).is_file():
            with reporting_errors_in(path):
                if table := _read_section(path, section):
                    keys = ("testpaths", "python_files", "addopts")
                    values = (table.get(key, []) for key in keys)
                    return PytestSettings(*(v.split() if isinstance(v, str) else v for v in values))
    return PytestSettings()


def _read_section(path: Path, section: str) -> dict[str, Any]:
    if path.suffix == ".toml":
        return dict(lookup(load_toml(path), *section.split(".")))
    config = read_ini(path)
    return dict(config[section]) if config.has_section(section) else {}


def find_test_paths(root: Path, settings: PytestSettings, package: Path) -> list[str]:
    """Return the folders and files that hold the project's tests, relative to its root.

    They are those of `testpaths` that have tests. Failing that, the usual places are tried, and
    then the whole repository.
    """
    files = [
        file
        for file in _find_files(root, settings.patterns)
        # A module of the library may have such a name, as for test-time augmentation.
        if not file.is_relative_to(package) or _A_TEST.search(file.read_bytes())
    ]

    def with_tests(paths: list[Path]) -> list[Path]:
        return [p for p in paths if p.is_file() or any(f.is_relative_to(p) for f in files)]

    configured = [
        path.resolve()
        for given in settings.testpaths
        for path in (sorted(root.glob(given)) if "*" in given else [root / given])
    ]
    in_package = [file.parent for file in files if file.is_relative_to(package)]
    usual = [
        root / "tests",
        root / "test",
        *([Path(os.path.commonpath(in_package))] if in_package else []),
    ]
    anywhere = [root / file.relative_to(root).parts[0] for file in files]
    if any(path.is_file() for path in anywhere):
        anywhere = [root]
    chosen = list(dict.fromkeys(with_tests(configured) or with_tests(usual) or anywhere))
    outermost = [p for p in chosen if not any(p != q and p.is_relative_to(q) for q in chosen)]
    return [path.relative_to(root).as_posix() for path in outermost if path.is_relative_to(root)]


def list_files_of_tests(root: Path, paths: list[str], settings: PytestSettings) -> list[Path]:
    """Return the test files at these paths, and each conftest that applies to one of them."""
    files = [
        file
        for path in paths
        for file in (
            [root / path]
            if (root / path).is_file()
            else _find_files(root / path, settings.patterns)
        )
    ]
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(root)}
    return [*files, *filter(Path.is_file, (folder / "conftest.py" for folder in folders))]


def _find_files(root: Path, patterns: list[str]) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(
            name
            for name in folders
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in _IGNORED_FOLDERS)
        )
        paths = (Path(parent, name) for name in sorted(names) if name.endswith(".py"))
        yield from (path for path in paths if any(map(path.match, patterns)))
