"""The ways to run a function: a module for each kind of config, which `KINDS` names."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from compileci.harness.runners.base import Function, Runner
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.protocol.config import CompileConfig

#: A stack of runners' names. The top one replaces the cell's while `compileci blame` tries others.
_replacements: list[Sequence[str]] = []


def runner_types(config: CompileConfig) -> list[type[Runner]]:
    """Return the classes under each of which a function must agree with eager."""
    names = _replacements[-1] if _replacements else config.traits.runners
    return [pkgutil.resolve_name(f"{__name__}.{name}") for name in names]


def make_runners(
    function: Function, name: str, config: CompileConfig, activity: CompilerActivity
) -> list[Runner]:
    """Return new runners for a function, which have compiled nothing yet."""
    return [runner(function, name, config, activity) for runner in runner_types(config)]


@contextmanager
def replaced_by(names: Sequence[str]) -> Iterator[None]:
    """Use these runners, named as in `ConfigKind.runners`, whatever the config."""
    _replacements.append(names)
    try:
        yield
    finally:
        _replacements.pop()
