"""The test process's side of a launch: its instructions, its journal and its guard."""

from __future__ import annotations

import errno
import json
import os
import subprocess
import time
from pathlib import Path

from compileci.protocol import masking
from compileci.protocol.events import Event
from compileci.protocol.keys import Mode
from compileci.protocol.launch import LaunchFolder, LaunchSettings

# Waits for the end of the controller's pipe, then ends its own process group. TERM comes first
# because a compiler then deletes its unfinished output, which would otherwise stay in the cache.
_GUARD = "trap '' TERM INT; read line; kill -TERM 0; sleep 1; kill -KILL 0"


class Channel:
    """To and from the controller that has started this pytest."""

    def __init__(self, folder: Path) -> None:
        masking.learn_environment()
        self.folder = LaunchFolder(folder)
        self.settings = LaunchSettings(**json.loads(self.folder.settings.read_bytes()))
        self._journal = os.open(self.settings.journal, os.O_WRONLY | os.O_APPEND)
        # The real ones: a wide fixture may replace this module's `os`.
        self._write, self._getpid, self._pid = os.write, os.getpid, os.getpid()
        self._guard: subprocess.Popen[bytes] | None = None

    def send(self, event: Event) -> None:
        """Append an event in a single write, so that those of several workers never mix."""
        if self._getpid() == self._pid:  # a child that a test has forked has no say
            line = event.line()
            if self._write(self._journal, line) < len(line):
                raise OSError(errno.ENOSPC, "the journal could not be written in full")

    def wait_for_order(self) -> list[str]:
        """The tests to run, in order. The controller decides once it has seen the collection."""
        path = self.folder.order
        while not path.exists():
            time.sleep(0.01)
        order: list[str] = json.loads(path.read_bytes())
        return order

    def whole_files(self) -> set[str]:
        """Once the order is there: the files whose tests must share a worker."""
        return set(json.loads(self.folder.whole_files.read_bytes()))

    def modes(self) -> dict[str, Mode]:
        """Return the mode of each test that is to have a key, once the order is there."""
        modes: dict[str, Mode] = json.loads(self.folder.modes.read_bytes())
        return modes

    def guard(self) -> None:
        """Lead a process group that dies with the controller, even in a hang inside C."""
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        lifeline = os.open(self.folder.lifeline, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(lifeline, True)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            env={"PATH": os.defpath},
            stdin=lifeline,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        os.close(lifeline)
