"""Tell the controller what compiling a test group would add, so that it can spend its time well."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict

import pytest

from compileci.harness import stash_keys
from compileci.harness.calls.signatures import digest
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.noted_group import NotedGroup
from compileci.harness.capture.notes import CandidateCall
from compileci.protocol.events import GroupNoted


class GroupDescriber:
    """Journals a `GroupNoted` for each group."""

    def __init__(self, config: pytest.Config, context: PassContext) -> None:
        assert context.changes
        self._changes = context.changes
        self._config = config

    def send(self, group: NotedGroup, item: pytest.Item) -> None:
        """Describe a group whose calls have been chosen. `item` is one of its tests."""
        calls = [call for chosen in group.chosen.values() for call in chosen]
        # A line counts apart in a call that raises, as such a call shows no graph breaks.
        features = {(call.budget_key, each) for call in calls for each in call.profile.features}
        # Only where a subject has several calls can it need more graphs than on the base.
        counts = Counter(call.budget_key for call in calls)
        repeated = {key for key, count in counts.items() if count > 1}
        changed: dict[str, list[int]] = defaultdict(list)
        nearby: dict[str, list[int]] = defaultdict(list)
        naming: dict[str, list[int]] = defaultdict(list)
        for key, line in features:
            if not isinstance(line, tuple):
                continue
            pieces = self._changes.pieces(*line[:2])
            touched = [(place, changed if piece.is_exact else nearby) for place, piece in pieces]
            touched += [
                (at, naming) for at in self._changes.mentioned_at(line[0], line[1], key.subject)
            ]
            for place, found in touched:
                found[place].append(_hash((key, line)))
                found[place] += [_hash((key, place, "repeated"))] if key in repeated else []
        has_checks = any(notes.uses_the_fixture for notes in group.notes.values())
        event = GroupNoted(
            counts={test: _counts_if_left_out(group, test) for test in group.notes},
            features=sorted(map(_hash, features)),
            results={
                test: _hash_results(group.chosen[test])
                for test, notes in group.notes.items()
                if group.chosen[test] or notes.uses_the_fixture
            },
            changed=changed,
            nearby=nearby,
            naming=naming,
            is_required=has_checks or (bool(calls) and self._is_edited(item)),
        )
        self._config.stash[stash_keys.SEND](event)

    def _is_edited(self, item: pytest.Item) -> bool:
        """Return whether a test has changed, or more than imports and other tests in its files."""
        code = getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
        files = {str(item.path), code.co_filename if code else ""}
        pieces = (piece for file in files for _, piece in self._changes.pieces(file))
        return any(
            item.name.startswith(piece.name) or not piece.name.startswith("test")
            for piece in pieces
            if piece.is_exact
        )


def _hash_results(calls: list[CandidateCall]) -> dict[str, int]:
    return {
        f"{each.subject} {each.number}": _hash(each.result) for each in calls if not each.fixture
    }


def _counts_if_left_out(group: NotedGroup, test: str) -> dict[str, dict[str, int]]:
    left_out = Counter(call.subject for call in group.chosen[test])
    return {
        subject: dict(counts + Counter(left_out=left_out[subject]))
        for subject, counts in group.notes[test].counts.items()
    }


def _hash(feature: object) -> int:
    """Hash a feature alike in every process."""
    return int.from_bytes(digest(feature)[:6], "big")
