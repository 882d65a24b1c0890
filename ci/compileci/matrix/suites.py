"""Define the keys of matrix.yaml that say what is tested: the project and its suites.

The docstrings of the models and of their fields become the descriptions in its JSON Schema.
"""

from __future__ import annotations

import shlex
from typing import Annotated, Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Field

from compileci.common.yamlfile import ANY_KEY, Section, one_or_many
from compileci.matrix.selectors import Selectors, Text, Variables, Word, short_for
from compileci.protocol.names import validate_pattern

Dtype = Literal[
    "bool", "uint8", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip


def _check_requirement(text: str) -> str:
    if not text.endswith(".txt"):
        try:
            Requirement(text)
        except InvalidRequirement:
            raise ValueError(
                f"'{text}' is neither a requirement such as 'scipy>=1.14' nor a .txt file"
            ) from None
    elif text.startswith("-"):
        raise ValueError("give the file's path alone, without -r")
    return text


def _check_not_only_exclusions(patterns: list[str]) -> list[str]:
    if patterns and all(pattern.startswith("!") for pattern in patterns):
        raise ValueError("a pattern with '!' only takes away from those without one")
    return patterns


def _check_no_extras(path: str) -> str:
    if path.endswith("]"):
        raise ValueError("give the folder as `path`, and list its extras under `extras`")
    return path


def _split_arguments(given: Any) -> Any:
    """Split a string as a shell would. A list stays as it is, and None is an empty list."""
    if isinstance(given, str):
        return shlex.split(given.replace("\N{NO-BREAK SPACE}", " "))
    return [] if given is None else given


Requirements = Annotated[list[Annotated[str, AfterValidator(_check_requirement)]], one_or_many(str)]
Arguments = Annotated[
    list[Text], BeforeValidator(_split_arguments, json_schema_input_type=list[Text] | str)
]


class Install(Section):
    """How to install the project under test. It never replaces the chosen torch."""

    may_be_empty = (ANY_KEY,)

    path: Annotated[str, AfterValidator(_check_no_extras)] = "."
    """Its folder, relative to matrix.yaml."""
    extras: Annotated[list[Word], one_or_many(str)] = []
    """Its optional dependencies that the tests need."""
    groups: Annotated[list[Word], one_or_many(str)] = []
    """Its dependency groups that the tests need."""
    requirements: Requirements = []
    """More requirements, or .txt files of them."""
    build_isolation: bool = True
    """False for a project whose build imports torch, so that it is built against the cell's."""


class Tolerance(Section):
    """Each element must satisfy |compiled - eager| <= atol + rtol * |eager|."""

    may_be_empty = ("atol", "rtol")

    atol: float = Field(default=0, ge=0)
    rtol: float = Field(default=0, ge=0, lt=1)
    dtypes: Annotated[list[Dtype], Field(min_length=1), one_or_many(Dtype)] = []
    """Only for calls that are given a tensor of one of these types."""
    reason: str = Field(pattern=r"\S")
    """Why this difference is not a fault."""


class Suite(Section):
    """Some tests, and how to run them. Paths are relative to matrix.yaml."""

    may_be_empty = (
        *("known_failures", "times", "timeout", "cells", "skip", "env", "args", "requirements"),
        *("max_compiles", "eager_failures", "tolerances"),
    )

    path: str
    """A pytest folder or file."""
    known_failures: str | None = None
    """By default known_failures.yaml in the suite's folder, if it is there."""
    times: dict[str, Annotated[float, Field(gt=0)]] = {}
    """Seconds by test pattern, used until a time is measured. The first match wins."""
    timeout: float = Field(default=300, gt=0)
    """Seconds that one test may take."""
    cells: Selectors = []
    """The cells that run it. By default all."""
    skip: Selectors = []
    """Cells that do not run it."""
    env: Variables = {}
    """Environment variables for its tests. {device} stands for cpu or cuda."""
    args: Arguments = []
    """Arguments for pytest. {device} stands for cpu or cuda."""
    requirements: Requirements = []
    """Packages that it needs, or .txt files of them."""
    compile: Annotated[
        list[Annotated[str, AfterValidator(validate_pattern)]],
        AfterValidator(_check_not_only_exclusions),
        one_or_many(str),
    ] = []
    """Functions, classes and methods whose calls are compiled. Tests then run twice. ! excludes."""
    max_compiles: int = Field(default=8, ge=1, le=1000)
    """Signatures that are compiled for one subject in one test, with all its cases."""
    eager_failures: Literal["block", "report"] = "block"
    """With `report`, a test that fails without compiling too is listed, and does not block."""
    tolerances: dict[str, Annotated[list[Tolerance], one_or_many(Tolerance)]] = {}
    """By function pattern. The first that fits a call wins."""
    operators: Annotated[list[str], one_or_many(str)] = []
    """For the operator suite: patterns of OpInfo names, in place of those that the kernels use."""


AnySuite = Annotated[Suite, short_for("path", Suite)]
