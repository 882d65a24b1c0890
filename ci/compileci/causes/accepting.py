"""Edit known_failures.yaml after a run, leaving every other line of it as it was."""

from __future__ import annotations

import codecs
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import yaml
from packaging.version import Version

from compileci.causes import known
from compileci.causes.cause import causes_of
from compileci.causes.known import KnownFailure
from compileci.common.errors import UsageError
from compileci.common.yamlfile import Document
from compileci.results.folding import CellRun

_PLACEHOLDER = "still to be written"


@dataclass
class Edit:
    """The new content of the file, and what changed."""

    content: bytes
    added: list[str] = field(default_factory=list)
    dropped: list[KnownFailure] = field(default_factory=list)
    #: Entries that passed here, and are kept for the cells or versions that did not run.
    kept: list[KnownFailure] = field(default_factory=list)


def accept(
    name: str, content: bytes, runs: list[CellRun], scope: Iterable[tuple[str, str]], *, force: bool
) -> Edit:
    """Add an entry for each unexpected cause, and drop those that now pass.

    `scope` has every cell of the matrix with its torch version. An entry is dropped only if it
    passed in all of those that it applies to, or with `force` in all that ran.
    """
    document = Document.parse(name, content)
    entries = _entries(document)
    edit = Edit(content)
    ran = {run.name for run in runs}
    others = [(cell, torch) for cell, torch in scope if cell not in ran]
    obsolete = []
    for index, entry in enumerate(entries):
        if _passes(entry, runs):
            needed = not force and any(entry.applies(cell, torch) for cell, torch in others)
            (edit.kept if needed else edit.dropped).append(entry)
            obsolete += [] if needed else [index]
    additions = _additions(entries, runs)
    edit.added = [str(addition["cause"]) for addition in additions]
    if additions or obsolete:
        edit.content = _rewritten(document, content, obsolete, additions)
        if len(_entries(Document.parse(name, edit.content))) != len(entries) - len(obsolete) + len(
            additions
        ):
            raise UsageError(f"{name} is laid out in a way that cannot be edited safely")
    return edit


def _entries(document: Document) -> list[KnownFailure]:
    """The entries, those of an earlier `accept` that still lack their reason included."""
    data = document.data
    if isinstance(data, dict) and isinstance(listed := data.get("failures"), list):
        filled = [
            e | {"reason": e.get("reason") or _PLACEHOLDER} if isinstance(e, dict) else e
            for e in listed
        ]
        document = Document(document.name, document.root, data | {"failures": filled})
    return document.validate(known.KnownFailures).failures


def _torch(run: CellRun) -> str | None:
    return run.build.torch if run.build else None


def _passes(entry: KnownFailure, runs: list[CellRun]) -> bool:
    """Whether every test that it names ran and passed, wherever it applies."""
    applying = [run for run in runs if entry.applies(run.name, _torch(run))]
    for run in applying:
        named = {test: result for test, result in run.results.items() if entry.names(test)}
        whole = not (run.header and run.header.pytest_args) or named.keys() >= set(entry.tests)
        if not (
            named and whole and run.complete and all(r.status == "passed" for r in named.values())
        ):
            return False
    return bool(applying) and not entry.is_graph_break


def _additions(entries: list[KnownFailure], runs: list[CellRun]) -> list[dict[str, object]]:
    found: dict[str, list[tuple[str, CellRun]]] = defaultdict(list)
    for run in runs:
        applying = [entry for entry in entries if entry.applies(run.name, _torch(run))]
        for test, result in run.results.items():
            for cause in known.unexcused(applying, test, causes_of(result)):
                if cause.mismatch or not result.passed_on_retry:
                    found[cause.text].append((test, run))
    return [
        {
            "tests": sorted({test for test, _ in places}),
            "cells": sorted({run.name for _, run in places}),
            **_versions(_torch(run) for _, run in places),
            "cause": cause,
            "reason": "",
        }
        for cause, places in sorted(found.items())
    ]


def _versions(seen: Iterable[str | None]) -> dict[str, str]:
    releases = sorted({Version(Version(version).base_version) for version in seen if version})
    if len(releases) > 1:
        return {"torch": f">={releases[0]},<={releases[-1]}"}
    return {"torch": f"=={releases[0]}"} if releases else {}


def _rewritten(
    document: Document, content: bytes, obsolete: list[int], additions: list[dict[str, object]]
) -> bytes:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{document.name} is UTF-16; save it as UTF-8 so that it can be edited")
    newline = "\r\n" if b"\r\n" in content else "\n"
    lines = content.decode().splitlines()
    pairs = document.root.value if document.root else []
    key, listed = next(((k, v) for k, v in pairs if k.value == "failures"), (None, None))
    items: list[yaml.Node] = listed.value if isinstance(listed, yaml.SequenceNode) else []
    indent = "  "
    if key is None:
        lines += ["failures:"] if pairs else [f"version: {known.FORMAT}", "failures:"]
        end = len(lines)
    elif not items or listed is None:
        lines[key.start_mark.line] = lines[key.start_mark.line].replace(" []", "")
        end = key.start_mark.line + 1
    elif listed.flow_style:
        raise UsageError(
            f"{document.name}: write `failures` with a dash for each entry, not in [ ]"
        )
    else:
        indent, end = " " * listed.start_mark.column, _last_line(items[-1]) + 1
    text = (
        yaml.safe_dump(additions, sort_keys=False, allow_unicode=True, width=1000)
        if additions
        else ""
    )
    lines[end:end] = [indent + line for line in text.splitlines()]
    for index in reversed(obsolete):
        first = items[index].start_mark.line
        while not lines[first].lstrip().startswith("-"):
            first -= 1
        del lines[first : _last_line(items[index]) + 1]
    return (newline.join(lines) + newline).encode()


def _last_line(node: yaml.Node) -> int:
    """A block ends where the next thing starts, so its own end would take that one's comments."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _last_line(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.line - (node.end_mark.column == 0))
