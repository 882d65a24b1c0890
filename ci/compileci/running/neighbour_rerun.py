"""Find out whether a test did otherwise only because the tests before it were left out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from compileci.protocol.events import Entry
from compileci.protocol.groups import group_of
from compileci.results.outcomes import result_of


@dataclass(frozen=True)
class NeighbourRerun:
    """Runs doubtful tests again after their neighbours, and does as little for that as it can."""

    #: Runs tests in one new process, compiles none of the second collection, and gives the entries.
    run: Callable[[list[str], Collection[str]], dict[str, Entry]]
    #: The doubtful attempts.
    attempts: Mapping[str, Entry]
    #: See `Collected.groups`.
    groups: Mapping[str, str]
    #: The tests that have had lasting effects. They run again only if nothing else helps.
    with_effects: Collection[str]
    #: The tests that were compiled beside the doubtful ones.
    compiled: Collection[str]

    def in_sequences(self, sequences: list[list[str]]) -> dict[str, Entry]:
        """Return new attempts at the doubtful tests. A sequence is what one worker has run."""
        found: dict[str, Entry] = {}
        waiting = set(self.attempts)
        for sequence in sequences:
            if doubtful := [test for test in sequence if test in waiting]:
                found |= self._in_sequence(doubtful, sequence)
                waiting.difference_update(doubtful)
        return found

    def _in_sequence(self, doubtful: list[str], sequence: list[str]) -> dict[str, Entry]:
        groups = {group_of(test, self.groups) for test in doubtful}
        own = {test for test in sequence if group_of(test, self.groups) in groups}
        every = sequence[: max(place for place, test in enumerate(sequence) if test in own) + 1]
        harmless = [test for test in every if test in own or test not in self.with_effects]
        others = set(every) - own
        found = self._attempt(doubtful, harmless, others)
        if harmless != every and (stuck := [t for t in found if _has_stopped_eagerly(found[t])]):
            found |= self._attempt(stuck, every, others)
            harmless = every
        # The cause of such a failure may also be what an earlier test's compiled code has left.
        if mended := [test for test in found if _is_mended(self.attempts[test], found[test])]:
            found |= self._attempt(mended, harmless, others.difference(self.compiled))
        return found

    def _attempt(self, wanted: list[str], tests: list[str], plain: set[str]) -> dict[str, Entry]:
        entries = self.run(tests, plain)
        return {t: _in_place_of(self.attempts[t], entries[t]) for t in wanted if t in entries}


def _in_place_of(old: Entry, new: Entry) -> Entry:
    """Return the new attempt, with the old one's place in the order of its worker."""
    metadata = {k: v for k, v in new.get("metadata", {}).items() if k != "compileci_after"}
    after = {k: v for k, v in old.get("metadata", {}).items() if k == "compileci_after"}
    return new | {"metadata": metadata | after}


def _has_stopped_eagerly(entry: Entry) -> bool:
    result, metadata = result_of(entry), entry["metadata"]
    lacks_its_calls = "compileci_reenacted" in metadata and "compileci_effects" not in metadata
    return result.fails_eagerly or result.status == "skipped" or lacks_its_calls


def _is_mended(old: Entry, new: Entry) -> bool:
    """Return whether a test that failed only in the compiled pass has now run, and passed."""
    before = result_of(old)
    has_run = "compileci_reenacted" not in new["metadata"]
    return bool(
        before.failures and not before.fails_eagerly and has_run and not result_of(new).failures
    )
