"""Read matrix.yaml, check what its parts say about each other, and expand it."""

from __future__ import annotations

import dataclasses
import fnmatch
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from compileci.common import yamlfile
from compileci.common.errors import UsageError, suggest_spelling
from compileci.common.yamlfile import Document, Location, in_range
from compileci.matrix.cells import Cell
from compileci.matrix.configs import Configs
from compileci.matrix.schema import Day, Event, MatrixFile, TorchSpec
from compileci.matrix.selectors import Selector
from compileci.matrix.suites import Suite
from compileci.protocol.config import AXES

EVENTS: tuple[str, ...] = get_args(Event)
DAYS: tuple[str, ...] = get_args(Day)
MAX_CELLS = 5000


@dataclass(frozen=True)
class Matrix:
    """A matrix.yaml that has been checked and expanded into cells."""

    path: Path
    file: MatrixFile
    cells: list[Cell]
    #: The combinations that are not cells, each with the reason.
    left_out: dict[Cell, str]
    #: The parsed YAML, with which a message can name a line.
    document: Document

    def select(self, patterns: Iterable[str]) -> list[Cell]:
        """Return the cells that names or globs pick, once each. Picking nothing is a UsageError."""
        picked: dict[Cell, None] = {}
        for pattern in patterns:
            found = [cell for cell in self.cells if fnmatch.fnmatchcase(cell.name, pattern)]
            picked.update(dict.fromkeys(found or [self._find_by_long_name(pattern)]))
        return list(picked)

    def cells_for(self, event: str) -> list[Cell]:
        """Return the cells of an event or of one day. `schedule` has those of the whole week."""
        keys = [event]
        if event == "schedule":
            keys += DAYS
        elif event in DAYS:
            keys.append("schedule")
        return _matching(self.cells, [s for key in keys for s in getattr(self.file.events, key)])

    @property
    def varies_by_day(self) -> bool:
        """Return whether the scheduled run depends on the day of the week."""
        return any(
            getattr(self.file.events, day) or day in {*self.file.event_args, *self.file.minutes}
            for day in DAYS
        )

    @property
    def events(self) -> dict[str, set[Cell]]:
        """Return the cells of each event and, if the schedule rotates, of each day."""
        return {
            event: set(self.cells_for(event))
            for event in EVENTS + (DAYS if self.varies_by_day else ())
        }

    def pytest_args_for(self, event: str, day: str | None) -> list[str]:
        """Return pytest's extra arguments in a planned run. A day's replace those of its event."""
        given: dict[Any, list[str]] = self.file.event_args
        return given.get(day, given.get(event, []))

    def minutes_for(self, event: str, day: str | None) -> float | None:
        """Return the time limit of a planned run, if any. A day's replaces that of its event."""
        given: dict[Any, float] = self.file.minutes
        return given.get(day, given.get(event))

    def estimate(self, cell: Cell, event: str, day: str | None) -> float | None:
        """Return the minutes that `sharding.estimates` states for a cell, if it does."""
        for each in self.file.sharding.estimates:
            if each.event in (None, event, day) and (
                not each.cells or _matching([cell], each.cells)
            ):
                return each.minutes
        return None

    @property
    def first_cell(self) -> Cell:
        """Return the first cell that pull requests run, or else the first of all."""
        return (self.cells_for("pull_request") or self.cells)[0]

    @property
    def hunt_cells(self) -> list[Cell]:
        """Return the cells of the nightly hunt, or an empty list if the hunt is off."""
        cells = _matching(self.cells, self.file.hunt.cells) or [self.first_cell]
        return cells if self.file.hunt.minutes else []

    def blocks(self, cell: Cell) -> bool:
        """Return whether a cell's failures block, which they do unless it is under `unstable`."""
        return not any(map(cell.fits, self.file.unstable))

    def on_other_torch(self, cell: Cell, label: str) -> Cell | None:
        """Return the cell with the same config and device on another torch label, if any."""
        wanted = (cell.config, cell.device, label)
        return next((c for c in self.cells if (c.config, c.device, c.torch) == wanted), None)

    def _find_by_long_name(self, name: str) -> Cell:
        """Return the cell for a name that may spell out its default torch label or device.

        Otherwise raise a UsageError that says why the cell was left out, or offers a spelling.
        """
        for cell in [*self.cells, *self.left_out]:
            labels = [True, False] if cell.default_torch else [True]
            devices = [True, False] if cell.device == "cpu" else [True]
            if any(cell.name_with(torch=t, device=d) == name for t in labels for d in devices):
                if cell in self.left_out:
                    raise UsageError(f"{name} cannot run: {self.left_out[cell]}.")
                return cell
        names = [cell.name for cell in self.cells]
        raise UsageError(
            f"no cell of {self.path.name} is called '{name}'. {suggest_spelling(name, names)}"
        )


