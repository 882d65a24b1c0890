"""Read the controller's instructions, and write events to its journal."""

from __future__ import annotations

import errno
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from compileci.protocol import masking
from compileci.protocol.events import Event
from compileci.protocol.launch import LaunchFolder, LaunchSettings, ProtocolMismatchError, RunOrder
from compileci.protocol.processes import start_guard


class Channel:
    """A pytest process's connection to the controller that has started it."""

    def __init__(self, folder: Path) -> None:
        masking.learn_environment()
        self.folder = LaunchFolder(folder)
        try:
            self.settings = LaunchSettings.read(self.folder.settings)
        except ProtocolMismatchError as error:
            raise pytest.UsageError(str(error)) from None
        self._journal = os.open(self.settings.journal, os.O_WRONLY | os.O_APPEND)
        # The real ones: a wide fixture may replace this module's `os`.
        self._write, self._getpid, self._pid = os.write, os.getpid, os.getpid()
        self._guard: subprocess.Popen[bytes] | None = None

    def send(self, event: Event) -> None:
        """Append an event in a single write, so that those of several workers never mix."""
        if self._getpid() == self._pid:  # a child that a test has forked has no say
            line = event.to_line()
            if self._write(self._journal, line) < len(line):
                raise OSError(errno.ENOSPC, "the journal could not be written in full")

    def wait_for_order(self) -> RunOrder:
        """Return the tests to run, which the controller chooses once it has seen the collection."""
        while not self.folder.order.exists():
            time.sleep(0.01)
        return RunOrder(**json.loads(self.folder.order.read_bytes()))

    def die_with_controller(self) -> None:
        """Lead a process group that dies with the controller, even in a hang inside C."""
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        self._guard = start_guard(self.folder.lifeline, os.getpid())
