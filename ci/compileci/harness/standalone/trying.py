"""Run a script in this process, to see which of its forms shows a failure."""

from __future__ import annotations

import dataclasses
import runpy
import tempfile
from pathlib import Path

from compileci.harness.runtime import isolation
from compileci.harness.standalone.script import ScriptWriter
from compileci.protocol.identity import error_signature


def run_file(path: Path) -> Exception | None:
    """Run a script under a compiler that has seen nothing, and return its error."""
    try:
        with isolation.fresh_compiler(), isolation.isolated(), isolation.quietly():
            runpy.run_path(str(path), run_name="__main__")
    except Exception as error:
        return error
    return None


def run_for_signature(script: ScriptWriter) -> str | None:
    """Run a script, and return its error's signature, or None if it passes."""
    with tempfile.TemporaryDirectory() as folder:
        script.render().save(path := Path(folder, "repro.py"))
        with script.request.guard():
            error = run_file(path)
    if isinstance(error, PermissionError):
        raise error
    root: BaseException | None = error
    while root and root.__cause__:  # the ONNX exporter's errors all begin alike
        root = root.__cause__
    return f"{error_signature(error)} from {error_signature(root)}" if error and root else None


def with_a_float64_baseline(script: ScriptWriter) -> ScriptWriter:
    """Return the script in the form that PyTorch asks for, if its fault shows in that too."""
    if not script.can_have_a_baseline:
        return script
    other = dataclasses.replace(script, has_a_baseline=True)
    return other if "are not close" in (run_for_signature(other) or "") else script
