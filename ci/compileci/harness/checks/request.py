"""Define a check, and a request to run one on some calls."""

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
from compileci.harness.values.resizing import Shapes
from compileci.harness.values.tensors import dtype_name
from compileci.harness.values.walking import tensors_in
from compileci.protocol.differences import Difference


@dataclass(frozen=True)
class Check:
    """One way to hold a call against eager. Each has a method of `Checker` that offers it."""

    name: str
    #: Makes one call and returns its differences, or raises `NotApplicable` to skip the call.
    differences: Callable[[PairedCall], list[Difference]]
    #: Whether the check simply calls the compiled function, so that a repeat must not compile
    #: again.
    counts_recompiles: bool = False
    #: Whether a script can do the same check. Only such calls go to `repro`, `speed` and `hunt`.
    can_be_a_script: bool = False
    #: Whether passing shows that the function gives the right values under the cell's config.
    compares_values: bool = False


@dataclass(frozen=True)
class ToleranceRule:
    """A tolerance of matrix.yaml: for the functions that fit a pattern, given these dtypes."""

    pattern: str
    tolerance: Tolerance
    dtypes: Collection[str] = ()

    def fits(self, names: Iterable[str], call: Call) -> bool:
        """Return whether the rule applies to this call of a function with these names."""
        given = set(map(dtype_name, tensors_in((call.args, call.kwargs))))
        named = any(fnmatch.fnmatchcase(name, self.pattern) for name in names)
        return named and (not self.dtypes or not given.isdisjoint(self.dtypes))


@dataclass(frozen=True)
class CheckRequest:
    """A check, with the function and the calls to run it on: one use of the fixture."""

    check: Check
    function: Function
    calls: list[Call]
    name: str
    tolerance: Tolerance | None = None
    mutates: bool = False
    #: How the calls differed, once the check has failed with a mismatch.
    differences: tuple[Difference, ...] = ()
    #: Entered around every use of the calls outside their test.
    guard: Callable[[], AbstractContextManager[object]] = nullcontext
    #: The modes that a saved call's test has made it under.
    modes: Modes | None = None
    #: The name of the error's type, once the check has failed with an error.
    error: str = ""
    #: The `CallRecord.other_shapes` of the call that has failed.
    other_shapes: Shapes = ()

    @property
    def place(self) -> str:
        """Return the `file:line` at which the function, or the module's `forward`, is defined."""
        is_a_module = self.function is call_module
        return places.place_of(self.calls[0].args[0].forward if is_a_module else self.function)
