"""The keys under which the plugins leave things for each other, on a test or on pytest's config."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

from compileci.protocol.counts import Metadata
from compileci.protocol.events import Event
from compileci.protocol.keys import Mode
from compileci.protocol.launch import LaunchSettings
from compileci.protocol.requests import Answer

if TYPE_CHECKING:  # these import torch
    from compileci.harness.capture.subjects.patterns import SubjectSearch
    from compileci.harness.checks.checker import Checker
    from compileci.harness.runners.dynamo_hooks import CompilerActivity
    from compileci.harness.standalone.saving import CallSaver
    from compileci.harness.worker.entry_recorder import EntryRecorder

#: On a test: its `Checker`, if it has needed one.
CHECKER: pytest.StashKey[Checker] = pytest.StashKey()
#: On a test: how its chosen calls run. Only with one does it get a key.
MODE: pytest.StashKey[Mode] = pytest.StashKey()
#: On a test: by subject, the counts of its calls.
CALLS: pytest.StashKey[dict[str, dict[str, int]]] = pytest.StashKey()
#: On a test: what a command such as `graphs` or `repro` has asked for.
ANSWER: pytest.StashKey[Answer] = pytest.StashKey()
#: On the config: what the `compile` patterns match, if there are any.
SEARCH: pytest.StashKey[SubjectSearch] = pytest.StashKey()
#: On the config: by test, its group, if its id does not give that.
GROUPS: pytest.StashKey[dict[str, str]] = pytest.StashKey()
#: On the config: a callback that is told, again and again, how many tests the eager pass has run.
EAGER_PROGRESS: pytest.StashKey[Callable[[int], None]] = pytest.StashKey()
#: On the config: a callback that journals an event.
SEND: pytest.StashKey[Callable[[Event], None]] = pytest.StashKey()
#: On the config: `LastWords.note_subjects`.
NOTE_SUBJECTS: pytest.StashKey[Callable[[list[tuple[str, str]]], None]] = pytest.StashKey()
#: On the config: the tests that need something which the cell does not have.
UNFIT: pytest.StashKey[list[str]] = pytest.StashKey()
#: On the config: the graphs that this process has made and run.
ACTIVITY: pytest.StashKey[CompilerActivity] = pytest.StashKey()
#: On the config: the saver, if calls are to be written to disk and not compiled.
SAVER: pytest.StashKey[CallSaver] = pytest.StashKey()
#: On the config: the maker of entries, in a pytest that the controller has started.
RECORDER: pytest.StashKey[EntryRecorder] = pytest.StashKey()
#: On the config: the controller's settings, if it has started this pytest.
SETTINGS: pytest.StashKey[LaunchSettings] = pytest.StashKey()
#: On a test: what the two passes add to the `metadata` of its entry.
METADATA: pytest.StashKey[Metadata] = pytest.StashKey()
#: On the config: see `Collected.ties`.
TIES: pytest.StashKey[dict[str, str]] = pytest.StashKey()
