"""Define a block of `configs` in matrix.yaml, and expand it into compile configs."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, model_validator

from compileci.common.yamlfile import Section, VersionRange
from compileci.matrix.selectors import Name, key_type_for, with_a_key_for_each_axis
from compileci.protocol.config import (
    AXES,
    PLAIN_BACKENDS,
    SETTINGS_NOT_IN_NAME,
    Axis,
    CompileConfig,
    axes_of,
)
from compileci.protocol.kinds import DYNAMO_KINDS, KINDS

#: The file's scalars arrive as text, and become the first of these that fits.
_Scalar = Annotated[int | float | bool | str | None, Field(union_mode="left_to_right")]
_Option = Annotated[
    _Scalar | list[_Scalar] | dict[str, _Scalar | dict[str, _Scalar]],
    Field(union_mode="left_to_right"),
]


def _field_for(axis: Axis) -> tuple[Any, Any]:
    """Return the type and the pydantic field of an axis's key in a block."""
    if axis.required or axis.needs_a_name:
        return key_type_for(axis), Field(default=[], description=axis.doc)
    return key_type_for(axis, Field(min_length=1)), Field(
        default=[axis.default], description=axis.doc
    )


@with_a_key_for_each_axis(_field_for)
class Configs(Section):
    """Every combination of the listed values is a config."""

    may_be_empty = ("name", "requires")

    name: Name | None = None
    """Its cells are compile-NAME, and then the words of the axes with several values."""
    options: dict[str, _Option] = {}
    """The options of torch.compile, such as freezing or cpp_wrapper."""
    requires: VersionRange = ""
    """The torch versions that can run these configs. script and trace also need <2.16."""

    def values_for(self, axis: str) -> list[Any]:
        """Return the values that the block lists for an axis."""
        return list(getattr(self, axis))

    def expand(self) -> Iterator[CompileConfig]:
        """Yield a config for each combination of the block's values."""
        for kind in self.values_for("kind"):
            axes = {axis: self.values_for(axis.name) or [axis.default] for axis in axes_of(kind)}
            varied = [axis for axis, values in axes.items() if len(values) > 1]
            for values in itertools.product(*axes.values()):
                chosen = {axis.name: value for axis, value in zip(axes, values, strict=True)}
                config = CompileConfig(kind=kind, **chosen).with_backend_options(self.options)
                if self.name:
                    words = filter(None, (axis.word_for(config) for axis in varied))
                    config = dataclasses.replace(config, own_name=(self.name, *words))
                yield config

    @model_validator(mode="after")
    def _check_keys_against_kinds(self) -> Configs:
        if (self.name or self.options) and not set(self.values_for("kind")) <= set(DYNAMO_KINDS):
            key = "name" if self.name else "options"
            raise ValueError(f"`{key}` is only for the kind {' or '.join(DYNAMO_KINDS)}")
        for axis in AXES:
            applies = not set(axis.kinds).isdisjoint(self.values_for("kind"))
            kinds = " or ".join(axis.kinds)
            is_missing = axis.required and not (self.values_for(axis.name) or self._is_special)
            if applies and is_missing:
                raise ValueError(f"`{axis.name}` is required, or a `kind` other than {kinds}")
            if not applies and axis.name in self.model_fields_set:
                raise ValueError(f"`{axis.name}` is only for the kind {kinds}")
        for kind in self.values_for("kind"):
            for name, choices in KINDS[kind].choices.items():
                if name in self.model_fields_set and not set(self.values_for(name)) <= set(choices):
                    raise ValueError(f"for the kind {kind}, `{name}` is {' or '.join(choices)}")
        return self

    @model_validator(mode="after")
    def _check_special_keys(self) -> Configs:
        keys = self._special_keys
        if keys and not self.name:
            raise ValueError(f"a block with `{keys[0]}` needs a `name`; its cell is compile-NAME")
        for_the_backend = [key for key in keys if key in ("mode", "options")]
        if len(for_the_backend) == 2:
            raise ValueError("torch.compile takes either `mode` or `options`, not both")
        plain = [backend for backend in self.values_for("backend") if backend in PLAIN_BACKENDS]
        if for_the_backend and plain:
            raise ValueError(f"the backend {plain[0]} would ignore `{for_the_backend[0]}`")
        return self

    @property
    def _special_keys(self) -> list[str]:
        """Return the block's keys that no cell name spells out, and that so need a `name`."""
        return [key for key in SETTINGS_NOT_IN_NAME if getattr(self, key)]

    @property
    def _is_special(self) -> bool:
        """Return whether the block names its cells itself, or must."""
        return bool(self.name or self._special_keys)
