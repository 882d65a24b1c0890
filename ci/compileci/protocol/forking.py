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

#: The environment variable whose value `off` makes every process import torch for itself.
SWITCH = "COMPILECI_PRELOAD"
#: torch, and the libraries under it, read variables that begin like these as they are imported.
VARIABLES_OF_TORCH = (
    *("TORCH", "PYTORCH", "ATEN_", "AOT", "INDUCTOR_", "TRITON_", "FX_", "CXX"),
    *("OMP_", "GOMP_", "KMP_", "MKL", "OPENBLAS_", "ONEDNN_", "DNNL_", "CUDA_", "NVIDIA_"),
    *("NPY_", "NUMPY_", "SYMPY_"),
)
_POLL = 0.05
#: The most time that a server is waited for. A new one has to import torch first.
_ANSWER_SECONDS = 120


def env_at_fork() -> dict[str, str] | None:
    """Return the environment that this process began with, or None unless it was forked."""
    return getattr(sys, "compileci_forked_with", None)


def own_fork_server() -> Path | None:
    """Return the address of the fork server that this process comes from, if it does."""
    address = getattr(sys, "compileci_forked_by", None)
    return Path(address) if address else None


class ForkedProcess:
    """A process that a fork server has started, with the methods of `Popen` that we use.

    The server kills the process when the connection closes, and so when its client dies.
    """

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
        gives_up: Callable[[], bool],
    ) -> ForkedProcess | None:
        """Ask the server at an address for a process. Return None if it gives none.

        `arguments` are Python's, and begin with `-m` or `-c`. `descriptors` has our descriptors by
        their number in the new process. `group` is the process group to join, or 0 for a new one.
        """
        request = {"arguments": list(arguments), "cwd": str(cwd), "env": dict(env), "group": group}
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            connection.connect(str(server))
            socket.send_fds(connection, [b"\n"], list(descriptors.values()))
            connection.sendall(json.dumps(request | {"numbers": [*descriptors]}).encode() + b"\n")
            for _ in range(int(_ANSWER_SECONDS / _POLL)):  # a test may have replaced the clock
                if gives_up():
                    break
                if _is_readable(connection, _POLL):
                    if pid := _receive_number(connection):
                        return cls(connection, pid)
                    break
        connection.close()
        return None

    def poll(self) -> int | None:
        """Return the exit status, or None while the process runs."""
        with self._reading:
            if self.returncode is None and _is_readable(self._connection, 0):
                status = _receive_number(self._connection)
                self.returncode = -signal.SIGKILL if status is None else status
                self._connection.close()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the exit status, or raise TimeoutExpired after `timeout` seconds."""
        waited = 0.0
        while (status := self.poll()) is None:
            if timeout is not None and waited >= timeout:
                raise subprocess.TimeoutExpired("a forked process", timeout)
            with suppress(OSError, ValueError):  # another thread has just read the status
                _is_readable(self._connection, _POLL)
            waited += _POLL
        return status

    def kill(self) -> None:
        """Kill the process, unless it has ended."""
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    watch = select.poll()
    watch.register(connection, select.POLLIN)
    return bool(watch.poll(seconds * 1000))


def _receive_number(connection: socket.socket) -> int | None:
    """Read a number of eight characters, or return None if the server has hung up."""
    with suppress(OSError, ValueError):
        return int(connection.recv(8, socket.MSG_WAITALL))
    return None
