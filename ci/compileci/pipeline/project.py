"""Where a run's tests, known failures and code are."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from compileci.causes import known
from compileci.causes.known import KnownFailure
from compileci.common import files
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.matrix.load import Matrix
from compileci.pipeline.git import Checkout
from compileci.results.header import Policy


@dataclass(frozen=True)
class Project:
    """A matrix with the suite that it runs."""

    matrix: Matrix
    suite: Path
    #: pytest's working folder, to which test ids are relative.
    root: Path
    known_path: Path
    checkout: Checkout | None

    @classmethod
    def of(cls, matrix: Matrix, other_suite: Path | None = None) -> Project:
        """The matrix's own suite, or another in its place."""
        home = matrix.path.parent.resolve()
        suite = (other_suite or home / matrix.file.suite.path).resolve()
        if not suite.exists():
            raise UsageError(f"the suite {suite} does not exist")
        folder = suite if suite.is_dir() else suite.parent
        known_path = folder / known.FILE_NAME
        if matrix.file.suite.known_failures and suite == (home / matrix.file.suite.path).resolve():
            known_path = home / matrix.file.suite.known_failures
        checkout = Checkout.around(folder)
        roots = [home, *([checkout.top] if checkout else []), folder]
        root = next(root for root in roots if suite.is_relative_to(root))
        return cls(matrix, suite, root, known_path, checkout or Checkout.around(home))

    def base(self, name: str) -> str:
        """The full hash of the commit that --against names."""
        if self.checkout is None:
            raise UsageError(f"--against needs git, and {self.root} is not in a repository")
        if commit := self.checkout.commit(name):
            return commit
        raise UsageError(f"--against: '{name}' is not a commit here. A shallow clone may lack it.")

    def known_failures(self) -> list[KnownFailure]:
        """The entries of the working tree."""
        if self.known_path.name == known.FILE_NAME and not self.known_path.exists():
            return []
        return known.parse(str(self.known_path), self.known_path.read_bytes())

    def changes(self) -> str | None:
        """A hash of whatever code its commit does not pin down."""
        tracked = self.checkout.changes() if self.checkout else None
        if self.checkout and self.suite.is_relative_to(self.checkout.top):
            return tracked
        sources = sorted(self.suite.rglob("*.py")) if self.suite.is_dir() else [self.suite]
        return files.digest(tracked, [hashlib.sha256(p.read_bytes()).hexdigest() for p in sources])


def policy(matrix: Matrix, cell: Cell, entries: list[KnownFailure]) -> Policy:
    """What a report must carry for it to be judged without the checkout."""
    return Policy(
        blocking=matrix.blocks(cell) or cell.name not in {c.name for c in matrix.cells},
        graph_breaks=matrix.file.graph_breaks,
        known_failures=[entry.model_dump(exclude_defaults=True) for entry in entries],
        log_rules=[rule.model_dump() for rule in matrix.file.log_rules],
        cells=[cell.name for cell in matrix.cells],
        pull_request_cells=[cell.name for cell in matrix.on("pull_request")],
    )
