"""A block of `configs` in matrix.yaml, and the configs that it stands for."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, model_validator

from compileci.common.yamlfile import Section, VersionRange
from compileci.matrix.selectors import Name, values_of, with_a_key_for_each_axis
from compileci.protocol.config import AXES, PLAIN_BACKENDS, UNSPELT, Axis, CompileConfig, axes_of

#: The file's scalars arrive as text, and become the first of these that fits.
_Scalar = Annotated[int | float | bool | str | None, Field(union_mode="left_to_right")]
_Option = Annotated[
    _Scalar | list[_Scalar] | dict[str, _Scalar | dict[str, _Scalar]],
    Field(union_mode="left_to_right"),
]


def _key(axis: Axis) -> tuple[Any, Any]:
    if axis.required or axis.needs_a_name:
        return values_of(axis), Field(default=[], description=axis.doc)
    return values_of(axis, Field(min_length=1)), Field(default=[axis.default], description=axis.doc)


@with_a_key_for_each_axis(_key)
class Configs(Section):
    """Every combination of the listed values is a config."""

    may_be_empty = ("name", "requires")

    name: Name | None = None
    """Its cells are compile-NAME, and then the words of the axes with several values."""
    options: dict[str, _Option] = {}
    """The options of torch.compile, such as freezing or cpp_wrapper."""
    requires: VersionRange = ""
    """The torch versions that can run these configs. script and trace also need <2.16."""

    def listed(self, axis: str) -> list[Any]:
        """The values that it has for an axis."""
        return list(getattr(self, axis))

    def expanded(self) -> Iterator[CompileConfig]:
        """Its configs."""
        for kind in self.listed("kind"):
            axes = {axis: self.listed(axis.name) or [axis.default] for axis in axes_of(kind)}
            varied = [axis for axis, values in axes.items() if len(values) > 1]
            for values in itertools.product(*axes.values()):
                chosen = {axis.name: value for axis, value in zip(axes, values, strict=True)}
                config = CompileConfig(kind=kind, **chosen).with_backend_options(self.options)
                if self.name:
                    words = filter(None, (axis.word_for(config) for axis in varied))
                    config = dataclasses.replace(config, own_name=(self.name, *words))
                yield config

    @model_validator(mode="after")
    def _keys_fit_the_kinds(self) -> Configs:
        if (self.name or self.options) and self.listed("kind") != ["compile"]:
            raise ValueError(f"`{'name' if self.name else 'options'}` is only for the kind compile")
        for axis in AXES:
            applies = not set(axis.kinds).isdisjoint(self.listed("kind"))
            kinds = " or ".join(axis.kinds)
            is_missing = axis.required and not (self.listed(axis.name) or self._is_special)
            if applies and is_missing:
                raise ValueError(f"`{axis.name}` is required, or a `kind` other than {kinds}")
            if not applies and axis.name in self.model_fields_set:
                raise ValueError(f"`{axis.name}` is only for the kind {kinds}")
        return self

    @model_validator(mode="after")
    def _special_keys_fit(self) -> Configs:
        keys = self._special_keys
        if keys and not self.name:
            raise ValueError(f"a block with `{keys[0]}` needs a `name`; its cell is compile-NAME")
        for_the_backend = [key for key in keys if key in ("mode", "options")]
        if len(for_the_backend) == 2:
            raise ValueError("torch.compile takes either `mode` or `options`, not both")
        plain = [backend for backend in self.listed("backend") if backend in PLAIN_BACKENDS]
        if for_the_backend and plain:
            raise ValueError(f"the backend {plain[0]} would ignore `{for_the_backend[0]}`")
        return self

    @property
    def _special_keys(self) -> list[str]:
        return [key for key in UNSPELT if getattr(self, key)]

    @property
    def _is_special(self) -> bool:
        return bool(self.name or self._special_keys)
