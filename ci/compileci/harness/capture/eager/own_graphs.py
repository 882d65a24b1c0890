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
    """Collects the frames that dynamo compiles during one test of the eager pass."""

    def __init__(self) -> None:
        #: By the dotted name of a function, how often each part of it was compiled.
        self._compiles: dict[str, Counter[types.CodeType]] = defaultdict(Counter)

    def add(self, frame: types.FrameType) -> None:
        """Count a call of dynamo's `_compile`, whose frame this is."""
        code, module = frame.f_locals["code"], frame.f_locals["globals"].get("__name__")
        name = _RESUMED.sub(r"\1", getattr(code, "co_qualname", code.co_name))
        self._compiles[f"{module}.{name}"][code] += 1

    def records(self, test: str, key: str) -> CompiledCalls:
        """Return a record for each function. `key` is the digest of the test's code."""
        found: CompiledCalls = {}
        for name, parts in self._compiles.items():
            [(code, graphs)] = parts.most_common(1)
            series = records.short_digest((test, OWN_COMPILE))
            call = CompiledCall(series=series, keys=[key], graphs=graphs, total=graphs)
            if graphs > 1 and (guard := recompiles.find_last_guard(code)):
                call["guard"], call["where"] = guard.text, guard.where
            found[name] = {OWN_COMPILE: call}
        return found
