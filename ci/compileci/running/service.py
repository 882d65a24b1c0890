"""Send requests to a process that has torch, and that may crash or hang in any of them."""

from __future__ import annotations

import json
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from compileci.protocol import entry_points, masking
from compileci.protocol.encoding import to_json
from compileci.protocol.launch import LaunchFolder
from compileci.running import processes
from compileci.running.processes import Launch
from compileci.running.pytest_process import PytestTarget
from compileci.running.stop import Stop

#: How long to wait for a message before looking whether the process is still there.
_POLL_SECONDS = 0.2


class ServiceError(Exception):
    """A request has had no reply: it has raised an error, or its process has died."""

    def __init__(self, death: str, log: str, progress: Any = None) -> None:
        super().__init__(death or log.strip().rpartition("\n")[2])
        #: `timeout`, a signal's name or `exit status N`. Empty if the request has only raised.
        self.death = death
        self.log = log
        #: The last that the process has said of how far it had got.
        self.progress = progress


class Service:
    """The client of a process that serves an object's methods, as `entry_points.SERVING` does.

    The process starts with the first request, and again with the first after a death.
    """

    def __init__(self, target: PytestTarget, arguments: list[str], stop: Stop) -> None:
        self.target = target
        self._arguments = arguments
        self._stop = stop
        self._process: _ServiceProcess | None = None
        #: All that the process has said of its progress during the last request.
        self.told: list[Any] = []

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def call(self, method: str, patience: float, /, **arguments: Any) -> Any:
        """Call a method and return its result. It may be silent for `patience` seconds at a time.

        Raise ServiceError if there is no result, and KeyboardInterrupt if the run has to stop.
        """
        self._stop.raise_if_stopped()
        if self._process is None:
            self._process = _ServiceProcess(self.target, self._arguments, self._stop)
        process, launch = self._process, self._process.launch
        progress, output_start = None, launch.folder.output.stat().st_size
        self.told = []
        process.send([method, arguments], patience)
        while message := process.receive(patience):
            if "reply" in message:
                return message["reply"]
            if "error" in message:
                raise ServiceError("", message["error"], progress)
            self.told.append(progress := message["progress"])
            self._stop.raise_if_stopped()
        self._stop.raise_if_stopped()
        if (status := launch.poll()) is None:
            processes.dump_stack(launch.pid)
        self.close()
        death = "timeout" if status is None else processes.describe_exit(status)
        last_words = launch.read_output(processes.LAST_WORDS_BYTES, output_start)
        raise ServiceError(death, last_words, progress)

    def close(self) -> None:
        """End the process, with all that it has started."""
        if process := self._process:
            self._process = None
            process.close()


class _ServiceProcess:
    """One start of a service, with the socket that carries a JSON message on each line."""

    def __init__(self, target: PytestTarget, arguments: list[str], stop: Stop) -> None:
        self._socket, theirs = socket.socketpair()
        self._received = b""
        servers = target.servers
        server = servers.get(target.python, target.root, target.env) if servers else None
        with theirs:
            self.launch = Launch(
                target.python,
                ["-m", entry_points.SERVING, str(theirs.fileno()), *arguments],
                folder=LaunchFolder(Path(tempfile.mkdtemp(dir=target.scratch))),
                cwd=target.root,
                env=target.env,
                stop=stop,
                descriptors={theirs.fileno(): theirs.fileno()},
                fork_server=server.address if server else None,
            )

    def send(self, message: object, seconds: float) -> None:
        self._socket.settimeout(seconds)
        with suppress(ConnectionError, TimeoutError):  # `receive` will find it dead or silent
            self._socket.sendall(to_json(message).encode() + b"\n")

    def receive(self, seconds: float) -> dict[str, Any] | None:
        """Return the next message, or None after the process's end, a stop or `seconds`."""
        if not self.launch.wait(seconds, until=self._has_a_line):
            return None
        line, _, self._received = self._received.partition(b"\n")
        # Only the controller knows the secrets that a conftest has loaded.
        message: dict[str, Any] = json.loads(masking.mask_json(line.decode()))
        return message

    def close(self) -> None:
        with self._socket:
            self.launch.close()

    def _has_a_line(self) -> bool:
        self._socket.settimeout(_POLL_SECONDS)
        with suppress(ConnectionError, TimeoutError):
            while b"\n" not in self._received and (more := self._socket.recv(1 << 16)):
                self._received += more
        return b"\n" in self._received
