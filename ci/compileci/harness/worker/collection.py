"""Tell the controller what a worker has collected, on which build, and whether the checks work."""

from __future__ import annotations

import importlib
import os
import sys
import traceback

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.checks import per_test
from compileci.harness.runtime import isolation
from compileci.harness.worker import entries, facts
from compileci.harness.worker.channel import Channel
from compileci.harness.worker.imports import ImportReporter
from compileci.protocol import events
from compileci.protocol.groups import ORDERING_MARKERS, unit_of


def report_collection(
    config: pytest.Config,
    channel: Channel,
    imports: ImportReporter,
    items: list[pytest.Item],
    before_deselection: list[str],
) -> None:
    """Journal the imports so far, and then the collection with the result of the self-test."""
    packages, build = channel.settings.describe, None
    if packages and os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
        with isolation.quietly():
            runtime = options.compile_config(config).traits.packages
            build = facts.describe_build(packages, config.option.compileci_device, runtime)
    imports.report_new()
    tests = [item.nodeid for item in items]
    accounted_for = {*tests, *config.stash.get(stash_keys.UNFIT, ())}
    whole_files = {item.nodeid.partition("::")[0] for item in items if _is_ordered(item)}
    ties = config.stash[stash_keys.TIES] = _find_ties(config, items, whole_files)
    has_device = not build or build.device_present
    channel.send(
        events.Collected(
            tests=tests,
            whole_files=sorted(whole_files),
            ties=ties,
            groups=config.stash.get(stash_keys.GROUPS, {}),
            positional=list(config.option.file_or_dir),
            deselected=[test for test in before_deselection if test not in accounted_for],
            facts=build,
            self_test=_run_self_test(config, channel, items) if has_device else None,
        )
    )


def _run_self_test(
    config: pytest.Config, channel: Channel, items: list[pytest.Item]
) -> events.SelfTestFailure | None:
    """Run the self-test if it is due, and return its failure.

    Every worker runs it, since each must import the compiler for its first test anyway. One that
    replaces a dead worker finds the order written, and does not.
    """
    if not (items and channel.settings.self_test) or channel.folder.order.exists():
        return None
    is_later = channel.settings.is_a_later_suite
    could_be_off = "torch._dynamo" in sys.modules or any(map(os.getenv, events.TURNING_OFF))
    if is_later and not could_be_off:
        return None
    has_checks = config.option.compileci_compile or any(
        "compile_check" in getattr(item, "fixturenames", ()) for item in items
    )
    try:
        with isolation.quietly(), isolation.isolated():
            if not (has_checks or hasattr(importlib.import_module("torch"), "compile")):
                return None
            from compileci.harness.checks import self_test

            device, activity = config.option.compileci_device, per_test.get_activity(config)
            return self_test.run_self_test(
                options.compile_config(config), device, activity, briefly=is_later
            )
    except Exception as error:
        reason = f"the checks cannot be loaded: {type(error).__name__}: {error}"
        return events.SelfTestFailure(reason, entries.clip(traceback.format_exc()))


def _is_ordered(item: pytest.Item) -> bool:
    """Return whether a marker makes a test rest on earlier ones of its file."""
    return any(mark.name in ORDERING_MARKERS for mark in item.iter_markers())


def _find_ties(
    config: pytest.Config, items: list[pytest.Item], whole_files: set[str]
) -> dict[str, str]:
    """Return, by test, the `xdist_group` that it must run in.

    That is also so for the rest of a marked test's unit. Groups that share a unit become one.
    """
    groups, keeps = config.stash.get(stash_keys.GROUPS, {}), bool(config.option.compileci_compile)
    units = {i: unit_of(i.nodeid, whole_files, groups, keeps_groups=keeps) for i in items}
    merged_into: dict[str, str] = {}

    def find(name: str) -> str:
        while name in merged_into:
            name = merged_into[name]
        return name

    for item, unit in units.items():
        for mark in item.iter_markers("xdist_group"):
            name = next(iter(mark.args), mark.kwargs.get("name", "default"))
            if (own := find(unit)) != (group := find(f"@{name}")):
                merged_into[own] = group
    return {item.nodeid: find(unit) for item, unit in units.items() if unit in merged_into}
