"""Write a page in Markdown or in reStructuredText, so that untrusted text stays text.

`markup` is for GitHub's comments alone. This Markdown must read the same on GitHub and in MkDocs,
which disagree about pipes and backslashes in a table's code.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from compileci.common import files
from compileci.common.console import printable
from compileci.render.markup import shorten

#: The lines of one cell of a table, which are markup already.
Lines = Sequence[str]

_MAX_CODE = 300


class Dialect(ABC):
    """Makes the parts of one page. Only `code` and `link` take untrusted text."""

    def __init__(self) -> None:
        #: By a label, its address. They stand at the end, so that a new commit changes no row.
        self._targets: dict[str, str] = {}

    def code(self, text: str) -> str:
        """Return text as inline code, on one line and of bounded length."""
        line = _one_line(text)
        return self._code(line) if line else ""

    def link(self, text: str, url: str, scope: str) -> str:
        """Return a link to a quoted URL. In one scope, a text must always have the same URL."""
        label = f"link-{files.digest(scope, text)[:10]}"
        self._targets[label] = url
        return self._link(_one_line(text), label)

    def page(self, blocks: Sequence[str]) -> str:
        """Join headings, paragraphs and tables, and add the targets of their links."""
        targets = "\n".join(self._target(*each) for each in sorted(self._targets.items()))
        return "\n\n".join(filter(None, [*blocks, targets])) + "\n"

    @abstractmethod
    def heading(self, text: str, level: int) -> str: ...

    @abstractmethod
    def table(self, rows: Sequence[Sequence[Lines]]) -> str:
        """Return a table whose first row has the columns' titles."""

    @abstractmethod
    def _code(self, line: str) -> str: ...

    @abstractmethod
    def _link(self, text: str, label: str) -> str: ...

    @abstractmethod
    def _target(self, label: str, url: str) -> str: ...


class Markdown(Dialect):
    def heading(self, text: str, level: int) -> str:
        return f"{'#' * level} {text}"

    def table(self, rows: Sequence[Sequence[Lines]]) -> str:
        lines = [["<br>".join(cell) for cell in row] for row in rows]
        lines.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _code(self, line: str) -> str:
        if not re.search(r"[`|\\{}]", line):  # site generators fill in templates even in code
            return f"`{line}`"
        escaped = re.sub(r"[^\w ,()=]|_", lambda found: f"&#{ord(found[0])};", line)
        return f"<code>{escaped}</code>"

    def _link(self, text: str, label: str) -> str:
        return f"[{self._code(text)}][{label}]"

    def _target(self, label: str, url: str) -> str:
        return f"[{label}]: {url}"


class ReStructuredText(Dialect):
    def heading(self, text: str, level: int) -> str:
        # A character may be two columns wide, and a rule that is too short gives a warning.
        return f"{text}\n{'=-'[level - 1] * len(text.encode())}"

    def table(self, rows: Sequence[Sequence[Lines]]) -> str:
        lines = [".. list-table::", "   :header-rows: 1", ""]
        for row in rows:
            for index, cell in enumerate(row):
                text = "\n       ".join(f"| {line}" if cell[1:] else line for line in cell)
                lines.append(f"   {' ' if index else '*'} - {text}".rstrip())
        return "\n".join(lines)

    def _code(self, line: str) -> str:
        if not re.search(r"[`\\{}]", line):
            return f"``{line}``"
        return f":literal:`{_escape_rst(line)}`"

    def _link(self, text: str, label: str) -> str:
        return f"`{_escape_rst(text)} <{label}_>`__"

    def _target(self, label: str, url: str) -> str:
        return f".. _{label}: {url}"


def _one_line(text: str) -> str:
    return shorten(" ".join(printable(text).split()), _MAX_CODE)


def _escape_rst(text: str) -> str:
    return re.sub(r"[`\\<>{}%#]", r"\\\g<0>", text)
