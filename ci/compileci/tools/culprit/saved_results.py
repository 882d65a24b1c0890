"""Saves what bisect and blame have found out about a test, for resuming and for `repro`."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from compileci.common import cache, files
from compileci.matrix.cells import Cell
from compileci.pipeline.request import Request

FORMAT = 1


class SavedResult(BaseModel):
    """The base class of all that is saved, each in a JSON file of its own."""

    format: int = FORMAT


ResultT = TypeVar("ResultT", bound=SavedResult)


class SavedResults:
    """The saved results of one test, config and state of the code, so that none is ever stale."""

    def __init__(self, request: Request, cell: Cell) -> None:
        project = request.project
        code = project.commit(), project.digest_changes()
        key = files.digest(
            str(project.root), code, request.pytest_args, cell.config.options, cell.device
        )
        self._folder = cache.root() / "culprits" / key

    def read(self, name: str, model: type[ResultT]) -> ResultT | None:
        """Return a result, or None if it is missing or in a form that this release cannot use."""
        try:
            result = model.model_validate_json(self._path(name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        return result if result.format <= FORMAT else None

    def write(self, name: str, result: SavedResult) -> None:
        """Save a result atomically, in place of any earlier one of that name."""
        files.replace(self._path(name), result.model_dump_json().encode())

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"
