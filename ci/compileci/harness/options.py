"""Declare the plugin's options, and make a `CompileConfig` from them."""

from __future__ import annotations

import argparse
import dataclasses
import json

import pytest

from compileci.protocol.config import AXES, CompileConfig
from compileci.protocol.kinds import DYNAMO_KINDS, KINDS
from compileci.protocol.names import validate_pattern

_CONFIG: pytest.StashKey[CompileConfig] = pytest.StashKey()


def add_options(parser: pytest.Parser) -> None:
    """Add the options. All start with `--compileci-`, so none collides with a project's own."""
    group = parser.getgroup("compileci")

    def add(name: str, text: str, **more: object) -> None:
        group.addoption(f"--compileci-{name}", help=text, **more)

    def add_many(name: str, text: str, metavar: str, **more: object) -> None:
        add(name, f"{text} (may be repeated)", action="append", default=[], metavar=metavar, **more)

    others = ", ".join(kind for kind in KINDS if kind not in DYNAMO_KINDS)
    add("config", f"such as compile-inductor-dynamic, or one of {others}", metavar="NAME")
    for axis in AXES:
        text = axis.doc if axis.needs_a_name else f"without a config, its `{axis.name}`. {axis.doc}"
        given = {"dest": f"compileci_{axis.name}", "default": axis.default, "help": text}
        if axis.is_flag:
            group.addoption(axis.option, action="store_const", const=not axis.default, **given)
        else:
            group.addoption(axis.option, choices=None if axis.open_ended else axis.choices, **given)
    add("options", "the `options` of torch.compile", metavar="JSON")
    add("device", "the device of the tensor arguments", default="cpu")
    add_many(
        "compile",
        "compare the tests' own calls of these functions with eager",
        "PATTERN",
        type=_parse_pattern,
    )
    add("max-compiles", "signatures compiled for one function and test", type=int, default=8)
    add_many("tolerance", "an object of pattern, atol, rtol, reason and dtypes", "JSON")
    add_many("operator", "what a suite of operators should cover", "PATTERN")
    add("launch", "set by `compileci run`")
    add("timeout", "set by `compileci run`: the seconds for one test", type=float)
    add("eager-pass", "set by the compiled pass, for the process that it starts")
    add("changes", "set by `compileci run --minutes`: the file that lists the changed code")
    add("survey", "set by `compileci run --minutes`: run only the eager pass", action="store_true")
    add("probe", "set by `compileci graphs`, `blame` and `repro`")


def _parse_pattern(text: str) -> str:
    try:
        return validate_pattern(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def compile_config(config: pytest.Config) -> CompileConfig:
    """Return the config that the options ask for, or raise pytest's UsageError."""
    if _CONFIG not in config.stash:
        config.stash[_CONFIG] = _read_config(config.option)
    return config.stash[_CONFIG]


def _read_config(option: argparse.Namespace) -> CompileConfig:
    given = {axis: getattr(option, f"compileci_{axis.name}") for axis in AXES}
    found = CompileConfig(**{axis.name: value for axis, value in given.items()})
    if option.compileci_config:
        unspelt = {axis.name: value for axis, value in given.items() if axis.needs_a_name}
        try:
            found = dataclasses.replace(CompileConfig.named(option.compileci_config), **unspelt)
        except ValueError as error:
            raise pytest.UsageError(f"--compileci-config: {error}") from None
    try:
        return found.with_backend_options(dict(json.loads(option.compileci_options or "{}")))
    except (TypeError, ValueError):
        example = '{"freezing": true}'
        raise pytest.UsageError(f"--compileci-options: expected JSON such as {example}") from None
