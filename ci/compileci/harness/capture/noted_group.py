"""Hold the notes of a test group, and choose its calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

import pytest

from compileci.harness import options
from compileci.harness.capture import choice
from compileci.harness.capture.notes import BudgetKey, CandidateCall, TestNotes
from compileci.protocol.config import CompileConfig

#: The id of a test, and one of its calls.
_TestCall = tuple[str, CandidateCall]


@dataclass
class NotedGroup:
    """The cases of one test function that run in a row, with their notes and chosen calls.

    Each dict is keyed by the id of a test.
    """

    notes: dict[str, TestNotes] = field(default_factory=dict)
    chosen: dict[str, list[CandidateCall]] = field(default_factory=lambda: defaultdict(list))
    #: The errors of the tests that the eager pass gave no notes of.
    errors: dict[str, Exception] = field(default_factory=dict)


def choose_in_group(group: NotedGroup, pytest_config: pytest.Config) -> None:
    """Choose a group's calls, and enter all the others in the ledger."""
    config = options.compile_config(pytest_config)
    in_place = config.runs_in_place(pytest_config.option.compileci_device)
    lacks_second_order = in_place and "second_order" not in config.abilities
    by_budget: dict[BudgetKey, list[_TestCall]] = defaultdict(list)
    for test, notes in group.notes.items():
        for call in notes.candidates:
            if call.requires_grad and notes.second_order and lacks_second_order:
                notes.counts[call.subject]["second_order"] += 1
            else:
                by_budget[call.budget_key].append((test, call))
    compiled: dict[BudgetKey, set[Hashable]] = defaultdict(set)
    for budget_key, calls in by_budget.items():
        chosen = _choose_within_budget(calls, config, pytest_config.option.compileci_max_compiles)
        for test, call in chosen:
            group.chosen[test].append(call)
            compiled[budget_key] |= call.profile.features
        for test, call in set(calls).difference(chosen):
            group.notes[test].passed_over[budget_key, call.profile.features] += 1
    for notes in group.notes.values():
        otherwise = "second_order" if notes.second_order else "not_recorded"
        for (budget_key, features), number in notes.passed_over.items():
            is_covered = features <= compiled[budget_key]
            reason = "over_budget" if is_covered else otherwise
            counts = notes.counts[budget_key.subject]
            counts["raised" if budget_key.raised else reason] += number


def _choose_within_budget(
    calls: list[_TestCall], config: CompileConfig, compiles: int
) -> list[_TestCall]:
    """Return the calls to compile among those that share one budget."""
    profiled = ((call.profile, (test, call)) for test, call in calls)
    chosen = choice.choose_calls(profiled, compiles)
    if config.traits.is_slow_for_repeats:
        return list({call.profile: (test, call) for test, call in chosen[::-1]}.values())
    return chosen
