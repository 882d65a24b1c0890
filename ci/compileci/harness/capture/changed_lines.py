"""Look up, in the process that runs the tests, which code a change has touched."""

from __future__ import annotations

import functools
import json
import types
from collections import defaultdict
from pathlib import Path

from compileci.protocol.changes import Changes, Piece, find_changed_file


class ChangedLines:
    """The `Changes` of a run with a time limit. Make it before a test can mock the file system."""

    def __init__(self, listing: str) -> None:
        listed = json.loads(Path(listing).read_bytes())
        self._changes: Changes = {f: [Piece(*each) for each in of] for f, of in listed.items()}
        self._changed_file = functools.cache(functools.partial(find_changed_file, self._changes))
        self.has_changed = functools.cache(self._has_changed)
        self._globals = [
            (f"{file}:{piece.definition}", piece)
            for file, pieces in self._changes.items()
            for piece in pieces
            if piece.is_global
        ]
        #: By file and line of the code that has run, the places of the changes that it names.
        self._mentions: dict[tuple[str, int | None], set[str]] = defaultdict(set)

    def pieces(self, file: str, line: int | None = None) -> list[tuple[str, Piece]]:
        """Return the pieces of a file, or those at one line, each after its `file:line`."""
        changed = self._changed_file(file)
        return [
            (f"{changed}:{piece.definition}", piece)
            for piece in (self._changes[changed] if changed else ())
            if line is None or piece.first <= line <= piece.last
        ]

    def mentioned_at(self, file: str, line: int, subject: str) -> set[str]:
        """Return the `file:line` of each change that the function around a line names.

        Line 0 stands for the subject's own name.
        """
        if line:
            return self._mentions.get((file, line), set())
        names = subject.split(".")
        return {place for place, p in self._globals if p.name in names and not p.is_exact}

    def _has_changed(self, code: types.CodeType) -> bool:
        """Return whether a running function has changed, and note the changes that it names."""
        if places := {place for place, piece in self._globals if piece.name in code.co_names}:
            for _, _, line in code.co_lines():
                self._mentions[code.co_filename, line] |= places
        found = self.pieces(code.co_filename, code.co_firstlineno)
        return any(piece.is_exact and piece.name for _, piece in found)
