"""The checks of a call's result: against eager, against the CPU, and where eager raises."""

from __future__ import annotations

from compileci.harness.calls import other_sizes
from compileci.harness.calls.comparison import Comparison, Rules, compare
from compileci.harness.calls.outcome import Outcome, Part, describe_error
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.checks.request import Check
from compileci.harness.runners.base import NotApplicable
from compileci.harness.runtime import isolation
from compileci.protocol import coverage
from compileci.protocol.differences import Difference


def _compare_values(pair: PairedCall) -> list[Difference]:
    comparison = pair.run_and_compare([Part.RESULT, Part.INPUTS, Part.GLOBALS])
    found = comparison.differences() or other_sizes.find_differences(pair)
    if pair.record.has_untried_sizes and not found:
        raise NotApplicable(f"it {coverage.REASONS['untried_sizes']}")
    return _unless_only_drawn(comparison, found)


def _compare_with_cpu(pair: PairedCall) -> list[Difference]:
    expected = pair.eager(pair.copy(lambda tensor: tensor.cpu()))
    comparison = pair.compare(pair.compiled(), expected, [Part.RESULT], layout=False)
    found = [each.prefixed("cpu") for each in comparison.differences() if each.check != "device"]
    return _unless_only_drawn(comparison, found)


def _unless_only_drawn(comparison: Comparison, found: list[Difference]) -> list[Difference]:
    if comparison.has_other_draws and not found:
        raise NotApplicable("it draws other random numbers under this config")
    return found


def _run_compiled(pair: PairedCall) -> list[Difference]:
    pair.compiled()
    return []


def check_raises(pair: PairedCall) -> list[Difference]:
    """Check that the compiled call raises where eager does. Its type of error may be another."""
    expected = pair.call.raises
    try:
        pair.eager()
    except EagerError as raised:
        error = raised.__cause__
        if expected and not isinstance(error, expected):
            raise
    else:
        if expected:
            message = f"call {pair.number} of {pair.runner.name} did not raise {expected.__name__}"
            raise EagerError from AssertionError(message)
        return []
    try:
        function = pair.in_modes(pair.runner.prepare_to_raise(pair.copy))
        isolation.seed(pair.number)
        pair.copy().given_to(function)
    except Exception:
        return []
    return compare(Outcome(), Outcome(error=describe_error(error)), Rules()).differences()


#: The result and the inputs afterwards are eager's.
VALUES = Check(
    "values", _compare_values, counts_recompiles=True, can_be_a_script=True, compares_values=True
)
#: The result on the cell's device is what eager gives on the CPU.
VALUES_ON_CPU = Check("values on the CPU", _compare_with_cpu, compares_values=True)
#: The call compiles and runs. Nothing is compared.
ONLY_COMPILED = Check("only compiled", _run_compiled, counts_recompiles=True)
