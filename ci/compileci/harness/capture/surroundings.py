"""Tell whether a call meets other settings in the compiled pass than it met in the eager pass.

A test that only the eager pass has run may have left a switch in another position.
"""

from __future__ import annotations

import os
import re

from compileci.harness.runtime import module_state
from compileci.harness.runtime.modes import Modes

#: The variables that pytest and the compiler set for themselves.
_OWN_VARIABLES = (b"PYTEST_", b"TORCH", b"TRITON_")


class Surroundings:
    """Lists a process's plain settings, as a call has left them. Make it before the first test."""

    def __init__(self, device: str, temporary: re.Pattern[str]) -> None:
        self._device, self._temporary = device, temporary
        self._environment: dict[bytes, bytes] = vars(os.environb)["_data"]
        self._at_the_start = dict(self._environment)

    def of_a_call(self, modules: list[str]) -> dict[str, str]:
        """Return the modes, the changed environment variables and the modules' plain values."""
        changed = self._environment.items() ^ self._at_the_start.items()
        names = (name for name, _ in changed if not name.startswith(_OWN_VARIABLES))
        found = {f"${name!r}": repr(self._environment.get(name)) for name in names}
        return (
            found | module_state.plain_settings(modules) | {"": repr(Modes.current(self._device))}
        )

    def differ_from(self, noted: dict[str, str], modules: list[str]) -> bool:
        """Return whether a setting has another value here. What a cache lacks does not count."""
        here = self.of_a_call(modules)
        names = (name for name in noted if name in here or name.startswith("$"))
        pairs = ((noted[name], here.get(name, "")) for name in names)
        scrub = self._temporary.sub
        return any(one != other and scrub("", one) != scrub("", other) for one, other in pairs)
