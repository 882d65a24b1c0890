"""Make a call that has been compiled again, on copies and from the state that it began in."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from compileci.harness.runners.base import Function, Runner, with_config_modes
from compileci.harness.runtime import torch_settings
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs


@dataclass(frozen=True)
class RepeatableCall:
    """A call whose graphs its runner still has. Use it inside `globals.in_force()`."""

    runner: Runner
    #: Returns a new copy of the arguments. It may be given a `TensorChange`.
    copy: Callable[..., Inputs]
    globals: Snapshot
    #: The cell's device, which autocast is turned on for.
    device: str
    has_a_self: bool

    def eager(self, call: Call) -> Any:
        """Make the call with these arguments, without any compiler."""
        return self._make(self.runner.eager_function, call)

    def compiled(self, call: Call) -> Any:
        """Make the call with these arguments. The runner's activity then shows what has run."""
        with self.runner.activity.watching():
            return self._make(self.runner.prepare(self.copy), call)

    def _make(self, function: Function, call: Call) -> Any:
        """Make a call. Each gets the same random numbers, so that chance picks the same branch."""
        self.globals.restore_generators()
        function = with_config_modes(self.runner.config, self.device, function)
        with torch_settings.preserved():
            return function(*call.args, **call.kwargs)

    def repeating(self) -> AbstractContextManager[object]:
        """Keep what runs inside out of the test's key, and mark its graphs as those of repeats."""
        return mock.patch.object(self.runner.activity, "is_repeating", True)
