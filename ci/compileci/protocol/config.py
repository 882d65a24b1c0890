"""Declare the axes of a config, which is a way to run a function.

Cell names, the keys of matrix.yaml, selectors, pytest's options, nox's tags and the similarity of
cells all follow from `KINDS` and `AXES`. A new axis needs a field of `CompileConfig`, code in its
runner, and the docs.
"""

from __future__ import annotations

import dataclasses
import json
import re
from dataclasses import dataclass
from typing import Any

from compileci.protocol.kinds import DYNAMO_KINDS, KINDS, ConfigKind

#: The `dynamic` argument of torch.compile for each shapes setting.
SHAPES: dict[str, bool | None] = {"static": False, "auto": None, "dynamic": True}
#: The backends of torch that only hand their graphs to eager.
PLAIN_BACKENDS = ("eager", "aot_eager")
BACKENDS = (*PLAIN_BACKENDS, "inductor")
_NAME = r"[A-Za-z_][\w-]*"
_MODES_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")
_DEFAULT_KIND = "compile"
_WITH_A_FUSER = tuple(name for name, kind in KINDS.items() if kind.family == "torchscript")
*_TITLES, _LAST_TITLE = (kind.title for kind in KINDS.values())


@dataclass(frozen=True, kw_only=True)
class Axis:
    """One setting of a config. Without `choices` it is a flag: true or false."""

    name: str = ""
    default: Any
    #: The help text, in the schema of matrix.yaml and in pytest's options.
    doc: str
    choices: tuple[str, ...] = ()
    #: The kinds of config that the axis applies to.
    kinds: tuple[str, ...] = tuple(KINDS)
    #: How much another value changes a test's time, roughly. Cells borrow timings by this.
    weight: int
    #: The axis's part of a name and of a description. A flag has one only when it is not at its
    #: default.
    word: str = "{}"
    phrase: str = ""
    #: Whether a block of matrix.yaml must list the axis.
    required: bool = False
    #: A regular expression for the other words than the choices that are allowed, if any are.
    #: Only the build can tell if they exist.
    open_ended: str = ""
    #: Whether names and descriptions leave out the default, as they do for every flag.
    hides_its_default: bool = False
    #: Whether a config that sets the axis needs a name of its own. Such an axis is unset by
    #: default.
    needs_a_name: bool = False

    @property
    def is_flag(self) -> bool:
        """Return whether the values are true and false."""
        return not self.choices

    @property
    def option(self) -> str:
        """Return the axis's option of pytest. A flag's option turns it away from its default."""
        return f"--compileci-{self.word if self.is_flag else self.name}"

    def for_kind(self, kind: str) -> Axis:
        """Return the axis with the choices and the default that it has in one kind."""
        if own := KINDS[kind].choices.get(self.name):
            return dataclasses.replace(self, choices=own, default=own[0], hides_its_default=True)
        return self

    def is_shown_for(self, config: CompileConfig) -> bool:
        """Return whether a config's description mentions this axis."""
        own = self.for_kind(config.kind)
        is_hidden = own.is_flag or own.needs_a_name or own.hides_its_default
        return config.kind in self.kinds and not (
            is_hidden and getattr(config, self.name) == own.default
        )

    def word_for(self, config: CompileConfig) -> str:
        """Return the axis's part of a config's name, which may be empty."""
        return self.word.format(getattr(config, self.name)) if self.is_shown_for(config) else ""


def _axis(default: Any, **declaration: Any) -> Any:
    """Return a dataclass field that carries an `Axis`."""
    axis = Axis(default=default, **declaration)
    return dataclasses.field(default=default, metadata={"axis": axis})


