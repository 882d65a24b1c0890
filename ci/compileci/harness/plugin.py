"""The pytest plugin. An installed compileci loads it by itself; `compileci run` uses `-p`."""

from __future__ import annotations

import json
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from compileci.harness import notes, settings
from compileci.harness.spec import NEEDS

if TYPE_CHECKING:
    from compileci.harness.check import Checker


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.add_options(parser)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    settings.config_of(config)
    config.addinivalue_line(
        "markers", f"compileci_needs(*words): collect it only where the cell has {', '.join(NEEDS)}"
    )
    if config.option.compileci_launch is None:
        return
    # These need pytest-json-report and pytest-xdist, which plain pytest may be without.
    from compileci.harness.coordinator import Coordinator
    from compileci.harness.launch import Launch
    from compileci.harness.worker import Worker

    launch = Launch(Path(config.option.compileci_launch))
    launch.guard()
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Coordinator(launch))
    if hasattr(config, "workerinput") or not config.option.tx or config.option.collectonly:
        config.pluginmanager.register(Worker(launch, config))
        if config.option.compileci_probe:
            from compileci.harness.probe import Probe

            config.pluginmanager.register(Probe(json.loads(config.option.compileci_probe)))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    yield
    has = settings.config_of(config).abilities
    has |= {"accelerator"} if config.option.compileci_device != "cpu" else set()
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
    from compileci.harness import patterns
    from compileci.harness.replay import Replay

    try:
        subjects = patterns.subjects(config.option.compileci_compile)
    except patterns.PatternError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[notes.WATCHED] = [subject.name for subject in subjects]
    config.pluginmanager.register(Replay(config, subjects))


@pytest.fixture
def compile_check(request: pytest.FixtureRequest) -> Checker:
    """Check a function under the cell's config: `compile_check(f, [Call(x), Call(y)])`."""
    return settings.checker(request.node)
