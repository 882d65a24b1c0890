"""A test may replace parts of Python that the compiler needs, such as `open` or the clock."""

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
    """Whether dynamo has asked a mock for an attribute that it lacks, as happens with a spy."""
    frames = traceback.walk_tb(error.__traceback__)
    *_, caller, last = ["", "", *(str(frame.f_globals.get("__name__")) for frame, _ in frames)]
    return last == "unittest.mock" and caller.startswith("torch._dynamo.")


class Essentials:
    """Make one before the first test."""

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
        """Whether any is."""
        return bool(self._replaced())

    @property
    def clock_is_replaced(self) -> bool:
        """Dynamo reads the time as it traces, and would use up the values of such a mock."""
        return any(holder is time and name != "sleep" for holder, name, _ in self._replaced())

    @contextmanager
    def real(self) -> Iterator[None]:
        """For a backend. Any code of the library that it runs must still have no effect."""
        with ExitStack() as stack:
            for holder, name, value in (replaced := self._replaced()):
                stack.callback(setattr, holder, name, vars(holder).get(name))
                setattr(holder, name, value)
            if replaced:
                stack.enter_context(effects.noticed(blocks=True))
            yield
