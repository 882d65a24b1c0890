"""Define a plan: the cells, builds, shard counts and timings that every machine must use."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from compileci.common import files
from compileci.common.errors import UsageError
from compileci.common.yamlfile import format_version
from compileci.results.header import Fallback, build_text

FORMAT = 1


class Build(BaseModel, frozen=True):
    """Exact versions of torch and its companions, and where to get them."""

    packages: dict[str, str]
    python: str
    #: nightly, test or release (PyTorch's indexes), default, wheel or existing.
    source: str
    #: Packages that are not listed here come from the installer's default index.
    urls: dict[str, str] = {}
    #: Where to find dependencies that only PyTorch's index has, such as a nightly triton.
    index: str | None = None
    #: The hash of a local wheel, which may be rebuilt under the same name.
    content: str | None = None

    def with_urls(self, change: Callable[[str], str]) -> Build:
        """Return the same build with each URL changed, as to mask a mirror's password."""
        urls = {name: change(url) for name, url in self.urls.items()}
        return self.model_copy(update={"urls": urls, "index": self.index and change(self.index)})

    def __str__(self) -> str:
        return build_text(self.packages)


class PlannedCell(BaseModel, frozen=True):
    """One cell of a plan."""

    name: str
    build: Build
    shards: int = Field(ge=1, le=256)
    timings: dict[str, float] = {}
    fallback: Fallback | None = None
    #: The time that all the cell's tests should take on one machine, if that is known.
    seconds: float | None = Field(default=None, ge=0, lt=1e11)
    #: The start of the recorded run that stands for this cell, if the cell is skipped.
    repeats: float | None = None


class OtherNight(BaseModel, frozen=True):
    """A cell that the schedule runs on other days, or there with other arguments for pytest."""

    name: str
    arguments: list[str]


class Plan(BaseModel, frozen=True):
    """The cells of one run. With a plan, a cell that uploads nothing is noticed."""

    format: Annotated[int, format_version(FORMAT)] = FORMAT
    event: str
    commit: str | None = None
    #: The commit that the change is judged against.
    base: str | None = None
    cells: list[PlannedCell] = Field(min_length=1)
    #: The day of the week, and the cells left to other days, if the schedule rotates.
    day: str | None = None
    other_nights: list[OtherNight] = []

    @property
    def to_run(self) -> list[PlannedCell]:
        """Return the cells that are not skipped."""
        return [cell for cell in self.cells if cell.repeats is None]

    @property
    def id(self) -> str:
        """Return the digest that this plan's reports carry. New keys must not alter it."""
        cells = [(c.name, c.build.packages, c.shards, c.timings) for c in self.cells]
        return files.digest(self.event, self.commit, self.base, cells)

    def find(self, name: str) -> PlannedCell | None:
        """Return the cell of this name, or the one that runs in its place."""
        return next(
            (c for c in self.cells if name in (c.name, c.fallback and c.fallback.cell)), None
        )

    @classmethod
    def read(cls, path: Path) -> Plan:
        """Read the file that `compileci plan` wrote."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the file"
            raise UsageError(f"{path} is not a plan: {where}: {first['msg']}") from None
