"""Locates a run's tests, known failures and code."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from compileci.causes import known
from compileci.causes.known import KnownFailure
from compileci.common import cache, files, yamlfile
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.matrix.load import Matrix, runs_in
from compileci.matrix.settings import flatten_settings
from compileci.matrix.suites import Suite
from compileci.project import sources
from compileci.project.git import Checkout
from compileci.results.header import Policy


@dataclass(frozen=True)
class LocatedSuite:
    """A suite of the matrix, found on disk."""

    name: str
    settings: Suite
    path: Path
    known_path: Path

    @classmethod
    def locate(cls, name: str, settings: Suite, home: Path) -> LocatedSuite:
        """Locate a suite and its known failures from `home`, the folder of the matrix."""
        path = (home / settings.path).resolve()
        beside = (path if path.is_dir() else path.parent) / known.FILE_NAME
        named = settings.known_failures
        return cls(name, settings, path, home / named if named else beside)

    def contains(self, path: Path) -> bool:
        """Return whether a file or folder is part of the suite."""
        return path.resolve().is_relative_to(self.path)


@dataclass(frozen=True)
class Project:
    """A matrix with the suites that it runs."""

    matrix: Matrix
    suites: list[LocatedSuite]
    #: pytest's working folder, to which test ids are relative.
    root: Path
    checkout: Checkout | None
    #: The path that --suite gave, unless the matrix would run just that anyway.
    other_suite: Path | None = None

    @classmethod
    def from_matrix(cls, matrix: Matrix, other_suite: Path | None = None) -> Project:
        """Return the project of a matrix, with its own suites or with `other_suite` in their place.

        Raise UsageError if a suite does not exist, or if the suites have no common root.
        """
        home = matrix.path.parent.resolve()
        other = other_suite.resolve() if other_suite else None
        if [other] == [suite.path for suite in cls._locate_suites(matrix)]:
            other = None
        suites = cls._locate_suites(matrix, other)
        for suite in suites:
            if not suite.path.exists():
                raise UsageError(f"the suite {suite.path} does not exist")
        first = suites[0].path
        folder = first if first.is_dir() else first.parent
        checkout = Checkout.discover(folder)
        for root in [home, *([checkout.top] if checkout else []), folder]:
            if all(suite.path.is_relative_to(root) for suite in suites):
                return cls(matrix, suites, root, checkout or Checkout.discover(home), other)
        raise UsageError("the suites must lie in one repository, or below matrix.yaml")

    @staticmethod
    def _locate_suites(matrix: Matrix, other: Path | None = None) -> list[LocatedSuite]:
        """Return a matrix's suites, or `other` in their place, whether they exist or not."""
        home = matrix.path.parent.resolve()
        suites = [
            LocatedSuite.locate(name, suite, home)
            for name, suite in matrix.file.named_suites.items()
        ]
        return [_make_other_suite(suites, other, home)] if other else suites

    def with_matrix(self, matrix: Matrix) -> Project:
        """Return the project as another commit's matrix describes it. Its suites need not exist."""
        return replace(self, matrix=matrix, suites=self._locate_suites(matrix, self.other_suite))

    @property
    def known_path(self) -> Path:
        """Return the path of the first suite's known failures."""
        return self.suites[0].known_path

    def suites_of(self, cell: Cell) -> list[LocatedSuite]:
        """Return the suites that a cell runs."""
        return [suite for suite in self.suites if runs_in(suite.settings, cell)]

    def own_packages(self) -> dict[str, str]:
        """Map each package in the usual source folders to its folder, relative to `root`."""
        home, install = self.matrix.path.parent.resolve(), self.matrix.file.project
        folders = [self.root, home, *([(home / install.path).resolve()] if install else [])]
        patterns = ("*/__init__.py", "src/*/__init__.py")
        packages = (file.parent for each in folders for p in patterns for file in each.glob(p))
        return {folder.name: os.path.relpath(folder, self.root) for folder in sorted(packages)}

    def digest_test_files(self, moved: Callable[[Path], Path] = Path) -> dict[str, str]:
        """Digest each test file together with its suite's helpers and settings.

        While a file's digest stays, nobody has asked for its tests to be skipped. `moved` leads
        to another checkout's copy of a path.
        """
        root, digests = moved(self.root), {}
        for suite in self.suites:
            path = moved(suite.path)
            code = [f for f in sources.files_below(path) if f.suffix == ".py"] or [path]
            tests = {f for f in code if f.name.startswith("test_") or f.name.endswith("_test.py")}
            above = (each / "conftest.py" for each in path.parents if each.is_relative_to(root))
            helpers = sources.digest([*above, *(f for f in code if f not in tests)], root)
            shared = helpers, suite.settings.env, suite.settings.args, suite.settings.requirements
            for file in code:
                digest = files.digest(sources.digest([file], root), shared)
                digests[os.path.relpath(file, root)] = digest[:8]
        return digests

    def resolve_base(self, name: str) -> str:
        """Return the full hash of the commit that --against names, or raise UsageError."""
        if self.checkout is None:
            raise UsageError(f"--against needs git, and {self.root} is not in a repository")
        if commit := self.checkout.commit(name):
            return commit
        raise UsageError(f"--against: '{name}' is not a commit here. A shallow clone may lack it.")

    def find_base(self) -> str:
        """Return the commit at which HEAD has left the default branch, or raise UsageError."""
        if self.checkout is None or not self.commit():
            raise UsageError(f"there is no commit to compare with: {self.root} has none in git")
        if commit := self.checkout.merge_base():
            return commit
        raise UsageError("HEAD shares no commit with a known default branch; pass --against REF")

    @property
    def known_paths(self) -> list[Path]:
        """Return each file of known failures once. Two suites may share one."""
        return list(dict.fromkeys(suite.known_path for suite in self.suites))

    def known_failures(self) -> list[KnownFailure]:
        """Read the working tree's known failures.

        Only a file of the default name may be missing.
        """
        paths = [p for p in self.known_paths if p.name != known.FILE_NAME or p.exists()]
        cells = [cell.name for cell in [*self.matrix.cells, *self.matrix.left_out]]
        return [e for path in paths for e in known.parse(str(path), yamlfile.read(path), cells)]

    def commit(self) -> str | None:
        """Return the full hash of HEAD, or None outside git or before the first commit."""
        return self.checkout.commit() if self.checkout else None

    def digest_changes(self) -> str | None:
        """Return a digest of the code that the commit does not pin down, or None if there is none.

        Where git does not track the root, that is all code below it.
        """
        checkout = self.checkout
        is_inside = checkout and self.root.is_relative_to(checkout.top)
        if checkout and is_inside and self.commit() and not checkout.filter_ignored([self.root]):
            return checkout.digest_changes()
        paths = [*sources.code_below(self.root), self.matrix.path.resolve()]
        paths += checkout.changed_since("HEAD") if checkout and self.commit() else []
        return sources.digest(paths, self.root)

    def digest_imported(self, origins: set[tuple[str, str]]) -> str:
        """Return a digest of the imported packages that are not installed, ignored files included.

        `origins` has the name and the file of each package that the tests imported.
        """
        paths: set[Path] = set()
        for file in (Path(path) for module, path in origins if module != "torch"):
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
            if is_installed or file.is_relative_to(cache.root().resolve()):
                continue
            if file.name != "__init__.py":
                paths.add(file)
            elif any(suite.contains(file) for suite in self.suites):  # tests leave files there
                paths.update(sources.code_below(file.parent))
            else:
                paths.update(sources.files_below(file.parent))
        return sources.digest(sorted(paths), self.root)


