"""Saved calls on disk, for `speed` and `hunt`. Each is a small module, with its data beside it."""

from __future__ import annotations

import dataclasses
import json
import sys
import types
from pathlib import Path

from compileci.harness.checks import results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners.base import call_module
from compileci.harness.runners.compile import backend_expression
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call, Tolerance
from compileci.harness.standalone.source import Source, Written
from compileci.protocol.config import CompileConfig

#: Each stays referenced, or Python would clear its variables.
_modules = [sys.modules["__main__"]]


def written(job: CheckRequest, config: CompileConfig) -> Written:
    """Raises Unwritable."""
    source, modes = Source(), job.modes
    assert modes
    function = "None" if job.function is call_module else source.name_of(job.function)
    lines = [
        f"FUNCTION = {function}",
        f"CALLS = {source.calls(job.calls, None)}",
        f"BACKEND = {backend_expression(config, source) if config.traits.uses_dynamo else None}",
        f"MODES = {tuple(vars(modes).values())!r}",
        f"TOLERANCE = {vars(job.tolerance) if job.tolerance else None!r}",
    ]
    return source.written("\n".join(lines))


def load(path: Path, name: str, config: CompileConfig) -> tuple[CheckRequest, CompileConfig]:
    """The config comes back with a project's own backend in place of its name.

    The module is `__main__` from here on, since its data refers to the classes that it defines.
    """
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = str(path)
    _modules.append(module)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    job = CheckRequest(
        results.VALUES,
        module.FUNCTION or call_module,
        [Call(*args, **kwargs) for args, kwargs in vars(module).pop("CALLS")],
        name,
        Tolerance(**module.TOLERANCE) if module.TOLERANCE else None,
        mutates=True,
        modes=Modes(*module.MODES),
    )
    return job, dataclasses.replace(config, backend=module.BACKEND or config.backend)


def import_as_the_tests_did(folder: Path) -> None:
    """pytest and a conftest.py may have added to the import path."""
    for path in sorted(folder.glob("*.path"))[:1]:
        sys.path[:] = json.loads(path.read_bytes())
