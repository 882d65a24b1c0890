"""Define the selectors that pick cells by their axes, and matrix.yaml's small value types."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from compileci.common.errors import suggest_spelling
from compileci.common.yamlfile import Section, one_or_many
from compileci.protocol.config import AXES, Axis
from compileci.protocol.kinds import KINDS

M = TypeVar("M", bound=Section)

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
Text = Annotated[
    str, BeforeValidator(lambda given: given, json_schema_input_type=str | float | bool)
]
#: A selector's values. An empty list is refused, since it would pick every cell.
_Words = Annotated[list[str], Field(min_length=1), one_or_many(str)]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Text]


#: Words that no label may be, since in a cell's name they would read as part of the config.
_RESERVED = {axis.word for axis in AXES if axis.is_flag}


def _check_name(text: str) -> str:
    # nox compares session names as parsed Python, where 2.10 equals 2.1.
    if not re.fullmatch(r"[a-z][a-z0-9_]*", text) or text in _RESERVED:
        raise ValueError(
            f"'{text}' cannot be part of a cell's name: start with a letter, and go on with "
            "lower-case letters, digits and underscores"
        )
    return text


Name = Annotated[str, AfterValidator(_check_name)]


def _check_open_ended_value(axis: Axis, word: str) -> str:
    """Check a value of an axis that takes any name that torch knows, such as `backend`.

    Only the build can tell whether the name exists. So this refuses just a likely typo of a usual
    value, the name of a kind, and what is no name at all.
    """
    contains_a_choice = any(choice in word for choice in axis.choices)
    is_typo = (
        difflib.get_close_matches(word.lower(), axis.choices, cutoff=0.85) and not contains_a_choice
    )
    if is_typo:
        raise ValueError(f"'{word}' is not valid. {suggest_spelling(word, axis.choices)}")
    if word in KINDS:
        raise ValueError(f"'{word}' is not a {axis.name}. Write `kind: {word}` in its place")
    if word not in axis.choices and not re.fullmatch(axis.open_ended, word, re.ASCII):
        what = "number" if axis.choices[-1].isdecimal() else "name"
        raise ValueError(
            f"'{word}' is not valid. Give the {what} that torch knows the {axis.name} by"
        )
    return word


def key_type_for(axis: Axis, *metadata: Any) -> Any:
    """Return the type of an axis's key, which takes one value or a list of them."""
    value: Any = bool if axis.is_flag else Literal[axis.choices]
    if axis.open_ended:
        check = AfterValidator(functools.partial(_check_open_ended_value, axis))
        text = Text if axis.choices[-1].isdecimal() else str
        value = Annotated[text, Field(examples=list(axis.choices)), check]
    return Annotated[(list[value], *metadata, one_or_many(value))]


def with_a_key_for_each_axis(
    field_of: Callable[[Axis], tuple[Any, Any]],
) -> Callable[[type[M]], type[M]]:
    """Return a class decorator that adds a key for each axis of a config to a section.

    `field_of` returns a key's type and default.
    """
    fields: dict[str, Any] = {axis.name: field_of(axis) for axis in AXES}
    return lambda section: create_model(
        section.__name__, __base__=section, __doc__=section.__doc__, **fields
    )


@with_a_key_for_each_axis(lambda axis: (key_type_for(axis, Field(min_length=1)), []))
class Selector(Section):
    """The cells that have one of the listed values for every given key."""

    name: _Words = []
    """Cell names, in which * stands for anything. A selector that is only text is one of these."""
    torch: _Words = []
    device: _Words = []


def short_for(key: str, model: type) -> BeforeValidator:
    """Return a validator that lets a string stand for a section with only this key."""
    return BeforeValidator(
        lambda given: {key: given} if isinstance(given, str) else given,
        json_schema_input_type=model | str,
    )


Selectors = Annotated[
    list[Annotated[Selector, short_for("name", Selector)]], one_or_many(Selector | str)
]
