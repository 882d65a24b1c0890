"""The axes of a cell, how matrix.yaml picks cells by them, and its other small value types."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from compileci.common.yamlfile import Section, one_or_many

Kind = Literal["compile", "script", "trace", "export"]
Backend = Literal["eager", "aot_eager", "inductor"]
Shapes = Literal["static", "auto", "dynamic"]

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
Text = Annotated[
    str, BeforeValidator(lambda given: given, json_schema_input_type=str | float | bool)
]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Text]


class Selector(Section):
    """The cells that have one of the listed values for every given key."""

    name: Annotated[list[str], one_or_many(str)] = []
    """Cell names, in which * stands for anything. A selector that is only text is one of these."""
    torch: Annotated[list[str], one_or_many(str)] = []
    device: Annotated[list[str], one_or_many(str)] = []
    kind: Annotated[list[Kind], one_or_many(Kind)] = []
    backend: Annotated[list[Backend], one_or_many(Backend)] = []
    shapes: Annotated[list[Shapes], one_or_many(Shapes)] = []
    fullgraph: Annotated[list[bool], one_or_many(bool)] = []
    fuser: Annotated[list[bool], one_or_many(bool)] = []


def short_for(key: str, model: type) -> BeforeValidator:
    """Let a text stand for a section with only this key."""
    return BeforeValidator(
        lambda given: {key: given} if isinstance(given, str) else given,
        json_schema_input_type=model | str,
    )


Selectors = Annotated[
    list[Annotated[Selector, short_for("name", Selector)]], one_or_many(Selector | str)
]
