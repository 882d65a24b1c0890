"""Keep processes that have imported torch, from which those of the tests are forked."""

from __future__ import annotations

import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from compileci.builds.staging import PACKAGE
from compileci.common import files
from compileci.protocol.forking import SWITCH
from compileci.running import processes

#: Each takes about 0.5 GB. Two serve a change and its base, or two suites.
_KEPT = 2
#: A process that has asked CUDA's driver anything cannot be forked, and inductor's import may ask.
_GPU_DRIVER = Path("/dev/nvidiactl")
_SCRIPT = PACKAGE / "harness" / "preloading" / "server.py"


class ForkServer:
    """For one interpreter, working folder and set of variables."""

    def __init__(self, python: Path, root: Path, env: Mapping[str, str], *, inductor: bool) -> None:
        #: False once the project has turned out to need an import of its own.
        self.is_usable = True
        self._resources = ExitStack()
        folder = tempfile.mkdtemp(prefix="compileci-")
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        self.address = Path(folder, "socket")
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(str(self.address))
            except OSError:  # a socket's path has at most 108 bytes
                self.is_usable = False
                return
            listener.listen()
            run = "import sys; exec(compile(open(s := sys.argv.pop(), 'rb').read(), s, 'exec'))"
            arguments = [str(listener.fileno()), *(["inductor"] if inductor else []), str(_SCRIPT)]
            process = subprocess.Popen(
                [str(python), "-u", "-c", run, *arguments],
                cwd=root,
                env={**env, processes.MARKER: folder},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,  # if it fails, an ordinary start will show why
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        groups = processes.Groups(folder)
        groups.add(process.pid)
        self._resources.enter_context(process)
        self._resources.callback(groups.end_all)

    def close(self) -> None:
        """End it, and whatever has come from it."""
        self._resources.close()


class ForkServers:
    """Cells, retries and suites share one as far as they start Python alike."""

    def __init__(self) -> None:
        #: Whether they are to import inductor too.
        self.inductor = False
        self._servers: dict[str, ForkServer] = {}

    def get(self, python: Path, root: Path, env: Mapping[str, str]) -> ForkServer | None:
        """None where forking is not safe, or not wanted."""
        if sys.platform != "linux" or _GPU_DRIVER.exists() or env.get(SWITCH) == "off":
            return None
        # Each shard has a copy of the harness first on its path, which the server does not use.
        path = env["PYTHONPATH"].split(":")[1:]
        key = files.digest(str(python), str(root), {**env, "PYTHONPATH": path}, self.inductor)
        server = self._servers.pop(key, None)
        while len(self._servers) >= _KEPT:
            self._servers.pop(next(iter(self._servers))).close()
        server = self._servers[key] = server or ForkServer(
            python, root, env, inductor=self.inductor
        )
        return server if server.is_usable else None

    def close(self) -> None:
        """End them all."""
        while self._servers:
            self._servers.popitem()[1].close()
