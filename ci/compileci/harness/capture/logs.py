"""A test may assert what was logged or printed, so it must see only its own calls do that."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from compileci.harness.objects import package_of


@contextmanager
def without_the_compilers() -> Iterator[None]:
    """pytest also captures torch's loggers that do not propagate, and dynamo traces into one."""
    with ExitStack() as stack:
        for name, logger in list(logging.root.manager.loggerDict.items()):
            if name.partition(".")[0] == "torch" and isinstance(logger, logging.Logger):
                for handler in list(logger.handlers):
                    if package_of(type(handler)) == "_pytest":
                        logger.removeHandler(handler)
                        stack.callback(logger.addHandler, handler)
        yield


@contextmanager
def silenced() -> Iterator[None]:
    """For a call that is made again from its copy."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
