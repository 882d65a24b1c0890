"""Shield the compiler from a test's mocks of what it needs, such as `open` or the clock."""

from __future__ import annotations

import builtins
import io
import os
import pathlib
import shutil
import subprocess
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from compileci.harness.runtime import effects

_NEEDED = (builtins, io, os, os.path, pathlib.Path, shutil, subprocess, tempfile, time)


def tripped_dynamo(error: BaseException) -> bool:
    """Return whether dynamo has asked a mock for an attribute that it lacks, as a spy does."""
    frames = traceback.walk_tb(error.__traceback__)
    *_, caller, last = ["", "", *(str(frame.f_globals.get("__name__")) for frame, _ in frames)]
    return last == "unittest.mock" and caller.startswith("torch._dynamo.")


class RealBuiltins:
    """The functions that the compiler needs, as they were before the first test."""

    def __init__(self) -> None:
        self._real = [
            (holder, name, value)
            for holder in _NEEDED
            for name, value in vars(holder).items()
            if callable(value) and not name.startswith("_")
        ]
        self._real += [(torch, "save", torch.save), (torch, "load", torch.load)]

    def _replaced(self) -> list[tuple[Any, str, Any]]:
        return [each for each in self._real if vars(each[0]).get(each[1]) is not each[2]]

    @property
    def are_replaced(self) -> bool:
        """Return whether a test has replaced any of them."""
        return bool(self._replaced())

    @property
    def clock_is_replaced(self) -> bool:
        """Return whether a clock is mocked. Dynamo reads it, and would use up its values."""
        return any(holder is time and name != "sleep" for holder, name, _ in self._replaced())

    @contextmanager
    def real(self) -> Iterator[None]:
        """Put the real functions back for a backend, and block the effects of any library code."""
        with ExitStack() as stack:
            for holder, name, value in (replaced := self._replaced()):
                stack.callback(setattr, holder, name, vars(holder).get(name))
                setattr(holder, name, value)
            if replaced:
                stack.enter_context(effects.watched(blocks=True))
            yield
