"""Check which results share memory with which inputs, and whether operators declare that."""

from __future__ import annotations

from torch._subclasses.schema_check_mode import SchemaCheckMode

from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.checks.request import Check
from compileci.harness.runners.base import NotApplicable
from compileci.protocol.differences import Difference


def _compare_sharing(pair: PairedCall) -> list[Difference]:
    if pair.runner.only_returns:
        raise NotApplicable("under this config, a result shares no memory and nothing is written")
    return pair.run_and_compare([Part.ALIASING, Part.INPUTS]).differences()


def _check_declarations(pair: PairedCall) -> list[Difference]:
    pair.eager()
    inputs = pair.copy()
    try:
        with SchemaCheckMode():
            inputs.given_to(pair.runner.function)
    except RuntimeError as error:
        return [Difference("declaration", str(error).strip())]
    return []


#: Results share memory with inputs exactly as eager's do, and inputs are written alike.
SHARING = Check("aliasing", _compare_sharing, counts_recompiles=True, can_be_a_script=True)
#: Each operator writes to and aliases only what its schema says. Compilers rely on that.
DECLARATIONS = Check("declarations", _check_declarations)
