"""What a check is asked to do."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.runners.base import Function, call_module
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call, Tolerance
from compileci.harness.values import places
from compileci.harness.values.tensors import dtype_name
from compileci.harness.values.walking import tensors_in
from compileci.protocol.differences import Difference


@dataclass(frozen=True)
class Check:
    """One way to hold a call against eager. Each has a method of `Checker` that offers it."""

    name: str
    #: Makes one call, and returns its differences. It raises `NotApplicable` to skip the call.
    differences: Callable[[PairedCall], list[Difference]]
    #: Whether it simply calls the compiled function, so that a repeat must not compile again.
    counts_recompiles: bool = False
    #: Whether a script can compare what it does. Only such calls go to `repro`, `speed` and `hunt`.
    can_be_a_script: bool = False


@dataclass(frozen=True)
class ToleranceRule:
    """A tolerance of matrix.yaml: for the functions that fit a pattern, given these dtypes."""

    pattern: str
    tolerance: Tolerance
    dtypes: Collection[str] = ()

    def fits(self, names: Iterable[str], call: Call) -> bool:
        """Whether it is for this call of a function with these names."""
        given = set(map(dtype_name, tensors_in((call.args, call.kwargs))))
        named = any(fnmatch.fnmatchcase(name, self.pattern) for name in names)
        return named and (not self.dtypes or not given.isdisjoint(self.dtypes))


@dataclass(frozen=True)
class CheckRequest:
    """One use of the fixture."""

    check: Check
    function: Function
    calls: list[Call]
    name: str
    tolerance: Tolerance | None = None
    mutates: bool = False
    #: Once it has failed with a mismatch, how it differed.
    differences: tuple[Difference, ...] = ()
    #: Entered around every use of its calls outside their test.
    guard: Callable[[], AbstractContextManager[object]] = nullcontext
    #: For a saved call, those that its test has made it under.
    modes: Modes | None = None
    #: Once it has failed with an error, the name of its type.
    error: str = ""

    @property
    def place(self) -> str:
        """The `file:line` at which its function, or its module's `forward`, is defined."""
        is_a_module = self.function is call_module
        return places.place_of(self.calls[0].args[0].forward if is_a_module else self.function)
