"""Do once, in a shared fork server, what each process that is forked from it would do first.

`in_process` gives this file to its servers as their `sitecustomize`. An error only ends the
warm-up early.
"""

import contextlib
import gc
import importlib
import pkgutil
import sys


def import_the_harness():
    """Import all of it but pytest's plugins, which note the state of their own process."""
    import compileci.harness

    plugins = ("compileci.harness.plugin", "xdist", "pytest_jsonreport")
    sys.modules.update(dict.fromkeys(plugins))
    for module in pkgutil.walk_packages(compileci.harness.__path__, "compileci.harness."):
        with contextlib.suppress(ImportError, AttributeError):  # the stub lacks most of torch
            importlib.import_module(module.name)
    for name in plugins:
        del sys.modules[name]


def start_the_compiler():
    import torch

    from compileci.harness.keys import extensions

    torch.compile(lambda x: x + 1, backend="aot_eager", dynamic=True)(torch.ones(3))
    torch.compiler.reset()
    extensions.refuse_foreign_code()


gc.disable()
for name in ("pytest", "execnet", "pdb", "torch"):
    importlib.import_module(name)
import_the_harness()
if hasattr(sys.modules["torch"], "compile"):
    start_the_compiler()