def load(path: Path) -> Matrix:
    """Read a matrix from disk."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Run from its folder, or pass --matrix FILE.")
    return parse(path, yamlfile.read(path))


def parse(path: Path, content: bytes) -> Matrix:
    """Read a matrix from bytes, such as those of another commit."""
    document = Document.parse(str(path), content)
    file = document.validate(MatrixFile)
    if not file.named_suites:
        raise document.error_at(["suite"], "this key is required, or else `suites`")
    _check_names(document, file)
    _check_variants(document, file)
    cells: list[Cell] = []
    left_out: dict[Cell, str] = {}
    for cell, can_run in _combinations(document, file):
        if can_run:
            cells.append(cell)
        else:
            left_out[cell] = f"its config needs {cell.needed_torch}, and '{cell.torch}' is not that"
        if len(cells) > MAX_CELLS:
            raise document.error_at([], f"more than the limit of {MAX_CELLS} cells")
    _check_selectors(document, file, ["exclude"], file.exclude, cells)
    left_out |= dict.fromkeys(_matching(cells, file.exclude), f"{path.name} excludes it")
    for cell in cells:
        if file.devices[cell.device].type != "cpu" and not cell.config.traits.runs_on_a_gpu:
            left_out[cell] = f"the kind {cell.config.kind} runs only on the CPU"
    cells = [cell for cell in cells if cell not in left_out]
    if not cells:
        raise document.error_at(["exclude"], "no cell is left")
    _check_selectors(document, file, ["unstable"], file.unstable, cells)
    _check_selectors(document, file, ["hunt", "cells"], file.hunt.cells, cells)
    for event in EVENTS + DAYS:
        _check_selectors(document, file, ["events", event], getattr(file.events, event), cells)
    for index, estimate in enumerate(file.sharding.estimates):
        where: Location = ["sharding", "estimates", index, "cells"]
        _check_selectors(document, file, where, estimate.cells, cells)
    for name, count in Counter(cell.name for cell in cells).items():
        if count > 1:
            raise document.error_at(
                [], f"two cells would be called {name}; rename a label or a block"
            )
    _check_suites(document, file, cells)
    return Matrix(path.absolute(), file, cells, left_out, document)


def _check_variants(document: Document, file: MatrixFile) -> None:
    """Refuse a label such as `2.16.0+cu130` if no device has that variant, as none would get it."""
    for label, given in document.data["torch"].items():
        version = given.get("version") if isinstance(given, dict) else given
        variant = str(version).partition("+")[2].strip().lower()
        if variant and variant not in (device.variant for device in file.devices.values()):
            message = (
                f"a device chooses the variant, and none has {variant}. Leave out +{variant} here, "
                f"and write `variant: {variant}` under a device"
            )
            raise document.error_at(["torch", label], message)


def _matching(cells: list[Cell], selectors: list[Selector]) -> list[Cell]:
    return [cell for cell in cells if any(map(cell.fits, selectors))]


def assumed_version(spec: TorchSpec) -> str:
    """Return the version that a torch label counts as before it is resolved.

    A label without a version counts as newer than any other.
    """
    return spec.version or "9999"


def _combinations(document: Document, file: MatrixFile) -> Iterator[tuple[Cell, bool]]:
    """Yield each config on each label and device, and whether the label's torch can run it."""
    seen: set[str] = set()
    for index, block in enumerate(file.configs):
        for blank in _blank_cells(block):
            labels = [
                label
                for label, spec in file.torch.items()
                if in_range(assumed_version(spec), blank.requires)
            ]
            if not labels:
                where: Location = (
                    ["configs", index, "requires"] if block.requires else ["configs", index]
                )
                raise document.error_at(where, f"no torch label meets it: {blank.needed_torch}")
            if blank.config.name in seen:
                raise document.error_at(["configs", index], f"{blank.config.name} is listed twice")
            seen.add(blank.config.name)
            for label, device in itertools.product(file.torch, file.devices):
                first = label == labels[0]
                cell = dataclasses.replace(blank, torch=label, device=device, default_torch=first)
                yield cell, label in labels


