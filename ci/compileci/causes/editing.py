"""Change the list in known_failures.yaml, and leave every other character of the file as it was.

A round-trip library would indent, quote and wrap the user's entries anew.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from compileci.causes import known
from compileci.causes.accepted import Accepted
from compileci.common.yamlfile import TextLoader

#: A start, an end, and the text that replaces the characters between them.
_Replacement = tuple[int, int, str]


@dataclass(frozen=True)
class _Span:
    """The characters at which a value is written. For an alias, `node` is what it stands for."""

    start: int
    end: int
    node: yaml.Node
    is_alias: bool
    children: list[_Span] = field(default_factory=list)

    def value_of(self, key: str) -> tuple[_Span, _Span] | None:
        """Return a key of this mapping and its value, or None."""
        pairs = zip(self.children[::2], self.children[1::2], strict=False)
        return next(((k, v) for k, v in pairs if k.node.value == key), None)

    @property
    def is_in_brackets(self) -> bool:
        """Return whether this is a list in [ ], or a mapping in { }."""
        return isinstance(self.node, yaml.CollectionNode) and bool(self.node.flow_style)

    def aliases(self) -> list[_Span]:
        """Return the aliases in this value, at any depth."""
        return [self] if self.is_alias else [a for child in self.children for a in child.aliases()]


class _Locator(TextLoader):
    """A loader that finds the span of every value.

    A node's own marks mislead: an alias has its anchor's, and a block takes later comments.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text
        self.spans: list[_Span] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        siblings, self.spans = self.spans, []
        node: Any = super().compose_node(parent, index)
        children, self.spans = self.spans, siblings
        start, is_alias = event.start_mark.index, isinstance(event, yaml.AliasEvent)
        if is_alias or isinstance(node, yaml.ScalarNode):
            end = start + len(self._text[start : event.end_mark.index].rstrip())
        else:
            end = node.end_mark.index if node.flow_style else children[-1].end
        siblings.append(_Span(start, end, node, is_alias, children))
        return node


class _Dumper(yaml.SafeDumper):
    """A dumper that writes each item of `accepted` on one line."""

    def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> Any:
        is_an_item = mapping.keys() <= Accepted.model_fields.keys()
        return super().represent_mapping(tag, mapping, flow_style or is_an_item)


def edit_entries(
    content: bytes,
    dropped: Collection[int],
    added: list[dict[str, Any]],
    reason: str,
    causes: Mapping[int, list[str]] | None = None,
) -> bytes:
    """Drop entries or give them other causes, by their index, and add others.

    `reason` goes where an entry's is empty.
    """
    encoding = yaml.reader.Reader(content).encoding or "utf-8"
    text = content.decode(encoding)
    newline = "\r\n" if "\r\n" in text else "\n"
    locator = _Locator(text)
    locator.get_single_node()
    root = locator.spans[0] if locator.spans else None
    found = root.value_of("failures") if root else None
    if root is None or found is None:
        changes = [_add_list(text, root, added)]
    elif root.is_in_brackets or (found[1].is_in_brackets and found[1].children):
        changes = _edit_flow_list(found[1], dropped, added)
    else:
        changes = _edit_block_list(text, *found, dropped, added)
    if found:
        changes += _edit_kept_entries(locator, found[1].children, dropped, reason, causes or {})
    for start, end, new in sorted(changes, reverse=True):
        text = text[:start] + new.replace("\n", newline) + text[end:]
    return text.encode(encoding)


def _add_list(text: str, root: _Span | None, added: list[dict[str, Any]]) -> _Replacement:
    """Add the key `failures` to a file that lacks it."""
    if root and root.is_in_brackets:
        pair = f'"failures": {_dump_inline(added)}'
        return root.start + 1, root.start + 1, f"{pair}, " if root.children else pair
    lines = f"failures:\n{_dump_block_list(added, 2)}"
    if root and root.children:
        return _insert_below(text, root.end, _indent(lines, root.node.start_mark.column))
    return _insert_below(text, len(text), f"version: {known.FORMAT}\n{lines}")


