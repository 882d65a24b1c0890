"""Write the support table as a page, as JSON, or as a badge."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from compileci.common.console import count
from compileci.render import badge
from compileci.render.dialects import Dialect, Lines, Markdown, ReStructuredText
from compileci.triage.support import Column, Fault, Square, Table

FORMAT = 1
#: A repository's web address, with nothing in it that needs quoting.
REPOSITORY = re.compile(r"https?://[\w.-]+(?::\d+)?(?:/[\w.~%+-]+)*", re.ASCII)

_SIGNS = {"works": "✅", "breaks": "🟡", "wrong": "❌", "fails": "❌", "not_compared": "⚪"}
_SHOWN_FAULTS = 3
_TALLY = "works / compared / all"
_LEGEND = (
    "Each square shows how the calls that the library's own tests make compare with eager. "
    "It holds for the dtypes that it names, and a plus sign joins the dtypes of one call. "
    "A function with graph breaks gives the right result, but runs partly in eager."
)


def as_markdown(table: Table, repository: str | None) -> str:
    return _Page(Markdown(), table, repository).write()


def as_rst(table: Table, repository: str | None) -> str:
    return _Page(ReStructuredText(), table, repository).write()


def as_json(table: Table, repository: str | None) -> str:
    def tallies(names: Sequence[str]) -> dict[str, Any]:
        return {column.cell: column.tally(names)._asdict() for column in table.columns}

    document = {
        "format": FORMAT,
        "repository": repository,
        "cells": {column.cell: _column_as_json(column) for column in table.columns},
        "modules": [{"module": m, "cells": tallies(names)} for m, names in table.modules.items()],
        "functions": [
            {
                "function": name,
                "module": module,
                "cells": {c.cell: _square_as_json(c.square_of(name)) for c in table.columns},
            }
            for module, names in table.modules.items()
            for name in names
        ],
    }
    return json.dumps(document, indent=2) + "\n"


def as_badge(table: Table, _repository: str | None) -> str:
    """Return a badge with a part for each kind of config."""
    by_kind = defaultdict(list)
    for column in table.columns:
        by_kind[column.kind.title if column.kind else column.cell].append(column)
    return badge.draw([(title, *_summarise(each, table)) for title, each in by_kind.items()])


FORMATS: dict[str, Callable[[Table, str | None], str]] = {
    "markdown": as_markdown,
    "rst": as_rst,
    "json": as_json,
    "badge": as_badge,
}


def _summarise(columns: list[Column], table: Table) -> tuple[str, badge.Colour]:
    """Count the subjects that work in all of these cells, and choose a colour."""
    if not all(column.is_complete for column in columns):
        return "incomplete", "grey"
    rows = [{column.square_of(name).status for column in columns} for name in table.subjects]
    works = sum(row <= {"works", "breaks"} for row in rows)
    failing = sum(bool(row & {"wrong", "fails"}) for row in rows)
    unknown, statuses = len(rows) - works - failing, set().union(*rows)
    is_narrowed = any(column.is_narrowed for column in columns)
    text = f"{works}/{works + failing} work" + (" in some tests" if is_narrowed else "")
    text += f", {unknown} not compared" if unknown else ""
    if "wrong" in statuses:
        return text, "red"
    if "fails" in statuses:
        return text, "orange"
    is_all = works == len(rows) and not (is_narrowed or any(c.unimported for c in columns))
    return text, "green" if is_all else "blue" if works else "grey"


def _column_as_json(column: Column) -> dict[str, Any]:
    header = column.header
    return {
        "axes": header.axes,
        "packages": header.build.packages if header.build else {},
        "runtime": header.machine.get("runtime"),
        "commit": header.commit,
        "uncommitted_changes": bool(header.changes),
        "date": column.date,
        "complete": column.is_complete,
        "selection": header.selection if column.is_narrowed else [],
        "unimported": column.unimported,
    }


def _square_as_json(square: Square) -> dict[str, Any]:
    keys = ("status", "cause", "message", "place", "dtypes", "ways")
    return {
        "status": square.status,
        "dtypes": square.dtypes,
        "breaks": square.breaks,
        "faults": [{key: getattr(fault, key) for key in keys} for fault in square.faults],
        "not_compared": square.gaps,
    }


class _Page:
    """The table as one page: the runs, the numbers of all modules, and then each module."""

    def __init__(self, dialect: Dialect, table: Table, repository: str | None) -> None:
        self._dialect, self._table, self._repository = dialect, table, repository
        self._code = dialect.code

    def write(self) -> str:
        dialect, table = self._dialect, self._table
        blocks = [dialect.heading("Support for compiling and exporting", 1), _LEGEND]
        titles = [[title] for title in ("Cell", "Build", "Commit", "Date")]
        blocks += [dialect.table([titles, *map(self._describe_run, table.columns)])]
        blocks += self._warnings()
        if len(table.modules) > 1:
            rows = [self._tallies(self._title(m), names) for m, names in table.modules.items()]
            total = self._tallies("**All**", table.subjects)
            blocks.append(dialect.table([self._titles(f"Module: {_TALLY}"), *rows, total]))
        for module, names in table.modules.items():
            rows = [self._tallies(f"**{_TALLY}**", names), *(self._row(n, module) for n in names)]
            blocks.append(dialect.heading(self._title(module), 2))
            blocks.append(dialect.table([self._titles("Function"), *rows]))
        return dialect.page(blocks)

    def _title(self, module: str) -> str:
        return self._code(module) or "Other functions"

    def _titles(self, first: str) -> list[Lines]:
        return [[first], *([self._code(column.cell)] for column in self._table.columns)]

    def _tallies(self, title: str, names: list[str]) -> list[Lines]:
        return [[title], *([" / ".join(map(str, c.tally(names)))] for c in self._table.columns)]

    def _describe_run(self, column: Column) -> list[Lines]:
        header = column.header
        build = [str(header.build or "unknown"), str(header.machine.get("runtime") or "")]
        commit = [self._code((header.commit or "")[:12]) or "none"]
        commit += ["with uncommitted changes"] if header.commit and header.changes else []
        builds = [self._code(each) for each in build if each]
        return [[self._code(column.cell)], builds, commit, [column.date]]

    def _warnings(self) -> Iterator[str]:
        for column in self._table.columns:
            cell = self._code(column.cell)
            if not column.is_complete:
                yield f"The run of {cell} is incomplete, so nothing counts as working in it."
            shapes = str(column.header.axes.get("shapes", ""))
            if column.kind and (limit := column.kind.size_limits.get(shapes)):
                yield f"In {cell}, {limit}."
            if column.is_narrowed:
                selection = self._code(" ".join(column.header.selection))
                yield f"The run of {cell} was made with {selection}, so it may lack some tests."
        if modules := sorted({name for c in self._table.columns for name in c.unimported}):
            listed = ", ".join(map(self._code, modules))
            yield f"No test imports these modules, so their functions may have no row: {listed}."

    def _row(self, name: str, module: str) -> list[Lines]:
        squares = (list(self._square(c.square_of(name), c)) for c in self._table.columns)
        return [[self._code(name.removeprefix(f"{module}."))], *squares]

    def _square(self, square: Square, column: Column) -> Iterator[str]:
        """Yield the lines of a square."""
        sign, breaks = _SIGNS[square.status], count(square.breaks, "break")
        works = "works" + (f" with {breaks}" if square.breaks else "")
        failing = sorted({each for fault in square.faults for each in fault.dtypes})
        if square.status == "not_compared":
            yield f"{sign} not compared: {square.gaps[0].replace('`', '')}"
        elif square.works:
            yield f"{sign} {works}{self._for(square.dtypes)}"
        else:
            worst = {each for f in square.faults if f.status == square.status for each in f.dtypes}
            yield f"{sign} **{square.status}**{self._for(sorted(worst))}"
        for fault in square.faults[:_SHOWN_FAULTS]:
            dtypes = self._for(fault.dtypes) if list(fault.dtypes) != failing else ""
            yield self._fault(fault, dtypes, column)
        if more := len(square.faults[_SHOWN_FAULTS:]):
            yield f"and {count(more, 'more cause')}"
        if square.dtypes and not square.works:
            yield f"{works}{self._for(square.dtypes)}"
        if square.gaps and square.status != "not_compared":
            yield f"some calls were not compared: {'; '.join(square.gaps).replace('`', '')}"

    def _for(self, dtypes: Sequence[str]) -> str:
        named = [self._code(each) or "calls without a tensor" for each in dtypes]
        return f" for {', '.join(named)}" if named else ""

    def _fault(self, fault: Fault, dtypes: str, column: Column) -> str:
        ways = fault.ways if column.kind and len(fault.ways) < len(column.kind.runners) else ()
        conditions = "; ".join(filter(None, [dtypes.strip(), ", ".join(ways)]))
        text = fault.cause + (f" ({conditions})" if conditions else "")
        text += f": {self._code(fault.message)}" if fault.message else ""
        return f"{text} at {self._place(fault, column)}" if fault.place else text

    def _place(self, fault: Fault, column: Column) -> str:
        file, _, line = fault.place.rpartition(":")
        commit = column.header.commit
        if not (self._repository and commit and fault.is_own and line.isdecimal()):
            return self._code(fault.place)
        path = quote(f"{commit}/{file}", errors="replace")
        url = f"{self._repository}/blob/{path}#L{int(line)}"
        return self._dialect.link(fault.place, url, column.cell)
