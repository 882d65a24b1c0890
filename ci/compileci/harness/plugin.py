"""The pytest plugin. An installed compileci loads it by itself; `compileci run` uses `-p`."""

from __future__ import annotations

import json
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.spec import NEEDS
from compileci.protocol.requests import Question

if TYPE_CHECKING:
    from compileci.harness.checks.checker import Checker


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    options.config_of(config)
    config.addinivalue_line(
        "markers", f"compileci_needs(*words): collect it only where the cell has {', '.join(NEEDS)}"
    )
    if config.option.compileci_launch is None:
        return
    # These need pytest-json-report and pytest-xdist, which plain pytest may be without.
    from compileci.harness.worker.channel import Channel
    from compileci.harness.worker.coordinator import Coordinator
    from compileci.harness.worker.worker import Worker

    channel = Channel(Path(config.option.compileci_launch))
    channel.guard()
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Coordinator(channel))
    if hasattr(config, "workerinput") or not config.option.tx or config.option.collectonly:
        config.pluginmanager.register(Worker(channel, config))
        if config.option.compileci_probe:
            from compileci.harness.diagnose.plugin import Diagnosis

            question = Question(**json.loads(config.option.compileci_probe))
            config.pluginmanager.register(Diagnosis(question))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    yield
    has = options.config_of(config).abilities
    if config.option.compileci_device != "cpu":
        has.add("accelerator")
    unfit = {item: None for item in items if not _needs(item) <= has}
    if unfit:
        config.hook.pytest_deselected(items=list(unfit))
        items[:] = [item for item in items if item not in unfit]
    if config.option.compileci_compile and items:
        _watch(config)


def _needs(item: pytest.Item) -> set[str]:
    words = {word for mark in item.iter_markers("compileci_needs") for word in mark.args}
    if unknown := words.difference(NEEDS):
        raise pytest.UsageError(f"{item.nodeid} needs {unknown}; choose from {', '.join(NEEDS)}")
    return words


def _watch(config: pytest.Config) -> None:
    """After the collection, so that the project's conftest has set up its imports."""
    from compileci.harness.capture import patterns
    from compileci.harness.capture.replay import Replay

    try:
        matches = patterns.matches(config.option.compileci_compile)
    except patterns.PatternError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[stash_keys.MATCHES] = matches
    config.pluginmanager.register(Replay(config, matches.subjects))


@pytest.fixture
def compile_check(request: pytest.FixtureRequest) -> Checker:
    """Check a function under the cell's config: `compile_check(f, [Call(x), Call(y)])`."""
    return options.checker(request.node)
