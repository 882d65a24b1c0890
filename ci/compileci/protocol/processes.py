"""Start Python, forked or afresh, and start the guard that ends it with the controller.

The launchers of both sides are built on this: `running.processes` and `harness.runtime.processes`.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compileci.protocol.forking import ForkedProcess

Process = subprocess.Popen[bytes] | ForkedProcess

#: The least time that is allowed for starting Python, importing and collecting.
STARTUP_SECONDS = 120
#: The most time that a killed process is waited for. One that hangs in a driver may never end.
KILL_SECONDS = 10
# Waits for the end of the controller's pipe, then ends the process group. TERM comes first
# because a compiler then deletes its unfinished output, which would otherwise stay in the cache.
_GUARD = "trap '' TERM INT; read line; kill -s TERM -- -$1; sleep 1; kill -s KILL -- -$1"


def start_python(
    python: Path,
    arguments: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    descriptors: Mapping[int, int],
    new_group: bool,
    server: Path | None,
    gives_up: Callable[[], bool] = lambda: False,
) -> Process:
    """Have a fork server start Python, or start it afresh if there is none or it does not answer.

    `descriptors` has our descriptors by their number in the new process. Beyond the standard
    streams, each must keep its number. A standard stream that is left out leads to /dev/null.
    """
    with Path(os.devnull).open("r+b") as null:
        streams = {number: descriptors.get(number, null.fileno()) for number in range(3)}
        if server and (
            forked := ForkedProcess.start(
                server,
                arguments,
                cwd=cwd,
                env=env,
                descriptors={**descriptors, **streams},
                group=0 if new_group else os.getpgrp(),
                gives_up=gives_up,
            )
        ):
            return forked
        return subprocess.Popen(
            [python, *arguments],
            cwd=cwd,
            env=env,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            pass_fds=[number for number in descriptors if number not in streams],
            start_new_session=new_group,
        )


def start_guard(lifeline: Path, leader: int) -> subprocess.Popen[bytes]:
    """Start a shell that ends a process group once nobody holds the named pipe `lifeline` open.

    A shell works even if every Python of the group hangs inside C. The guard of the caller's own
    group is a member of it, which keeps the group's id from being reused.
    """
    reading_end = os.open(lifeline, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.set_blocking(reading_end, True)
        return subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", str(leader)],
            cwd="/",
            env={"PATH": os.defpath},
            stdin=reading_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=leader != os.getpid(),
        )
    finally:
        os.close(reading_end)
