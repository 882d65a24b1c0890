"""Ways to plant a fault for a check to find."""

import pytest

from compileci.harness import Checker, CompileConfig, Mismatch


def checker(backend="eager", **config):
    return Checker(CompileConfig(backend=backend, **{"shapes": "static"} | config))


def spoiling(spoil):
    """A backend that compiles correctly, and then spoils each result."""
    return lambda graph, _: lambda *inputs: [spoil(output) for output in graph(*inputs)]


def record_of(check, *arguments, **options):
    """The record of the mismatch that a check must raise."""
    with pytest.raises(Mismatch) as raised:
        check(*arguments, **options)
    return raised.value.record
