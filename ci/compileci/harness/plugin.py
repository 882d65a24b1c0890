"""The pytest plugin, loaded with `-p compileci.harness.plugin`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from compileci.harness.coordinator import Coordinator
from compileci.harness.launch import Launch
from compileci.harness.spec import SHAPES, CompileConfig
from compileci.harness.worker import CHECKER, Worker

if TYPE_CHECKING:
    from compileci.harness.check import Checker


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("compileci")
    group.addoption("--compileci-backend", default=CompileConfig.backend, help="compile backend")
    group.addoption("--compileci-shapes", default=CompileConfig.shapes, choices=list(SHAPES))
    group.addoption("--compileci-fullgraph", action="store_true", help="allow no graph break")
    group.addoption("--compileci-device", default="cpu", help="device of the tensor arguments")
    group.addoption("--compileci-launch", help="set by `compileci run`")


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.compileci_launch is None:
        return
    launch = Launch(Path(config.option.compileci_launch))
    launch.guard()
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Coordinator(launch))
    if hasattr(config, "workerinput") or not config.option.tx or config.option.collectonly:
        config.pluginmanager.register(Worker(launch, config))


@pytest.fixture
def compile_check(request: pytest.FixtureRequest) -> Checker:
    """Check a function under the cell's config: `compile_check(f, [Call(x), Call(y)])`."""
    from compileci.harness.check import Checker

    option = request.config.option
    config = CompileConfig(
        backend=option.compileci_backend,
        shapes=option.compileci_shapes,
        fullgraph=option.compileci_fullgraph,
    )
    checker = request.node.stash[CHECKER] = Checker(config, option.compileci_device)
    return checker
