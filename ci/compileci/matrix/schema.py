"""Define the keys of matrix.yaml.

The docstrings of the models and of their fields become the descriptions in its JSON Schema, and in
docs/reference/matrix.md.
"""

from __future__ import annotations

import datetime
import re
from typing import Annotated, Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from compileci.common.yamlfile import ANY_KEY, Section, format_version, one_or_many
from compileci.matrix.configs import Configs
from compileci.matrix.selectors import Name, Selectors, Text, Variables, Word, short_for
from compileci.matrix.suites import AnySuite, Arguments, Install, Suite

FORMAT = 1
MAX_SHARDS = 256

Event = Literal["pull_request", "push", "schedule"]
Day = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
#: An event or a day. It is one Literal and no union, so that a misspelt name gets one error.
Occasion = Literal[Event, Day]


def _public_version(text: str) -> str:
    try:
        return Version(text).public
    except InvalidVersion:
        raise ValueError(
            f"'{text}' is not a version such as 2.16.0, nor the channel 'nightly' or 'test'"
        ) from None


def _with_dashes(day: Any) -> Any:
    """Let a day be written as a nightly's version has it."""
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", day) if isinstance(day, str) else day


def _check_python(given: Any) -> Any:
    if isinstance(given, str) and not re.fullmatch(r"3\.\d+", given):
        example = re.search(r"3\.\d+", given) or ["3.12"]
        raise ValueError(f"give only the major and the minor version, as in {example[0]}")
    return given


def _check_shard_count(given: Any) -> Any:
    if given != "auto" and not (str(given).isdecimal() and 1 <= int(given) <= MAX_SHARDS):
        raise ValueError(f"expected 'auto' or a count from 1 to {MAX_SHARDS}, not '{given}'")
    return given


class TorchSpec(Section):
    """Which torch a label stands for."""

    may_be_empty = ("fallback",)

    channel: Literal["release", "test", "nightly"] = "release"
    """PyTorch's index to take it from."""
    version: Annotated[Text, AfterValidator(_public_version)] | None = None
    """An exact version. Without one, the channel's newest."""
    date: Annotated[datetime.date, BeforeValidator(_with_dashes)] | None = None
    """The day of a nightly."""
    fallback: str | None = None
    """The label to run instead when PyTorch's index cannot be reached."""

    @property
    def day(self) -> int | None:
        """Return a nightly's day as its version has it, such as 20261220, if that is fixed."""
        return int(f"{self.date:%Y%m%d}") if self.date else Version(self.version or "0").dev

    @model_validator(mode="after")
    def _check_date(self) -> TorchSpec:
        if self.date and (self.channel != "nightly" or self.version):
            raise ValueError("`date` goes with `channel: nightly`, in place of a version")
        return self


def expand_torch_shorthand(given: Any) -> Any:
    """Expand `2.16.0`, `2.17.0.dev20261220`, `nightly`, `test` or `2026-12-20`."""
    if not isinstance(given, str):
        return given
    if given in ("nightly", "test", "release"):
        return {"channel": given}
    if day := re.fullmatch(r"(?:nightly[-@=])?(20\d\d)-?(\d\d)-?(\d\d)", given):
        return {"channel": "nightly", "date": "-".join(day.groups())}
    version = Version(_public_version(given))
    channel = "nightly" if version.is_devrelease else "test" if version.pre else "release"
    return {"channel": channel, "version": given}


class Container(Section):
    """The container that a device's shards run in on GitHub."""

    image: str = Field(min_length=1)
    """It needs Python, git and a C++ compiler."""
    options: Annotated[str, AfterValidator(lambda text: " ".join(text.split()))] = ""
    """For `docker create`, such as --gpus all."""


