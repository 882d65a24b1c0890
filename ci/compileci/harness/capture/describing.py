"""Tell the controller what compiling a test group would add, so that it can spend its time well."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from compileci.harness import stash_keys
from compileci.harness.capture.noted_group import NotedGroup
from compileci.protocol.changes import Changes, Piece
from compileci.protocol.events import GroupNoted


class GroupDescriber:
    """Journals a `GroupNoted` for each group. Make it before a test can mock the file system."""

    def __init__(self, config: pytest.Config) -> None:
        listed = json.loads(Path(config.option.compileci_changes).read_bytes())
        self._changes: Changes = {f: [Piece(*each) for each in of] for f, of in listed.items()}
        self._changed_file = functools.cache(self._find_changed_file)
        self._config = config

    def send(self, group: NotedGroup, item: pytest.Item) -> None:
        """Describe a group whose calls have been chosen. `item` is one of its tests."""
        # A line counts apart in a call that raises, as such a call shows no graph breaks.
        features = {
            (call.budget_key, feature)
            for calls in group.chosen.values()
            for call in calls
            for feature in call.profile.features
        }
        changed: dict[str, list[int]] = defaultdict(list)
        nearby: dict[str, list[int]] = defaultdict(list)
        for key, line in features:
            if isinstance(line, tuple) and (file := self._changed_file(line[0])):
                for piece in self._pieces_at(file, line[1] or 0):
                    found = changed if piece.is_exact else nearby
                    found[f"{file}:{piece.definition}"].append(_hash((key, line)))
        has_checks = any(notes.uses_the_fixture for notes in group.notes.values())
        event = GroupNoted(
            counts={test: _counts_if_left_out(group, test) for test in group.notes},
            features=list(map(_hash, features)),
            changed=changed,
            nearby=nearby,
            is_required=has_checks or self._is_edited(item),
        )
        self._config.stash[stash_keys.SEND](event)

    def _is_edited(self, item: pytest.Item) -> bool:
        """Return whether a test is new or has changed."""
        function = inspect.unwrap(getattr(item, "function", print))
        code = getattr(inspect.unwrap(getattr(function, "place_as", function)), "__code__", None)
        if not (code and (file := self._changed_file(code.co_filename))):
            return False
        return any(piece.is_exact for piece in self._pieces_at(file, code.co_firstlineno))

    def _pieces_at(self, file: str, line: int) -> list[Piece]:
        return [piece for piece in self._changes[file] if piece.first <= line <= piece.last]

    def _find_changed_file(self, name: str) -> str | None:
        """Return the changed file that some code comes from, also through an installed copy."""
        _, is_installed, inside = name.rpartition("-packages/")
        if is_installed:
            return next((file for file in self._changes if file.endswith(f"/{inside}")), None)
        return real if (real := os.path.realpath(name)) in self._changes else None


def _counts_if_left_out(group: NotedGroup, test: str) -> dict[str, dict[str, int]]:
    left_out = Counter(call.subject for call in group.chosen[test])
    return {
        subject: dict(counts + Counter(left_out=left_out[subject]))
        for subject, counts in group.notes[test].counts.items()
    }


def _hash(feature: object) -> int:
    """Hash a feature alike in every process."""
    return int.from_bytes(hashlib.sha1(ascii(feature).encode()).digest()[:6], "big")
