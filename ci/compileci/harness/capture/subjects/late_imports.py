"""Search each module of the library that a test imports while it runs."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from compileci.harness.capture.subjects.patterns import SubjectSearch
from compileci.harness.runtime import randomness, seeding

_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


def watch(search: SubjectSearch) -> None:
    """Update the search after every such import, before the test can call what it has imported.

    The two passes may import a module in different tests. So an import is hidden from them, and
    has random numbers of its own.
    """
    importing = threading.local()

    def wrap(owner: Any, function: str, name_of: Callable[..., str | None]) -> None:
        real = getattr(owner, function)

        def load(*arguments: Any) -> Any:
            name = name_of(*arguments)
            if not name or name.partition(".")[0] not in search.packages or vars(importing):
                return real(*arguments)
            compiler = _set_compiler(None)
            try:
                with _unobserved(), randomness.preserved():
                    importing.name = name
                    seeding.seed(name)
                    try:
                        return real(*arguments)
                    finally:
                        search.forget(sys.modules.get(name))
                        search.update()
                        del importing.name
            finally:
                _set_compiler(compiler)

        # Under this file name, a warning skips the frame as it skips Python's own.
        load.__code__ = load.__code__.replace(co_filename=real.__code__.co_filename)
        torch._dynamo.eval_frame.skip_code(load.__code__)
        setattr(owner, function, load)

    # Python has no hook for the end of an import. A reload or a lazy loader only runs the module.
    wrap(
        importlib._bootstrap,
        "_find_and_load",
        lambda name, _: None if name in sys.modules else name,
    )
    wrap(importlib.machinery.SourceFileLoader, "exec_module", lambda loader, _: loader.name)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Turn off the eager pass's hooks, but not those of a project's own coverage or profiler."""
    with ExitStack() as stack:
        hooks: Any = [(sys.getprofile(), sys.setprofile), (sys.gettrace(), sys.settrace)]
        for hook, set_hook in hooks:
            if str(getattr(hook, "__module__", "")).startswith("compileci."):
                set_hook(None)
                stack.callback(set_hook, hook)
        yield
