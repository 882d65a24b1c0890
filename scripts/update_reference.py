#!/usr/bin/env python3
"""Fill the generated parts of docs/reference from the argument parser and the matrix's schema.

A part stands between `<!--generated:NAME-->` and `<!--end-->`. The text around it is left alone.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from compileci.cli.main import COMMANDS, parser_for
from compileci.matrix.schema import MatrixFile

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
_PART = re.compile(r"<!--generated:(\S+)-->\n.*?<!--end-->", re.DOTALL)
#: An option that this many commands have, with the same help, is described only once.
_SHARED_BY = 3
#: The sections of matrix.yaml that several keys take. Each has a table of its own.
_OWN_TABLE = ("Suite", "Selector")

Schema = dict[str, Any]


class Argument(NamedTuple):
    """An option or a positional argument, as the help shows it."""

    name: str
    value: str
    help: str

    @property
    def item(self) -> str:
        """Return the argument's line in a list."""
        return f"- `{f'{self.name} {self.value}'.strip()}`: {self.help}"


def _format_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, ["---"] * len(heads), *escaped])


def _as_markdown(text: str) -> str:
    """Put a help text on one line, and keep Markdown from reading its signs as markup."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"([*<])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def _list_arguments(parser: argparse.ArgumentParser) -> Iterator[Argument]:
    for action in parser._actions:
        if action.dest == "help" or action.help == argparse.SUPPRESS:
            continue
        value = str(action.metavar or "|".join(action.choices or ()) or action.dest.upper())
        text = _as_markdown((action.help or "") % vars(action))
        if not action.option_strings:
            value += "..." if action.nargs in ("*", "+") else ""
            yield Argument("", f"[{value}]" if action.nargs in ("*", "?") else value, text)
        else:
            text = f"required; {text}" if action.required else text
            yield Argument(action.option_strings[-1], "" if action.nargs == 0 else value, text)


def _describe_command(name: str, parser: argparse.ArgumentParser, shared: list[Argument]) -> str:
    arguments = list(_list_arguments(parser))
    usage = " ".join(["compileci", name, *(each.value for each in arguments if not each.name)])
    also = ", ".join(f"`{each.name or each.value}`" for each in arguments if each in shared)
    paragraphs = [
        f"`{usage}`: {_as_markdown(COMMANDS[name])}. {_as_markdown(parser.epilog or '')}".strip(),
        "\n".join(each.item for each in arguments if each.help and each not in shared),
        also and f"[Shared](#shared-arguments): {also}.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def command_parts() -> dict[str, str]:
    """Return a part for each command, and one for the arguments that many of them take."""
    [commands] = (
        action
        for action in parser_for(list(COMMANDS))._actions
        if isinstance(action, argparse._SubParsersAction)
    )
    parsers: dict[str, argparse.ArgumentParser] = commands.choices
    uses = Counter(each for parser in parsers.values() for each in _list_arguments(parser))
    # An option whose help differs between commands is shared in only one of its wordings.
    by_name = {each[:2]: each for each, count in uses.items() if count >= _SHARED_BY}
    shared = list(by_name.values())
    parts = {name: _describe_command(name, parser, shared) for name, parser in parsers.items()}
    return parts | {"shared": "\n".join(each.item for each in shared)}


def _find_section(field: Schema, path: str = "") -> tuple[str, str] | None:
    """Return the section that a key takes, and the path to it: `.*` within a list or mapping."""
    if "$ref" in field:
        return field["$ref"].rpartition("/")[2], path
    inner = [(each, path) for each in field.get("anyOf", ())]
    inner += [(field.get(key), f"{path}.*") for key in ("items", "additionalProperties")]
    found = (_find_section(each, where) for each, where in inner if isinstance(each, dict))
    return max(filter(None, found), key=lambda section: len(section[1]), default=None)


def _list_choices(field: Schema) -> list[str]:
    inner = [*field.get("anyOf", ()), field.get("items")]
    found = (_list_choices(each) for each in inner if each)
    return field.get("enum") or next(filter(None, found), [])


def _format_default(field: Schema) -> str:
    default = field.get("default")
    if isinstance(default, list) and len(default) == 1:
        [default] = default
    if isinstance(default, dict) or default in (None, "", []):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _list_keys(section: Schema, sections: Schema, prefix: str = "") -> Iterator[tuple[str, ...]]:
    """Yield each key with its default and meaning, and then the keys of the section below it."""
    for key, field in section["properties"].items():
        name, path = _find_section(field) or ("", "")
        has_keys_below = name and name not in _OWN_TABLE
        nearest = sections[name] if has_keys_below else section
        meaning = _as_markdown(field.get("description") or nearest["description"])
        if choices := _list_choices(field):
            meaning += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
        default = "required" if key in section.get("required", ()) else _format_default(field)
        if name == "Selector" and "description" in field:
            meaning += " [Selectors](#selectors)."
        yield f"`{prefix}{key}`", default, meaning
        if has_keys_below:
            yield from _list_keys(sections[name], sections, f"{prefix}{key}{path}.")


def _format_keys(section: Schema, sections: Schema) -> str:
    """Return a table, in which neighbours with the same default and meaning share a row."""
    groups = itertools.groupby(_list_keys(section, sections), lambda row: row[1:])
    rows = ((", ".join(row[0] for row in group), *rest) for rest, group in groups)
    return _format_table(["key", "default", "meaning"], rows)


def matrix_parts() -> dict[str, str]:
    """Return the tables of the file's and a suite's keys, and the list of a selector's."""
    schema = MatrixFile.model_json_schema()
    sections = schema["$defs"]
    return {
        "keys": _format_keys(schema, sections),
        "suite": _format_keys(sections["Suite"], sections),
        "selector": ", ".join(f"`{key}`" for key in sections["Selector"]["properties"]) + ".",
    }


def fill(text: str, parts: dict[str, str]) -> str:
    """Return a page with each part in its place. A part without one, or the reverse, is refused."""
    if unmatched := set(_PART.findall(text)) ^ set(parts):
        marks = ", ".join(f"<!--generated:{name}-->" for name in sorted(unmatched))
        raise ValueError(f"add or delete these parts, each closed by a line <!--end-->: {marks}")
    return _PART.sub(lambda m: f"<!--generated:{m[1]}-->\n\n{parts[m[1]]}\n\n<!--end-->", text)


def current_pages() -> dict[Path, str]:
    """Return the text that each page should have."""
    pages = {REFERENCE / "commands.md": command_parts(), REFERENCE / "matrix.md": matrix_parts()}
    return {page: fill(page.read_text("utf-8"), parts) for page, parts in pages.items()}


def main() -> None:
    for page, text in current_pages().items():
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
