"""The messages by which `compileci diff` makes one saved call on the base and on the change."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

#: A number or a string at which code may do something else.
Constant = int | float | str


class Rank(enum.IntEnum):
    """How likely a library is to meet an input. The likeliest comes first."""

    #: A test has made this very call.
    TEST = 0
    #: Another range of values, size, float dtype, layout, number or flag.
    ORDINARY = 1
    #: NaN, infinities, empty tensors, and huge or tiny values.
    EXTREME = 2
    #: Another sort of input than the test's, such as integers for floats, or another rank.
    FOREIGN = 3
    #: A string from the code, a value in place of None, or another option of a module.
    GUESSED = 4


class Aspect(str, enum.Enum):
    """The ways in which a call can do something else than before, the gravest first."""

    RESULT = "result"
    NOW_RAISES = "now_raises"
    ARGUMENT = "argument"
    GRADIENT = "gradient"
    NOW_SHARES = "now_shares_memory"
    NOW_COPIES = "now_copies"
    NOW_RETURNS = "now_returns"
    ERROR_TYPE = "error_type"


class Care(str, enum.Enum):
    """How much a process finds out about a trial."""

    QUICK = "quick"
    #: Also how far rounding can move its outcome, and which random numbers it draws.
    WITH_NOISE = "with noise"
    #: Its outcome when the order of its random draws makes no difference.
    IN_ANY_ORDER = "in any order"


@dataclass(frozen=True)
class SavingOrder:
    """Says which calls a run of the tests is to save."""

    #: By each changed Python file, the first and last lines of its changed functions. The calls
    #: that run those are saved, and a sample of the others that run any code of the file.
    files: dict[str, list[tuple[int, int]]]
    #: Whether to save all other calls too, since the change may bear on any.
    saves_all: bool = False
    #: On the base, the `CallOnDisk.key` of each call that the change has saved.
    keys: list[str] | None = None


@dataclass(frozen=True)
class CallToLoad:
    """A saved call, as one of the two processes is to load it."""

    subject: str
    file: str
    #: The modules whose variables are put back before each run.
    modules: tuple[str, ...]
    #: The file that takes the plain arguments from the change's call to the base's.
    plain_arguments: str
    is_of_the_change: bool
    #: The changed files, in this tree.
    files: tuple[str, ...]
    seed: int
    constants: tuple[Constant, ...] = ()


@dataclass(frozen=True)
class Trial:
    """A variation of a saved call, in a form that both processes can make."""

    #: The names of its changes. A test's own call has none.
    changes: tuple[str, ...] = ()
    rank: Rank = Rank.TEST
    seed: int = 0
    #: Each is an axis, its size, and the size to cut it down to.
    cuts: tuple[tuple[int, int, int], ...] = ()
    #: Whether it only gives all tensors other ordinary values, or pairs two changes at random.
    is_a_range: bool = False
    is_a_guess: bool = False


@dataclass(frozen=True, kw_only=True)
class TrialRun:
    """What one process has seen of a trial. Many fields are digests."""

    #: Why the call was not made, or not to its end.
    refused: str = ""
    #: How the process has died in it, if it has.
    death: str = ""
    #: The file with its values, and a digest of all that is compared of them.
    file: str = ""
    outcome: str = ""
    #: The tensors that it was given, and the shape of the largest.
    given: str = ""
    shape: tuple[int, ...] = ()
    #: The code of the functions that it has run, and the `file:line` of those in changed files.
    code: str = ""
    lines: frozenset[str] = frozenset()
    #: Whether a foreign input has made it run a line that the test's own call does not.
    has_other_lines: bool = False
    #: The names of its error's class and that one's bases, and the error in words.
    error_types: tuple[str, ...] = ()
    error: str = ""
    #: Whether the project raises the error itself, and does not merely run into it.
    is_deliberate: bool = False
    #: The shapes and dtypes of its result, that result's values, and the arguments that it changes.
    form: str = ""
    result: str = ""
    writes: str = ""
    #: The first of its results, in words.
    summary: str = ""
    shares_memory: bool = False
    is_finite: bool = True
    #: Whether it has drawn random numbers, and which. `Care.QUICK` leaves out the second.
    has_drawn: bool = False
    draws: str = ""


@dataclass(frozen=True, kw_only=True)
class CallFacts:
    """What a saved call rests on in one tree, beside the code that it runs."""

    run: TrialRun
    seconds: float = 0.0
    #: A digest of the constants, tables and defaults that it uses.
    values: str = ""
    #: The `file:line` of the changed files' functions that its code names, called or not.
    named: frozenset[str] = frozenset()
    #: Whether it has objects of the project's classes, and a digest of what they hold, in no order.
    has_objects: bool = False
    objects: str = ""
    #: By path, a sketch of each of their weights that chance may have a part in.
    weights: dict[str, str] = field(default_factory=dict)
    #: The `file:line` of each of those classes' constructors.
    constructors: frozenset[str] = frozenset()
    #: The constants in its arguments, and in each function that it runs, by a digest of that.
    constants: dict[str, tuple[Constant, ...]] = field(default_factory=dict)
    #: Whether a changed file's function among those has a path of its own for compiling.
    asks_if_compiling: bool = False
    #: The number of elements in its tensors.
    size: int = 0


@dataclass(frozen=True, kw_only=True)
class ValueChange:
    """One place at which the two runs of a trial differ."""

    aspect: Aspect
    #: The place in each tree, as a path of an `Outcome`. For shared memory, the input follows.
    paths: tuple[str, str]
    inputs: tuple[str, str] = ("", "")
    #: Whether only the values differ, and not the type, dtype or shape.
    is_of_values: bool = False
    #: Whether it is an attribute whose name says that it is no promise to callers.
    is_private: bool = False
    before: str = ""
    after: str = ""
    #: The worst element in words, and how far apart its two values are.
    worst: str = ""
    gap: float | None = None


@dataclass(frozen=True)
class TrialComparison:
    """The places at which two runs differ, or why they cannot be compared."""

    changes: list[ValueChange] = field(default_factory=list)
    refused: str = ""


@dataclass(kw_only=True)
class CompiledCalls:
    """What compiling a subject's saved calls has given in one tree."""

    compared: int = 0
    graphs: int = 0
    #: How many of the calls have needed a new graph.
    compiles: int = 0
    #: Each is a `counts.GraphBreak`.
    breaks: list[Any] = field(default_factory=list)
    #: By a name that both trees give a repeat of a call, the guard that has failed in it, if any.
    repeats: dict[str, str] = field(default_factory=dict)
    #: The `file:line` of the changed files' lines on its own path for compiling.
    lines: list[str] = field(default_factory=list)
    #: The first error or wrong result, in words.
    failure: str = ""
