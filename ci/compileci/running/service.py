"""A process beside torch that answers requests, and that may crash or hang in any of them."""

from __future__ import annotations

import json
import queue
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any

from compileci.common import files
from compileci.protocol.encoding import to_json
from compileci.running import processes
from compileci.running.processes import ending_of
from compileci.running.pytest_process import Target
from compileci.running.stop import Stop


class ServiceError(Exception):
    """A request has had no reply."""

    def __init__(self, death: str, log: str, progress: Any = None) -> None:
        super().__init__(death or log.strip().rpartition("\n")[2])
        #: `timeout`, a signal's name or `exit status N`. Empty if the request has only raised.
        self.death = death
        self.log = log
        #: The last that the process has said of how far it had got.
        self.progress = progress


class Service:
    """`harness/serving.py` is the other side. It starts when needed, also after a death."""

    def __init__(self, target: Target, arguments: list[str], stop: Stop) -> None:
        self.target = target
        self._arguments = arguments
        self._stop = stop
        self._log = Path(tempfile.mkdtemp(dir=target.scratch), "log")
        self._groups = processes.Groups(str(self._log))
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.Queue[bytes] = queue.Queue()

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def ask(self, method: str, patience: float, /, **arguments: Any) -> Any:
        """It may be silent for `patience` seconds at a time. Raises ServiceError."""
        process = self._process = self._process or self._start()
        assert process.stdin
        progress, log_start = None, self._log.stat().st_size
        try:
            process.stdin.write(to_json([method, arguments]).encode() + b"\n")
        except BrokenPipeError:
            self._lines.put(b"")
        while line := self._next_line(patience):
            message = json.loads(line)
            if "reply" in message:
                return message["reply"]
            if "error" in message:
                raise ServiceError("", message["error"], progress)
            progress = message["progress"]
        if line is None:
            processes.send(process.pid, signal.SIGUSR2)  # for its stack
            time.sleep(0.25)
        death = "timeout" if line is None else ending_of(process.wait())
        self.close()
        raise ServiceError(death, files.tail(self._log, 28_000, start=log_start), progress)

    def close(self) -> None:
        """End it, with all that it has started."""
        if process := self._process:
            self._process = None
            self._groups.end_all()
            process.wait()
            assert process.stdin
            process.stdin.close()

    def _next_line(self, patience: float) -> bytes | None:
        """Empty if the process has ended, and None if it has been silent for too long."""
        until = time.monotonic() + patience
        while time.monotonic() < until:
            if self._stop.signals:
                raise KeyboardInterrupt
            try:
                return self._lines.get(timeout=0.2)
            except queue.Empty:
                if self._process and self._process.poll() is not None and self._lines.empty():
                    return b""
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        target = self.target
        with self._log.open("wb") as log:
            process = subprocess.Popen(
                [target.python, "-m", "compileci.harness.services.serving", *self._arguments],
                cwd=target.root,
                env={**target.env, processes.MARKER: str(self._log)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self._groups.add(process.pid)
        self._lines = queue.Queue()
        threading.Thread(target=_read, args=(process.stdout, self._lines), daemon=True).start()
        return process


def _read(pipe: IO[bytes], lines: queue.Queue[bytes]) -> None:
    with pipe, open(pipe.fileno(), "rb", closefd=False) as buffered:
        for line in buffered:
            if line.endswith(b"\n"):
                lines.put(line)
    lines.put(b"")