class Device(Section):
    """Where tensors live, and the build of torch for it."""

    may_be_empty = ("variant", "env", "runner")

    type: Literal["cpu", "cuda"] = "cpu"
    """The torch device. A device called `cuda` has that type without saying so."""
    variant: Word = "cpu"
    """The folder of PyTorch's index, such as cpu or cu130."""
    env: Variables = {}
    """Environment variables for the tests."""
    runner: Annotated[list[Annotated[str, Field(min_length=1)]], one_or_many(str)] = []
    """Labels of its GitHub runner. A CPU has ubuntu-latest; a GPU without any is left out."""
    container: Annotated[Container, short_for("image", Container)] | None = None
    """The image that its shards run in on that runner."""

    @property
    def runners(self) -> list[str]:
        """Return the labels of the device's GitHub runner, with the default filled in."""
        return self.runner or (["ubuntu-latest"] if self.type == "cpu" else [])


class Events(Section):
    """The cells that `compileci plan` picks. Those of a day, in UTC, are added to `schedule`."""

    may_be_empty = ("pull_request", "push")  # planning them is then refused

    pull_request: Selectors = []
    """The cells of a pull request, and of a merge queue."""
    push: Selectors = []
    """Those of a push to trunk. List the pull request's here too, so that it has a baseline."""
    schedule: Selectors = []
    """Those of every night."""
    monday: Selectors = []
    tuesday: Selectors = []
    wednesday: Selectors = []
    thursday: Selectors = []
    friday: Selectors = []
    saturday: Selectors = []
    sunday: Selectors = []


class Retry(Section):
    """The budget of one shard for retrying unexpected failures."""

    may_be_empty = (ANY_KEY,)

    times: int = Field(default=2, ge=0, le=10)
    """Retries of one test."""
    max_tests: int = Field(default=10, ge=0)
    """Tests that are retried."""
    max_seconds: float = Field(default=300, gt=0)
    """Time for all retries together."""


class Estimate(Section):
    """How long some cells take."""

    may_be_empty = (ANY_KEY,)

    cells: Selectors = []
    """By default all."""
    event: Occasion | None = None
    """Only for this event, or on this day of the schedule."""
    minutes: float = Field(gt=0, le=1e6)
    """The time of all tests of one cell on one machine, without its set-up."""


class Sharding(Section):
    """How `compileci plan` spreads a cell over machines."""

    may_be_empty = (ANY_KEY,)

    shards: Annotated[int | Literal["auto"], BeforeValidator(_check_shard_count)] = 1
    """Machines for each cell, or auto for as many as `target_minutes` needs."""
    target_minutes: float = Field(default=10, gt=0)
    """How long a shard should take, with its set-up."""
    setup_minutes: float = Field(default=2, ge=0)
    """What a machine spends before its first test."""
    workers: int = Field(default=2, ge=1)
    """Tests that one machine is expected to run at once."""
    estimates: Annotated[list[Estimate], one_or_many(Estimate)] = []
    """Used until a cell's time is measured. The first match wins."""
    default_shards: int = Field(default=4, ge=1, le=MAX_SHARDS)
    """The count that auto gives a cell whose time is unknown."""

    @model_validator(mode="after")
    def _check_time_for_tests(self) -> Sharding:
        if self.setup_minutes >= self.target_minutes:
            raise ValueError("target_minutes must be more than setup_minutes")
        return self


class NightlyHunt(Section):
    """What the scheduled workflow hunts in, beside its cells."""

    may_be_empty = (ANY_KEY,)

    minutes: float = Field(default=0, ge=0, le=300)
    """For all of its cells together. With 0 there is no hunt."""
    cells: Selectors = []
    """By default the first that pull requests run."""


class LogRule(Section):
    """Recognises a failure outside the tests by its log."""

    name: str = Field(min_length=1)
    """What the report calls the failure."""
    match: Annotated[
        list[Annotated[str, Field(min_length=3)]], Field(min_length=1), one_or_many(str)
    ]
    """Text in a line of the log, in any letter case. * stands for anything."""
    remedy: str = Field(min_length=1)
    """The advice that the report gives."""


