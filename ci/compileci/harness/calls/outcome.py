"""What came of one run of a call, in a form that can go to another process."""

from __future__ import annotations

import dataclasses
import enum
import zlib
from dataclasses import dataclass, field
from typing import Any

import torch

from compileci.harness.runtime import randomness
from compileci.harness.values.arrays import Array, Store, raw_access
from compileci.harness.values.contents import Contents, Label
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import has_values
from compileci.harness.values.walking import NUMBERS
from compileci.protocol.differences import Difference

#: A path begins with one of these, or else with the name of an argument.
RESULT, GRADIENT, GLOBAL = "<result>", "<gradient>", "<global>"
#: Stands for the value at a path that one side does not have.
ABSENT = Label("nothing")
#: An argument that the call left alone is stored up to this size. Above it, its digest must do.
_SMALL_BYTES = 1 << 16

#: By path: an `Array`, a number, a string's `repr`, None or a `Label`.
Values = dict[str, Any]


class Part(enum.Enum):
    """The parts of an outcome, among which a comparison may choose."""

    RESULT = enum.auto()
    #: The arguments, as the call has left them.
    INPUTS = enum.auto()
    GRADIENTS = enum.auto()
    #: Which results share memory with which inputs, and with each other.
    ALIASING = enum.auto()
    #: The settings of torch, and the variables of modules and closures.
    GLOBALS = enum.auto()

    @classmethod
    def of_path(cls, path: str) -> Part:
        if path.startswith(RESULT):
            return cls.RESULT
        if path.startswith(GLOBAL):
            return cls.GLOBALS
        return cls.GRADIENTS if path.startswith(GRADIENT) else cls.INPUTS

    @classmethod
    def of_difference(cls, difference: Difference) -> Part:
        if difference.check.endswith("alias"):
            return cls.ALIASING
        by_word = {"input": cls.INPUTS, "gradient": cls.GRADIENTS, "global": cls.GLOBALS}
        return by_word.get(difference.check.partition(" ")[0], cls.RESULT)


@dataclass
class Outcome:
    """A call's result or error, its arguments afterwards, and its gradients."""

    values: Values = field(default_factory=dict)
    #: The paths of the arguments that are new, gone or different.
    changed: set[str] = field(default_factory=set)
    #: The paths of a result, and of an input or an earlier result that shares its memory.
    aliases: set[tuple[str, str]] = field(default_factory=set)
    #: The type and the message of the error, if the call has raised one.
    error: str | None = None
    #: The paths of the tensors that gradients were taken of.
    differentiated: list[str] = field(default_factory=list)
    #: The paths of the results that require no gradient.
    detached: set[str] = field(default_factory=set)
    #: The paths of the arguments whose `requires_grad` the call has switched on or off.
    switched: set[str] = field(default_factory=set)
    #: Whether the call drew random numbers. Only an eager outcome says so.
    has_drawn: bool = False
    #: torch's global settings after the call, and the names of those that it has changed.
    settings: dict[str, Any] = field(default_factory=dict)
    changed_settings: set[str] = field(default_factory=set)

    @property
    def products(self) -> list[str]:
        """Return the paths of the tensors and arrays that the call has returned or changed."""
        return [
            path
            for path, value in self.values.items()
            if isinstance(value, Array) and (path.startswith(RESULT) or path in self.changed)
        ]

    @property
    def made_values(self) -> list[str]:
        """Return the paths of the numbers and non-empty tensors that the call has made."""
        return [
            path
            for path, value in self.values.items()
            if self._is_new(path)
            if (all(value.shape) if isinstance(value, Array) else isinstance(value, NUMBERS))
        ]

    def raises_like(self, other: Outcome) -> bool:
        """Return whether both runs return, or raise the same type of error.

        Another type is the compiler's own, which may come before any of the call has run.
        """
        return str(self.error).partition(":")[0] == str(other.error).partition(":")[0]

    def summary(self) -> object:
        """Describe all that compiled code is held to, for the key of a test."""
        values = [
            (value.digest, value.layout) if isinstance(value, Array) else value
            for path, value in self.values.items()
            if self._is_new(path)
        ]
        return values, len(self.aliases), len(self.detached), bool(self.error)

    def stored(self, store: Store) -> Outcome:
        """Return a copy for another process, with its tensors in the store."""
        values = dict(self.values)
        for path, value in values.items():
            if isinstance(value, Array):
                is_needed = self._is_new(path) or value.nbytes <= _SMALL_BYTES
                values[path] = value.stored(store if is_needed else None)
        return dataclasses.replace(self, values=values)

    def _is_new(self, path: str) -> bool:
        return path in self.changed or path.startswith((RESULT, GRADIENT))


def values_of(contents: Contents) -> Values:
    """Return the leaves as they are now, with a digest of each tensor."""
    arrays: dict[int, Array] = {}
    texts = {path: name for path, name in contents.functions.items() if isinstance(name, str)}
    texts |= {path: _shortened(text) for path, text in contents.buffers.items()}
    texts |= {path: randomness.describe(each) for path, each in contents.generators.items()}
    values = contents.leaves | {path: Label(text) for path, text in texts.items()}
    with raw_access():
        for path, leaf in values.items():
            if has_values(leaf):
                is_given = not path.startswith(RESULT) and is_a(leaf, torch.Tensor)
                if is_given and not contents.scope.digests_given_tensors:
                    values[path] = Array.without_digest(leaf)
                else:
                    values[path] = arrays[id(leaf)] = arrays.get(id(leaf)) or Array.from_value(leaf)
    return values


def _shortened(text: str) -> str:
    return text if len(text) < 80 else f"{text[:60]}... #{zlib.crc32(ascii(text).encode()):x}"


def is_same(one: object, other: object) -> bool:
    """Return whether two values are exactly the same. NaN is the same as NaN, and 1 is not True."""
    return type(one) is type(other) and (one == other or (one != one and other != other))


def unequal_paths(one: Values, other: Values) -> set[str]:
    """Return the paths at which two listings are not exactly the same."""
    paths = one.keys() | other.keys()
    return {path for path in paths if not is_same(one.get(path, ABSENT), other.get(path, ABSENT))}


def describe_error(error: BaseException | None) -> str | None:
    return f"{type(error).__name__}: {error}" if error else None


def brief(value: Any) -> str:
    """Show one of `Values` in a message."""
    if isinstance(value, Array):
        return value.brief
    if isinstance(value, Label):
        return value.text[:80]
    return (repr(value) if isinstance(value, NUMBERS) else str(value))[:80]
