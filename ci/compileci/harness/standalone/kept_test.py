"""Write a script's calls as a test of `compile_check`, for `compileci keep`."""

from __future__ import annotations

import re

import torch

from compileci.harness.calls.outcome import Part
from compileci.harness.standalone.literals import LiteralWriter
from compileci.harness.standalone.script import ScriptWriter
from compileci.harness.standalone.source import RenderedScript, SourceBuilder
from compileci.protocol.differences import MISSING_ERROR, SAME_DRAW

_METHODS = {Part.GRADIENTS: ".gradients", Part.ALIASING: ".aliasing"}


def render(script: ScriptWriter) -> RenderedScript:
    """Return the test's source, or raise Unwritable."""
    request, source = script.request, SourceBuilder(is_main=False)
    source.add_import("from compileci.harness import Call")
    function = source.expression_for(request.function)
    if script.times > 1:
        function = f"lambda *a, **k: [{function}(*a, **k) for _ in range({script.times})][-1]"
    calls = source.calls(request.calls, LiteralWriter(source.expression_for, "cpu"))
    options = [
        f"name={request.name!r}",
        *(["mutates=True"] if script.eager.writes or script.times > 1 else []),
    ]
    if script.part == Part.ALIASING:
        options = options[:1]
    if request.tolerance and script.part != Part.ALIASING:
        source.add_import("from compileci.harness import Tolerance")
        options.append(f"tolerance={request.tolerance!r}")
    check = f"compile_check{_METHODS.get(script.part, '')}({function}, calls, {', '.join(options)})"
    modes, checks = script.context_managers(), {each.check for each in request.differences}
    more = ["    calls[-1] = calls[-1].raising()"] if MISSING_ERROR in checks else []
    more += ["    calls *= 8  # each has a seed of its own"] if SAME_DRAW in checks else []
    if request.modes and request.modes.default_dtype != torch.float32:
        more.append(f"    torch.set_default_dtype({request.modes.default_dtype})")
    lines = [
        f"def test_{re.sub(r'[^a-z0-9]+', '_', request.name.lower()).strip('_')}(compile_check):",
        f"    given = {calls}",
        "    calls = [Call(*args, **kwargs) for args, kwargs in given]",
        *more,
        *([f"    with {', '.join(modes)}:", f"        {check}"] if modes else [f"    {check}"]),
    ]
    return source.render("\n".join(lines))