def _fill_device_defaults(given: Any) -> Any:
    """Let a device be given by its name alone, and give the one called `cuda` that type."""
    if not isinstance(given, dict):
        return given
    devices: dict[str, Any] = {
        name: {} if device is None else device for name, device in given.items()
    }
    if isinstance(devices.get("cuda"), dict):
        devices["cuda"] = {"type": "cuda", **devices["cuda"]}
    return devices


class MatrixFile(Section):
    """What compileci runs: torch versions x devices x compile configs."""

    may_be_empty = (
        *("version", "packages", "python", "exclude", "unstable", "events", "event_args"),
        *("project", "suite", "suites", "graph_breaks", "recompiles", "affected", "hunt"),
        *("retry", "sharding", "log_rules"),
    )

    version: Annotated[int, format_version(FORMAT)] = FORMAT
    """The format of this file."""
    torch: dict[
        Name,
        Annotated[
            TorchSpec,
            BeforeValidator(expand_torch_shorthand, json_schema_input_type=TorchSpec | str | float),
        ],
    ] = Field(min_length=1)
    """Labels for torch builds. A cell's name leaves out the first that its config can use."""
    packages: Annotated[list[Word], one_or_many(str)] = []
    """Packages that are built against torch and resolved with it, such as torchvision."""
    python: Annotated[Text, Field(pattern=r"^3\.\d+$"), BeforeValidator(_check_python)] | None = (
        None
    )
    """The Python of the test environments. By default the one that runs compileci."""
    devices: Annotated[
        dict[Name, Device],
        Field(min_length=1),
        BeforeValidator(_fill_device_defaults, json_schema_input_type=dict[str, Device | None]),
    ] = {"cpu": Device()}
    """Devices by name; by default one called cpu, which a cell's name leaves out."""
    configs: Annotated[
        list[Annotated[Configs, short_for("kind", Configs)]],
        Field(min_length=1),
        one_or_many(Configs | str),
    ]
    """Blocks, in each of which every combination of the listed values is a config."""
    exclude: Selectors = []
    """Cells that do not exist."""
    unstable: Selectors = []
    """Cells that run and are reported, but never block."""
    events: Events = Events()
    """Which cells a planned run has."""
    event_args: dict[Occasion, Arguments] = {}
    """By event or day, more arguments for pytest in a planned run. A day's replace schedule's."""
    minutes: dict[Occasion, Annotated[float, Field(ge=0, le=1e6)]] = {}
    """By event or day, the time for compiling in each shard of a planned run."""
    project: Annotated[Install, short_for("path", Install)] | None = None
    """How to install the project under test. Without this, tests import it from the checkout."""
    suite: AnySuite | None = None
    """The tests, if there is only one suite."""
    suites: dict[Word, AnySuite] = {}
    """Several suites, by name. A cell runs each in a pytest of its own."""
    graph_breaks: Literal["block", "report"] = "block"
    """Whether a graph break that the base does not have is a new failure, or only news."""
    recompiles: Literal["block", "report"] = "block"
    """Whether a recompile that the base does not have is a new failure."""
    compile_work: Literal["block", "report"] = "report"
    """Whether a large rise in a call's graph nodes, guards or kernels is a new failure."""
    affected: bool = False
    """Whether a pull request's planned runs carry over the backend's work on unchanged graphs."""
    hunt: NightlyHunt = NightlyHunt()
    """The hunt of the scheduled workflow. Its cells must have one runner and container."""
    retry: Retry = Retry()
    sharding: Sharding = Sharding()
    log_rules: list[LogRule] = []
    """Rules that recognise a failure outside the tests, tried before the built-in ones."""

    @model_validator(mode="after")
    def _check_one_suite_key(self) -> MatrixFile:
        if self.suite and self.suites:
            raise ValueError("give either `suite` or `suites`, not both")
        return self

    @property
    def named_suites(self) -> dict[str, Suite]:
        """Return the suites by name, whether `suite` or `suites` gave them."""
        return {"tests": self.suite} if self.suite else self.suites
