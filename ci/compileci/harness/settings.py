"""The plugin's options, and the objects that are made from them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import pytest

from compileci.harness import notes
from compileci.harness.spec import SHAPES, CompileConfig, Tolerance

if TYPE_CHECKING:
    from compileci.harness.check import Checker


def add_options(parser: pytest.Parser) -> None:
    """All of them start with `--compileci-`, so that none collides with a project's own."""
    group = parser.getgroup("compileci")

    def add(name: str, text: str, **more: object) -> None:
        group.addoption(f"--compileci-{name}", help=text, **more)

    def add_many(name: str, text: str, metavar: str) -> None:
        add(name, f"{text} (may be repeated)", action="append", default=[], metavar=metavar)

    add("config", "such as compile-inductor-dynamic, script, trace or export", metavar="NAME")
    add("backend", "without a config: the backend", default=CompileConfig.backend)
    add("shapes", "without a config: the shapes", default=CompileConfig.shapes, choices=SHAPES)
    add("fullgraph", "without a config: allow no graph break", action="store_true")
    add("device", "the device of the tensor arguments", default="cpu")
    add_many("compile", "compare the tests' own calls of these functions with eager", "PATTERN")
    add("max-compiles", "signatures compiled for one function and test", type=int, default=8)
    add_many("tolerance", "an object of pattern, atol, rtol, reason and dtypes", "JSON")
    add_many("operator", "what a suite of operators should cover", "PATTERN")
    add("launch", "set by `compileci run`")
    add("probe", "set by `compileci graphs`, `blame` and `repro`")


def config_of(config: pytest.Config) -> CompileConfig:
    """The config that the options ask for."""
    option = config.option
    if not option.compileci_config:
        return CompileConfig(
            backend=option.compileci_backend,
            shapes=option.compileci_shapes,
            fullgraph=option.compileci_fullgraph,
        )
    try:
        return CompileConfig.named(option.compileci_config)
    except ValueError as error:
        raise pytest.UsageError(f"--compileci-config: {error}") from None


def checker(item: pytest.Item) -> Checker:
    """A test's one Checker."""
    from compileci.harness.check import Checker, ToleranceRule

    if notes.CHECKER not in item.stash:
        option = item.config.option
        rules = [
            ToleranceRule(
                rule.pop("pattern"), dtypes=rule.pop("dtypes", ()), tolerance=Tolerance(**rule)
            )
            for rule in map(json.loads, option.compileci_tolerance)
        ]
        made = Checker(config_of(item.config), option.compileci_device, tolerances=rules)
        item.stash[notes.CHECKER] = made
    found: Checker = item.stash[notes.CHECKER]
    return found
