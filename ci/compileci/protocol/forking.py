"""Ask a fork server for a Python process that has torch imported already."""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

#: With `off`, every process imports torch for itself.
SWITCH = "COMPILECI_PRELOAD"
#: torch, and the libraries under it, read variables that begin like these as they are imported.
VARIABLES_OF_TORCH = (
    *("TORCH", "PYTORCH", "ATEN_", "AOT", "INDUCTOR_", "TRITON_", "FX_", "CXX"),
    *("OMP_", "GOMP_", "KMP_", "MKL", "OPENBLAS_", "ONEDNN_", "DNNL_", "CUDA_", "NVIDIA_"),
    *("NPY_", "NUMPY_", "SYMPY_"),
)
_POLL = 0.05


def variables_at_the_fork() -> dict[str, str] | None:
    """This process's environment as it began, if it comes from a fork server."""
    return getattr(sys, "compileci_forked_with", None)


def own_fork_server() -> Path | None:
    """Return the address of the fork server that this process comes from, if it does."""
    address = getattr(sys, "compileci_forked_by", None)
    return Path(address) if address else None


class Forked:
    """Has what its users need of `subprocess.Popen`. The process dies when this one does."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection = connection
        self._reading = threading.Lock()
        self.pid = pid
        self.returncode: int | None = None

    @classmethod
    def start(
        cls,
        server: Path,
        arguments: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        descriptors: Mapping[int, int],
        group: int,
        gives_up: Callable[[], bool] = lambda: False,
    ) -> Forked | None:
        """None if the server cannot do it. `arguments` are Python's: `-m ...` or `-c ...`.

        `descriptors` gives ours by their number in the new process. `group` 0 is a new group.
        """
        request = {"arguments": list(arguments), "cwd": str(cwd), "env": dict(env), "group": group}
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            connection.connect(str(server))
            socket.send_fds(connection, [b"\n"], list(descriptors.values()))
            connection.sendall(json.dumps(request | {"numbers": [*descriptors]}).encode() + b"\n")
            while not gives_up():
                if _is_readable(connection, _POLL):
                    if pid := _number_from(connection):
                        return cls(connection, pid)
                    break
        connection.close()
        return None

    def poll(self) -> int | None:
        """Its exit status, if it has ended."""
        with self._reading:
            if self.returncode is None and _is_readable(self._connection, 0):
                status = _number_from(self._connection)
                self.returncode = -signal.SIGKILL if status is None else status
                self._connection.close()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """The same, once it has."""
        waited = 0.0
        while (status := self.poll()) is None:
            if timeout is not None and waited >= timeout:
                raise subprocess.TimeoutExpired("a forked process", timeout)
            with suppress(OSError, ValueError):  # another thread has just read the status
                _is_readable(self._connection, _POLL)
            waited += _POLL
        return status

    def kill(self) -> None:
        """Unless it has ended."""
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    watch = select.poll()
    watch.register(connection, select.POLLIN)
    return bool(watch.poll(seconds * 1000))


def _number_from(connection: socket.socket) -> int | None:
    """The server writes each with eight characters. None if it has hung up."""
    with suppress(OSError, ValueError):
        return int(connection.recv(8, socket.MSG_WAITALL))
    return None
