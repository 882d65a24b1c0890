"""Make each test's `Checker` from pytest's options. torch is imported only when one is needed."""

from __future__ import annotations

import inspect
import json
from typing import TYPE_CHECKING

import pytest

from compileci.harness import stash_keys
from compileci.harness.options import compile_config
from compileci.harness.spec import Tolerance
from compileci.protocol.events import ToleranceSetting

if TYPE_CHECKING:
    from compileci.harness.checks.checker import Checker
    from compileci.harness.keys.recorder import KeyRecorder
    from compileci.harness.runners.dynamo_hooks import CompilerActivity


def get_checker(item: pytest.Item) -> Checker:
    """Return the test's `Checker`, and make it if this is its first use."""
    from compileci.harness.checks.checker import Checker
    from compileci.harness.checks.graph_counter import digest_test
    from compileci.harness.checks.request import ToleranceRule

    if stash_keys.CHECKER not in item.stash:
        option = item.config.option
        rules = [
            ToleranceRule(
                given.pattern,
                Tolerance(atol=given.atol, rtol=given.rtol, reason=given.reason),
                given.dtypes,
            )
            for given in (
                ToleranceSetting(**json.loads(text)) for text in option.compileci_tolerance
            )
        ]
        item.stash[stash_keys.CHECKER] = Checker(
            compile_config(item.config),
            option.compileci_device,
            tolerances=rules,
            activity=get_activity(item.config),
            keys=_make_key_recorder(item),
            test=item.nodeid,
            test_code=digest_test(item),
            note_subjects=item.config.stash.get(stash_keys.NOTE_SUBJECTS, None),
        )
    return item.stash[stash_keys.CHECKER]


def _make_key_recorder(item: pytest.Item) -> KeyRecorder | None:
    """Return a recorder for the test's key, or None if the test gets no key.

    The key begins with the test's own code, which may ask anything of a compiled result.
    """
    if stash_keys.MODE not in item.stash or item.config.option.compileci_changes:
        return None
    from compileci.harness.keys import describing
    from compileci.harness.keys.recorder import KeyRecorder

    option, mode = item.config.option, item.stash[stash_keys.MODE]
    recorder = KeyRecorder(mode, option.compileci_device, option.compileci_timeout)
    function = inspect.unwrap(getattr(item, "function", print))
    recorder.add_call(describing.describe_code(getattr(function, "__code__", None)))
    return recorder


def get_activity(config: pytest.Config) -> CompilerActivity:
    """Return the process's one count of graphs. It is shared, as a graph may outlive its test."""
    from compileci.harness.runners.dynamo_hooks import CompilerActivity

    return config.stash.setdefault(stash_keys.ACTIVITY, CompilerActivity())
