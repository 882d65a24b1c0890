"""A suite's way of saying that some of its collecting bears on no result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

#: The plugin that records footprints puts itself here.
listeners: list[Callable[[], AbstractContextManager[object]]] = []


@contextmanager
def choosing_tests() -> Iterator[None]:
    """Around code that only decides which tests there are, and gives them no value.

    A change to a function that runs during collection makes `--affected` run every test. One that
    runs only in here does not.
    """
    with ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener())
        yield