@dataclass(frozen=True, kw_only=True)
class CompileConfig:
    """The way in which a cell runs a function.

    A config's name has its kind, and then the other axes in the order of these fields.
    """

    backend: Any = _axis(  # noqa: RUF009 - it makes a field
        "inductor",
        doc="Backends of torch.compile: any that torch or the project registers.",
        choices=BACKENDS,
        kinds=DYNAMO_KINDS,
        weight=16,
        phrase="{} backend",
        required=True,
        open_ended=_NAME,
    )
    shapes: str = _axis(
        "auto",
        doc="static, auto and dynamic are torch.compile's dynamic=False, None and True. "
        "For onnx: static, which is its default, or dynamic.",
        choices=tuple(SHAPES),
        kinds=(*DYNAMO_KINDS, "onnx"),
        weight=4,
        phrase="{} shapes",
    )
    fullgraph: bool = _axis(
        False,
        doc="Whether a graph break is an error.",
        kinds=DYNAMO_KINDS,
        weight=2,
        word="fullgraph",
        phrase="no graph break allowed",
    )
    kind: str = _axis(
        _DEFAULT_KIND,
        doc=f"{', '.join(_TITLES)} or {_LAST_TITLE}.",
        choices=tuple(KINDS),
        weight=32,
    )
    fuser: bool = _axis(
        True,
        doc="For script and trace: whether TorchScript may fuse operators.",
        kinds=_WITH_A_FUSER,
        weight=2,
        word="nofuser",
        phrase="fuser off",
    )
    opset: str = _axis(
        "default",
        doc="For onnx: the version of its operators. The default is that of torch.onnx.export.",
        choices=("default", *map(str, range(17, 24))),
        kinds=("onnx",),
        weight=1,
        word="opset{}",
        phrase="opset {}",
        open_ended=r"[1-9]\d?",
        hides_its_default=True,
    )
    autocast: str = _axis(
        "",
        doc="Make each call under torch.autocast with this dtype. Backward runs outside it.",
        choices=("bfloat16", "float16"),
        kinds=DYNAMO_KINDS,
        weight=2,
        phrase="autocast to {}",
        needs_a_name=True,
    )
    mode: str = _axis(
        "",
        doc="The mode of torch.compile.",
        choices=("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
        kinds=DYNAMO_KINDS,
        weight=8,
        phrase="mode {}",
        open_ended=_NAME,
        needs_a_name=True,
    )
    #: The `options` of torch.compile, as a JSON object with sorted keys.
    backend_options: str = ""
    #: The words that follow `compile` in the config's own name, if it has one.
    own_name: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for axis in AXES:  # a kind may have a default of its own
            if getattr(self, axis.name) == axis.default:
                object.__setattr__(self, axis.name, axis.for_kind(self.kind).default)

    @classmethod
    def named(cls, name: str) -> CompileConfig:
        """Parse a name that a user has typed, such as `compile-eager-static` or `export`."""
        for kind in KINDS:
            axes = _axes_in_name(kind)
            if found := re.fullmatch(kind + "".join(map(_name_pattern, axes)), name):
                values = map(_parse_value, axes, found.groups())
                return cls(kind=kind, **{a.name: v for a, v in zip(axes, values, strict=True)})
        *others, last = (kind + "".join(map(_name_usage, _axes_in_name(kind))) for kind in KINDS)
        raise ValueError(f"'{name}' is not {', '.join(others)} or {last}")

    @property
    def traits(self) -> ConfigKind:
        """Return the record of the kind. Ask this what a config can do, never the kind's name."""
        return KINDS[self.kind]

    @property
    def words(self) -> list[str]:
        """Return the parts of the name."""
        spelt = (axis.word_for(self) for axis in axes_of(self.kind))
        return [self.kind, *(self.own_name or filter(None, spelt))]

    @property
    def name(self) -> str:
        """Return the name, which the names of the config's cells start with."""
        return "-".join(self.words)

    @property
    def description(self) -> str:
        """Return a few words about the config, for session lists."""
        phrases = [
            axis.phrase.format(getattr(self, axis.name)) for axis in AXES if axis.is_shown_for(self)
        ]
        phrases += [f"{key}={value}" for key, value in self.options_of_backend.items()]
        title = "" if self.kind == _DEFAULT_KIND else self.traits.title
        return ", ".join(filter(None, [title, self.traits.detail, *phrases]))

    @property
    def values(self) -> dict[str, Any]:
        """Return every axis with its value. A choice that does not apply to this kind is empty."""
        return {
            axis.name: getattr(self, axis.name) if axis.is_flag or self.kind in axis.kinds else ""
            for axis in AXES
        } | {"options": self.backend_options}

    @property
    def options(self) -> list[str]:
        """Return the options of pytest that select this config."""
        changed = (axis for axis in AXES if getattr(self, axis.name) != axis.default)
        return [
            axis.option if axis.is_flag else f"{axis.option}={getattr(self, axis.name)}"
            for axis in changed
        ] + [f"--compileci-options={self.backend_options}"] * bool(self.backend_options)

    @property
    def options_of_backend(self) -> dict[str, Any]:
        """Return what torch.compile is given as `options`."""
        return dict(json.loads(self.backend_options or "{}"))

    def with_backend_options(self, options: dict[str, Any]) -> CompileConfig:
        """Return the same config with other `options` for torch.compile."""
        text = json.dumps(options, sort_keys=True) if options else ""
        return dataclasses.replace(self, backend_options=text)

    @property
    def is_for_inference(self) -> bool:
        """Return whether calls are made without gradients, as inductor needs for freezing."""
        return self.traits.is_for_inference or bool(self.options_of_backend.get("freezing"))

    @property
    def has_own_modes(self) -> bool:
        """Return whether autocast or another grad mode is put around each call."""
        return bool(self.autocast or self.is_for_inference)

    def uses_cuda_graphs(self, device: str) -> bool:
        """Return whether a compiled call may overwrite the results of the one before."""
        is_asked_for = self.backend == "cudagraphs" or self.mode in _MODES_WITH_CUDA_GRAPHS
        return device == "cuda" and bool(
            is_asked_for or self.options_of_backend.get("triton.cudagraphs")
        )

    def runs_in_place(self, device: str) -> bool:
        """Return whether an existing test can be handed what its call gives under this config."""
        return self.traits.uses_dynamo and not (self.has_own_modes or self.uses_cuda_graphs(device))

    @property
    def builds_binaries(self) -> bool:
        """Return whether the config needs a C++ compiler."""
        uses_inductor = self.traits.uses_dynamo and self.backend == "inductor"
        return uses_inductor or self.traits.builds_binaries

    @property
    def abilities(self) -> set[str]:
        """Return the words of the marker `compileci_needs` that hold for this config."""
        found = {self.kind, self.traits.family or self.kind}
        if self.fuser and self.kind in _WITH_A_FUSER:
            found |= {"fuser"}
        if self.is_for_inference:
            return found
        # AOTAutograd wraps a graph in an autograd function whose backward has no derivative.
        # Most registered backends build on it. One that is given as a function is the test's own.
        if not self.traits.uses_dynamo or self.backend == "eager" or callable(self.backend):
            found |= {"second_order"}
        return found | {"gradients"}


AXES: tuple[Axis, ...] = tuple(
    dataclasses.replace(field.metadata["axis"], name=field.name)
    for field in dataclasses.fields(CompileConfig)
    if "axis" in field.metadata
)

#: The settings that a config's name does not spell out.
SETTINGS_NOT_IN_NAME = (*(axis.name for axis in AXES if axis.needs_a_name), "options")


def axes_of(kind: str) -> list[Axis]:
    """Return the axes that tell apart the configs of one kind."""
    return [axis.for_kind(kind) for axis in AXES if axis.name != "kind" and kind in axis.kinds]


def _axes_in_name(kind: str) -> list[Axis]:
    return [axis for axis in axes_of(kind) if not axis.needs_a_name]


def _name_pattern(axis: Axis) -> str:
    """Return a regular expression, with one group, for an axis's part of a name."""
    if axis.is_flag:
        return f"(-{axis.word})?"
    value = r"(\w+)" if axis.open_ended else f"({'|'.join(axis.choices)})"
    return f"(?:-{axis.word.format(value)}){'?' * axis.hides_its_default}"


def _parse_value(axis: Axis, typed: str | None) -> Any:
    if not axis.is_flag:
        return typed or axis.default
    return not axis.default if typed else axis.default


def _name_usage(axis: Axis) -> str:
    if axis.is_flag:
        return f"[-{axis.word}]"
    if axis.hides_its_default:
        return f"[-{axis.word.format('N' if axis.open_ended else '|'.join(axis.choices[1:]))}]"
    return f"-{axis.name.upper()}" if axis.open_ended else f"-{'|'.join(axis.choices)}"
