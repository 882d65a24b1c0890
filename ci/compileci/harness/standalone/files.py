"""Write and load saved calls for `speed` and `hunt`. Each is a small module with a data file."""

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
from compileci.harness.standalone.source import RenderedScript, SourceBuilder
from compileci.protocol.config import CompileConfig

#: Every module that has been `__main__`. Without a reference, Python would clear its variables.
_modules = [sys.modules["__main__"]]


def render(request: CheckRequest, config: CompileConfig) -> RenderedScript:
    """Return the module for a request's calls, or raise Unwritable."""
    source, modes = SourceBuilder(), request.modes
    assert modes
    function = (
        "None" if request.function is call_module else source.expression_for(request.function)
    )
    lines = [
        f"FUNCTION = {function}",
        f"CALLS = {source.calls(request.calls, None)}",
        f"BACKEND = {backend_expression(config, source) if config.traits.uses_dynamo else None}",
        f"MODES = {tuple(vars(modes).values())!r}",
        f"TOLERANCE = {vars(request.tolerance) if request.tolerance else None!r}",
    ]
    return source.render("\n".join(lines))


def load(path: Path, name: str, config: CompileConfig) -> tuple[CheckRequest, CompileConfig]:
    """Load saved calls. Return them, and the config with a project's own backend as a function.

    The module is `__main__` from here on, since its data refers to the classes that it defines.
    """
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = str(path)
    _modules.append(module)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    request = CheckRequest(
        results.VALUES,
        module.FUNCTION or call_module,
        [Call(*args, **kwargs) for args, kwargs in vars(module).pop("CALLS")],
        name,
        Tolerance(**module.TOLERANCE) if module.TOLERANCE else None,
        mutates=True,
        modes=Modes(*module.MODES),
    )
    return request, dataclasses.replace(config, backend=module.BACKEND or config.backend)


def restore_import_path(folder: Path) -> None:
    """Use the import path of the tests, which pytest and a conftest.py may have added to."""
    for path in sorted(folder.glob("*.path"))[:1]:
        sys.path[:] = json.loads(path.read_bytes())
