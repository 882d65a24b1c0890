"""Keep pytest from capturing the compiler's logs."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from compileci.harness.values.objects import package_of


@contextmanager
def uncaptured() -> Iterator[None]:
    """Take pytest's handlers off torch's loggers that do not propagate.

    A test may assert what was logged. And dynamo prints every graph if its trace log has a handler.
    """
    with ExitStack() as stack:
        for name, logger in list(logging.root.manager.loggerDict.items()):
            if getattr(logger, "handlers", None) and name.partition(".")[0] == "torch":
                assert isinstance(logger, logging.Logger)
                for handler in list(logger.handlers):
                    if package_of(type(handler)) == "_pytest":
                        logger.removeHandler(handler)
                        stack.callback(logger.addHandler, handler)
        yield
