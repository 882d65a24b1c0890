"""Find the backend at fault in a failing script, and reduce the script to torch alone."""

from __future__ import annotations

import dataclasses
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from compileci.causes import identity
from compileci.causes.cause import Cause
from compileci.common import files
from compileci.protocol.config import BACKENDS
from compileci.protocol.saved import ReducedGraph
from compileci.running.service import Service, ServiceError
from compileci.upstream.bench import TIME_LIMIT, Bench, Script, ScriptResult

#: Each layer of torch.compile with the backend that ends after it.
LAYERS = {
    "dynamo": "eager",
    "AOTAutograd": "aot_eager",
    "decompositions": "aot_eager_decomp_partition",
    "inductor": "inductor",
}
#: The time for making a graph smaller, at one compile a step.
REDUCING_SECONDS = 45
#: The least time that the reducer gets to start, however short the tests' timeout is.
_STARTUP_SECONDS = 120


@dataclass(frozen=True)
class Examination:
    """What is known of a fault beside its script."""

    #: The script as it was given, and one that needs only torch.
    with_library: Script
    torch_alone: Script | None = None
    #: The first of `LAYERS`' backends that fails, or the config's own.
    backend: str = ""
    #: The output of `collect_env`.
    environment: str = ""
    graph: ReducedGraph = field(default_factory=lambda: ReducedGraph([], []))

    @property
    def script(self) -> Script:
        return self.torch_alone or self.with_library

    def copy_to(self, folder: Path) -> Examination:
        """Return a copy whose scripts are in a folder that outlasts the bench."""
        name = uuid.uuid4().hex
        return dataclasses.replace(
            self,
            with_library=self.with_library.copy_to(folder / f"{name}.py"),
            torch_alone=self.torch_alone and self.torch_alone.copy_to(folder / f"{name}_alone.py"),
        )

    def fingerprint(self, cause: Cause) -> str:
        """Return a text that the subjects with one fault share, or nothing if that is not known.

        Wrong results are one fault if the same operators give them, or else the same lines.
        """
        if (of_an_error := identity.error_fingerprint(cause)) or not cause.mismatch:
            return of_an_error
        if self.torch_alone:
            return files.digest(sorted(set(self.graph.operators)))
        checks = identity.without_numbers(cause.text).partition(": ")[2].partition(", with ")[0]
        checks = "values" if checks.endswith("values") else checks  # wrong ones spoil gradients
        return files.digest(checks, self.graph.lines) if self.graph.lines else ""


def examine(
    bench: Bench, script: Script, cause: Cause, seconds: float = REDUCING_SECONDS
) -> Examination:
    """Examine a script that fails for this cause. `seconds` bounds the reducing."""
    found, config = Examination(script, environment=bench.collect_env()), bench.config
    if not config.traits.uses_dynamo:
        return found
    patience = max(bench.target.timeout, _STARTUP_SECONDS)
    with bench.open_reducer() as reducer:
        backend = _find_backend(reducer, patience, script, cause, config.backend)
        found = dataclasses.replace(found, backend=backend)
        out = bench.new_path()
        arguments = {"script": str(script.path), "out": str(out), "check": _check_of(cause)}
        with suppress(ServiceError):
            graph = ReducedGraph(**reducer.call("reduce", patience, seconds=seconds, **arguments))
            found = dataclasses.replace(found, graph=graph)
    if not (out.exists() and Script(out, "", is_of_a_graph=True).needs_only_torch):
        return found
    if cause.text.startswith("timeout"):
        limit_time(Script(out, ""), bench)
    # A backend of the project's own may have the fault, however few operators show it.
    alone = bench.confirm(out, cause) if config.backend in BACKENDS else None
    alone = alone and dataclasses.replace(alone, is_of_a_graph=True)
    return dataclasses.replace(found, torch_alone=alone)


def limit_time(script: Script, bench: Bench) -> None:
    """Make the script of a hang end by itself."""
    limit = TIME_LIMIT.format(seconds=bench.target.timeout)
    script.path.write_text(limit + script.text, "utf-8")


def _find_backend(reducer: Service, patience: float, script: Script, cause: Cause, own: str) -> str:
    """Return the first backend under which a script fails in the same way."""
    backends = list(LAYERS.values())
    for backend in backends[: backends.index(own) if own in backends else 1]:
        try:
            printed = reducer.call("run_under", patience, script=str(script.path), backend=backend)
        except ServiceError as error:
            if error.death and cause.death:
                return backend
        else:
            if ScriptResult(int(bool(printed)), printed).shows(cause):
                return backend
    return own


def _check_of(cause: Cause) -> str:
    """Return what must fail in a reduced graph, as `Reducer.reduce` names it."""
    if cause.error and cause.error.mismatch:
        return cause.error.mismatch.differences[0].check
    return "death" if cause.death else "error"
