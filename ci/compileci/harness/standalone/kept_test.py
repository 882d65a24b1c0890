"""A script's calls as a test of `compile_check`, for `compileci keep`."""

from __future__ import annotations

import re

from compileci.harness.calls.outcome import Part
from compileci.harness.standalone.literals import Literals
from compileci.harness.standalone.script import Script
from compileci.harness.standalone.source import Source, Written

_METHODS = {Part.GRADIENTS: ".gradients", Part.ALIASING: ".aliasing"}


def written(script: Script) -> Written:
    """Raises Unwritable."""
    job, source = script.job, Source(is_main=False)
    source.imports("from compileci.harness import Call")
    function = source.name_of(job.function)
    if script.times > 1:
        function = f"lambda *a, **k: [{function}(*a, **k) for _ in range({script.times})][-1]"
    calls = source.calls(job.calls, Literals(source.name_of, "cpu"))
    options = [
        f"name={job.name!r}",
        *(["mutates=True"] if script.eager.writes or script.times > 1 else []),
    ]
    if script.part == Part.ALIASING:
        options = options[:1]
    if job.tolerance and script.part != Part.ALIASING:
        source.imports("from compileci.harness import Tolerance")
        options.append(f"tolerance={job.tolerance!r}")
    check = f"compile_check{_METHODS.get(script.part, '')}({function}, calls, {', '.join(options)})"
    modes = script.context_managers()
    lines = [
        f"def test_{re.sub(r'[^a-z0-9]+', '_', job.name.lower()).strip('_')}(compile_check):",
        f"    given = {calls}",
        "    calls = [Call(*args, **kwargs) for args, kwargs in given]",
        *([f"    with {', '.join(modes)}:", f"        {check}"] if modes else [f"    {check}"]),
    ]
    return source.written("\n".join(lines))
