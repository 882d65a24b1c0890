"""Count how often a test's own `torch.compile` compiles each function."""

from __future__ import annotations

import re
import types
from collections import Counter, defaultdict

from compileci.harness.calls import records
from compileci.harness.runners import recompiles
from compileci.protocol.counts import OWN_COMPILE, CompiledCall, CompiledCalls

#: The name of the rest of a function, after a graph break.
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$")


class OwnGraphs:
    """Collects the frames that dynamo compiles during one test group of the eager pass."""

    def __init__(self) -> None:
        #: By the dotted name of a function, how often each part of it was compiled.
        self._compiles: dict[str, Counter[types.CodeType]] = defaultdict(Counter)
        #: The most compiles of any part, as the running test began.
        self._before: dict[str, int] = {}
        self._series = ""

    @property
    def has_compiled(self) -> bool:
        return bool(self._compiles)

    def begin_test(self) -> None:
        self._before = {name: max(parts.values()) for name, parts in self._compiles.items()}

    def add(self, frame: types.FrameType) -> None:
        """Count a call of dynamo's `_compile`, whose frame this is."""
        code, module = frame.f_locals["code"], frame.f_locals["globals"].get("__name__")
        name = _RESUMED.sub(r"\1", getattr(code, "co_qualname", code.co_name))
        self._compiles[f"{module}.{name}"][code] += 1

    def records(self, test: str, key: str) -> CompiledCalls:
        """Return the test's record of each function that its group has compiled so far.

        `key` is the digest of the test's code.
        """
        self._series = self._series or records.short_digest((test, OWN_COMPILE))
        found: CompiledCalls = {}
        for name, parts in self._compiles.items():
            [(code, total)] = parts.most_common(1)
            graphs = total - self._before.get(name, 0)
            call = CompiledCall(series=self._series, keys=[key], graphs=graphs, total=total)
            if graphs and total > 1 and (guard := recompiles.find_last_guard(code)):
                call["guard"], call["where"] = guard.text, guard.where
            found[name] = {OWN_COMPILE: call}
        return found