def _make_other_suite(suites: list[LocatedSuite], path: Path, home: Path) -> LocatedSuite:
    """Return a suite for the path that --suite gave.

    The suite gets the settings of the matrix's suite that holds the path, or of its only suite.
    """
    first = suites[0]
    enclosing = next((suite for suite in suites if suite.contains(path)), None)
    plain = Suite(path=str(path), timeout=first.settings.timeout, times=first.settings.times)
    settings = enclosing.settings if enclosing else first.settings if len(suites) == 1 else plain
    known_failures = settings.known_failures if enclosing else None
    overrides: dict[str, object] = {
        "path": str(path),
        "known_failures": known_failures,
        "cells": [],
        "skip": [],
    }
    return LocatedSuite.locate(
        (enclosing or first).name, settings.model_copy(update=overrides), home
    )


def make_policy(project: Project, cell: Cell, known_failures: list[KnownFailure]) -> Policy:
    """Return the rules that a cell's report must carry to be judged without the checkout."""
    matrix = project.matrix
    eager_failures: dict[str, str] = {}
    for suite in project.suites_of(cell):
        path = os.path.relpath(suite.path, project.root)
        if eager_failures.get(path) != "block":  # two suites may divide one folder between them
            eager_failures[path] = suite.settings.eager_failures
    return Policy(
        eager_failures=eager_failures,
        blocking=matrix.blocks(cell) or cell.name not in {c.name for c in matrix.cells},
        graph_breaks=matrix.file.graph_breaks,
        recompiles=matrix.file.recompiles,
        compile_work=matrix.file.compile_work,
        known_failures=[entry.model_dump(exclude_defaults=True) for entry in known_failures],
        log_rules=[rule.model_dump() for rule in matrix.file.log_rules],
        cells=[cell.name for cell in matrix.cells],
        settings=flatten_settings(matrix),
    )