def _blank_cells(block: Configs) -> Iterator[Cell]:
    """Yield a block's configs as cells that have no label or device yet."""
    for config in block.expand():
        ranges = dict.fromkeys(filter(None, [block.requires, config.traits.requires]))
        yield Cell(config=config, torch="", device="", requires=",".join(ranges))


def runs_in(suite: Suite, cell: Cell) -> bool:
    """Return whether a cell runs a suite."""
    listed = not suite.cells or any(map(cell.fits, suite.cells))
    return listed and not any(map(cell.fits, suite.skip))


def _check_suites(document: Document, file: MatrixFile, cells: list[Cell]) -> None:
    """Check the suites' selectors, and that every cell runs some suite."""
    for name, suite in file.named_suites.items():
        where = ["suite"] if file.suite else ["suites", name]
        _check_selectors(document, file, [*where, "cells"], suite.cells, cells)
        _check_selectors(document, file, [*where, "skip"], suite.skip, cells)
    for cell in cells:
        if not any(runs_in(suite, cell) for suite in file.named_suites.values()):
            message = f"{cell.name} would run no suite; give it one, or list it under `exclude`"
            raise document.error_at(["suite" if file.suite else "suites"], message)


def _check_names(document: Document, file: MatrixFile) -> None:
    """Check that labels and devices differ in name, and that fallbacks and variants are valid."""
    for label, spec in file.torch.items():
        if label in file.devices:
            raise document.error_at(["torch", label], "a device has this name too")
        if spec.fallback is None:
            continue
        where = ["torch", label, "fallback"]
        if spec.fallback not in file.torch:
            hint = suggest_spelling(spec.fallback, file.torch)
            raise document.error_at(where, f"there is no label '{spec.fallback}'. {hint}")
        if file.torch[spec.fallback].channel != "release":
            raise document.error_at(where, "only a release can stand in for an unreachable index")
    for name, device in file.devices.items():
        if device.type == "cuda" and device.variant == "cpu":
            raise document.error_at(["devices", name], "a GPU needs a `variant`, such as cu130")


def _check_selectors(
    document: Document, file: MatrixFile, where: Location, given: list[Selector], cells: list[Cell]
) -> None:
    """Check that each selector names only values that exist, and picks at least one cell."""
    for index, selector in enumerate(given):
        if selector == Selector():
            raise document.error_at([*where, index], "is empty; write '*' for every cell")
        valid_values = {"torch": list(file.torch), "device": list(file.devices)}
        for axis in (axis for axis in AXES if axis.open_ended and getattr(selector, axis.name)):
            listed = (value for block in file.configs for value in block.values_for(axis.name))
            valid_values[axis.name] = [*axis.choices, *listed]
        for key, valid in valid_values.items():
            for value in getattr(selector, key):
                if value not in valid:
                    message = f"there is no '{value}'. {suggest_spelling(value, valid)}"
                    raise document.error_at([*where, index, key], message)
        for name in selector.name:
            if not _matching(cells, [Selector(name=[name])]):
                hint = suggest_spelling(name, [cell.name for cell in cells])
                raise document.error_at([*where, index], f"no cell is called '{name}'. {hint}")
        if not _matching(cells, [selector]):
            raise document.error_at([*where, index], "matches no cell")
