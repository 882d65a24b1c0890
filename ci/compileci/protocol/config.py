"""A config is a way to run a function. Each of its axes is declared here, and only here.

Cell names, the keys of matrix.yaml, selectors, pytest's options, nox's tags and the similarity of
cells all follow from `AXES`. A new axis needs a field below, code in its runner, and the docs.
"""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

#: The `dynamic` argument of torch.compile for each shapes setting.
SHAPES: dict[str, bool | None] = {"static": False, "auto": None, "dynamic": True}
TORCHSCRIPT = ("script", "trace")


@dataclass(frozen=True)
class Kind:
    """A family of configs that one runner serves."""

    #: How session lists describe it.
    phrase: str = ""
    #: The torch versions that have it, and why no other does.
    requires: str = ""
    why: str = ""


KINDS = {
    "compile": Kind(),
    "script": Kind("torch.jit.script", "<2.16", "torch 2.16 has removed torch.jit.script"),
    "trace": Kind("torch.jit.trace", "<2.16", "torch 2.16 has removed torch.jit.trace"),
    "export": Kind("torch.export, static and dynamic shapes"),
}


@dataclass(frozen=True, kw_only=True)
class Axis:
    """One setting of a config. Without `choices` it is a flag: true or false."""

    name: str = ""
    default: Any
    #: For the schema of matrix.yaml and for pytest's help.
    doc: str
    choices: tuple[str, ...] = ()
    #: The kinds of config that it means something for.
    kinds: tuple[str, ...] = tuple(KINDS)
    #: How much another value changes a test's time, roughly. Cells borrow timings by this.
    weight: int
    #: Its part of a name and of a description. A flag has one only when it is not at its default.
    word: str = "{}"
    phrase: str = ""
    #: Whether a block of matrix.yaml must list it.
    required: bool = False
    #: Whether plain pytest also takes other words than the choices.
    open_ended: bool = False

    @property
    def is_flag(self) -> bool:
        """Whether its values are true and false."""
        return not self.choices

    @property
    def option(self) -> str:
        """Its option of pytest. A flag's option turns it away from its default."""
        return f"--compileci-{self.word if self.is_flag else self.name}"

    def shows(self, config: CompileConfig) -> bool:
        """Whether a config's name and description mention it."""
        at_default = getattr(config, self.name) == self.default
        return config.kind in self.kinds and not (self.is_flag and at_default)


def _axis(default: Any, **declaration: Any) -> Any:
    axis = Axis(default=default, **declaration)
    return dataclasses.field(default=default, metadata={"axis": axis})


@dataclass(frozen=True, kw_only=True)
class CompileConfig:
    """How a cell runs a function. A name has the kind, then the other axes in this order."""

    backend: Any = _axis(  # noqa: RUF009 - it makes a field
        "inductor",
        doc="Backends of torch.compile. The kind compile needs at least one.",
        choices=("eager", "aot_eager", "inductor"),
        kinds=("compile",),
        weight=16,
        phrase="{} backend",
        required=True,
        open_ended=True,
    )
    shapes: str = _axis(
        "auto",
        doc="static, auto and dynamic are torch.compile's dynamic=False, None and True.",
        choices=tuple(SHAPES),
        kinds=("compile",),
        weight=4,
        phrase="{} shapes",
    )
    fullgraph: bool = _axis(
        False,
        doc="Whether a graph break is an error.",
        kinds=("compile",),
        weight=2,
        word="fullgraph",
        phrase="no graph break allowed",
    )
    kind: str = _axis(
        "compile",
        doc="torch.compile, torch.jit.script, torch.jit.trace or torch.export.",
        choices=tuple(KINDS),
        weight=32,
    )
    fuser: bool = _axis(
        True,
        doc="For script and trace: whether TorchScript may fuse operators.",
        kinds=TORCHSCRIPT,
        weight=2,
        word="nofuser",
        phrase="fuser off",
    )

    @classmethod
    def named(cls, name: str) -> CompileConfig:
        """The config that a user has typed, such as `compile-eager-static` or `export`."""
        for kind in KINDS:
            axes = axes_of(kind)
            if found := re.fullmatch(kind + "".join(map(_pattern, axes)), name):
                values = map(_typed_value, axes, found.groups())
                return cls(kind=kind, **{a.name: v for a, v in zip(axes, values, strict=True)})
        *others, last = (kind + "".join(map(_usage, axes_of(kind))) for kind in KINDS)
        raise ValueError(f"'{name}' is not {', '.join(others)} or {last}")

    @property
    def words(self) -> list[str]:
        """The parts of its name."""
        shown = (axis for axis in axes_of(self.kind) if axis.shows(self))
        return [self.kind, *(axis.word.format(getattr(self, axis.name)) for axis in shown)]

    @property
    def name(self) -> str:
        """What the names of its cells start with."""
        return "-".join(self.words)

    @property
    def description(self) -> str:
        """For session lists."""
        phrases = [
            axis.phrase.format(getattr(self, axis.name)) for axis in AXES if axis.shows(self)
        ]
        return ", ".join(filter(None, [KINDS[self.kind].phrase, *phrases]))

    @property
    def values(self) -> dict[str, Any]:
        """Every axis with its value. A choice that means nothing for this kind is empty."""
        return {
            axis.name: getattr(self, axis.name) if axis.is_flag or axis.shows(self) else ""
            for axis in AXES
        }

    @property
    def options(self) -> list[str]:
        """The options of pytest that ask for it."""
        changed = (axis for axis in AXES if getattr(self, axis.name) != axis.default)
        return [
            axis.option if axis.is_flag else f"{axis.option}={getattr(self, axis.name)}"
            for axis in changed
        ]

    @property
    def builds_binaries(self) -> bool:
        """Whether it needs a C++ compiler."""
        return self.kind == "compile" and self.backend == "inductor"

    @property
    def abilities(self) -> set[str]:
        """The words of the marker `compileci_needs` that hold for this config."""
        found = {self.kind}
        if self.kind in TORCHSCRIPT:
            found |= {"torchscript", "fuser"} if self.fuser else {"torchscript"}
        # AOTAutograd wraps a graph in an autograd function whose backward has no derivative.
        if self.kind != "compile" or self.backend not in ("aot_eager", "inductor"):
            found |= {"second_order"}
        return found


AXES: tuple[Axis, ...] = tuple(
    dataclasses.replace(field.metadata["axis"], name=field.name)
    for field in dataclasses.fields(CompileConfig)
)


def axes_of(kind: str) -> list[Axis]:
    """The axes that tell apart the configs of one kind."""
    return [axis for axis in AXES if axis.name != "kind" and kind in axis.kinds]


def _pattern(axis: Axis) -> str:
    if axis.is_flag:
        return f"(-{axis.word})?"
    return r"-(\w+)" if axis.open_ended else f"-({'|'.join(axis.choices)})"


def _typed_value(axis: Axis, typed: str | None) -> Any:
    if not axis.is_flag:
        return typed
    return not axis.default if typed else axis.default


def _usage(axis: Axis) -> str:
    if axis.is_flag:
        return f"[-{axis.word}]"
    return f"-{axis.name.upper()}" if axis.open_ended else f"-{'|'.join(axis.choices)}"
