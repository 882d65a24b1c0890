"""The ways to run a function: one module for each kind of config, and their registry."""

from __future__ import annotations

from compileci.harness.runners.base import Function, Runner
from compileci.harness.runners.compile import Compiled
from compileci.harness.runners.dynamo_hooks import Activity
from compileci.harness.runners.export import Decomposed, DynamicallyExported, Exported, Packaged
from compileci.harness.runners.torchscript import Scripted, Traced
from compileci.protocol.config import CompileConfig

#: A function must agree with eager under each runner of its config's kind.
BY_KIND: dict[str, tuple[type[Runner], ...]] = {
    "compile": (Compiled,),
    "script": (Scripted,),
    "trace": (Traced,),
    "export": (Exported, DynamicallyExported, Decomposed),
    "aoti": (Packaged,),
}


def runners_of(
    function: Function, name: str, config: CompileConfig, activity: Activity
) -> list[Runner]:
    """New ones, which have compiled nothing yet."""
    return [kind(function, name, config, activity) for kind in BY_KIND[config.kind]]