def _edit_block_list(
    text: str, key: _Span, listed: _Span, dropped: Collection[int], added: list[dict[str, Any]]
) -> list[_Replacement]:
    """Drop and add entries in a list that is written with dashes, or is empty."""
    entries = listed.children
    if not entries:  # `[ ]`, `null` or nothing
        lines = _dump_block_list(added, key.node.start_mark.column + 2)
        colon = text.index(":", key.end) + 1
        return [(colon, listed.end, ""), _insert_below(text, listed.end, lines)]
    dashes = [_line_of_dash(text, entry) for entry in entries]
    changes = [(dashes[i], _next_line(text, entries[i].end), "") for i in dropped]
    if added:
        indent = text.index("-", dashes[0]) - dashes[0]
        changes.append(_insert_below(text, listed.end, _dump_block_list(added, indent)))
    return changes


def _edit_flow_list(
    listed: _Span, dropped: Collection[int], added: list[dict[str, Any]]
) -> list[_Replacement]:
    """Drop and add entries in a list that is written in brackets."""
    entries = listed.children
    if not entries:
        return [(listed.start, listed.end, _dump_inline(added))]
    changes: list[_Replacement] = []
    for index in dropped:
        entry = entries[index]
        limit = entries[index + 1].start if index + 1 < len(entries) else listed.end - 1
        changes.append((entry.start, limit, ""))
    new = ", ".join(map(_dump_inline, added))
    if len(entries) - 1 in dropped:
        changes.append((listed.end - 1, listed.end - 1, new))
    elif added:
        changes.append((entries[-1].end, entries[-1].end, f", {new}"))
    return changes


def _edit_kept_entries(
    locator: _Locator,
    entries: list[_Span],
    dropped: Collection[int],
    reason: str,
    causes: Mapping[int, list[str]],
) -> list[_Replacement]:
    """Replace causes, fill in empty reasons, and write out the aliases whose anchors leave."""
    gone = [range(entries[index].start, entries[index].end) for index in dropped]
    changes = [_replace_cause(entries[index], texts) for index, texts in causes.items()]
    replaced = [range(start, end) for start, end, _ in changes]
    gone += replaced
    for entry in (entry for index, entry in enumerate(entries) if index not in dropped):
        for alias in entry.aliases():
            is_replaced = any(alias.start in part for part in replaced)
            if any(alias.node.start_mark.index in part for part in gone) and not is_replaced:
                value = locator.construct_object(alias.node, deep=True)
                changes.append((alias.start, alias.end, _dump_inline(value)))
        _, given = entry.value_of("reason") or (None, None)
        if reason and given and not (given.node.value or given.is_alias):
            space = " " if given.start == given.end else ""
            changes.append((given.start, given.end, space + _dump_inline(reason)))
    return changes


def _replace_cause(entry: _Span, texts: list[str]) -> _Replacement:
    value = _dump_inline(texts[0] if len(texts) == 1 else texts)
    if found := entry.value_of("cause"):
        return found[0].end, found[1].end, f": {value}"
    if not entry.children:  # the whole entry is an alias, which reading it back will show
        return entry.start, entry.start, ""
    first = entry.children[0]  # its cause is merged in from another entry
    separator = ", " if entry.is_in_brackets else "\n" + " " * first.node.start_mark.column
    return first.start, first.start, f"cause: {value}{separator}"


def _line_of_dash(text: str, entry: _Span) -> int:
    """Return the start of the line with an entry's dash. The entry may begin on a later one."""
    start = text.rfind("\n", 0, entry.start) + 1
    while start and not text[start:].lstrip(" ").startswith("-"):
        start = text.rfind("\n", 0, start - 1) + 1
    return start


def _next_line(text: str, index: int) -> int:
    return text.find("\n", index) + 1 or len(text)


def _insert_below(text: str, index: int, lines: str) -> _Replacement:
    """Insert lines after the line that has this index."""
    at = _next_line(text, index)
    ends_a_line = text[:at].lstrip("\ufeff")[-1:] in ("", "\n")
    return at, at, lines if ends_a_line else f"\n{lines}"


def _dump_block_list(entries: list[dict[str, Any]], indent: int) -> str:
    plain = json.loads(json.dumps(entries))  # so that nothing is written as an alias
    text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    return _indent(text, indent)


def _indent(lines: str, indent: int) -> str:
    return "".join(f"{' ' * indent}{line}\n" for line in lines.removesuffix("\n").split("\n"))


def _dump_inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
