"""Keep processes that have imported torch, from which those of the tests are forked."""

from __future__ import annotations

import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from compileci.builds.staging import PACKAGE
from compileci.common import files
from compileci.protocol import entry_points
from compileci.protocol.forking import SWITCH
from compileci.protocol.launch import LaunchFolder
from compileci.running.processes import Launch
from compileci.running.stop import Stop
from compileci.running.workspace import path_without_harness

#: Each server takes about 0.5 GB. Two serve a change and its base, or two suites.
_MAX_SERVERS = 2
#: A process that has asked CUDA's driver anything cannot be forked, and inductor's import may ask.
_GPU_DRIVER = Path("/dev/nvidiactl")
_SOURCE = PACKAGE.parent.joinpath(*entry_points.FORK_SERVER.split(".")).with_suffix(".py")
#: Runs the file that the last argument names, without putting its folder on the import path.
_RUN_SOURCE = "import sys; exec(compile(open(s := sys.argv.pop(), 'rb').read(), s, 'exec'))"


class ForkServer:
    """A running fork server for one interpreter, working folder and set of variables."""

    def __init__(self, python: Path, root: Path, env: Mapping[str, str], *, inductor: bool) -> None:
        #: Turns False if the server does not answer, or the project needs an import of its own.
        self.is_usable = True
        self._resources = ExitStack()
        folder = Path(tempfile.mkdtemp(prefix="compileci-"))
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        self.address = folder / "socket"
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(str(self.address))
            except OSError:  # a socket's path has at most 108 bytes
                self.is_usable = False
                return
            listener.listen()
            descriptor, preloads = listener.fileno(), ["inductor"] if inductor else []
            # Nobody reads its output: if it fails, an ordinary start will show why.
            launch = Launch(
                python,
                ["-u", "-c", _RUN_SOURCE, str(descriptor), *preloads, str(_SOURCE)],
                folder=LaunchFolder(folder),
                cwd=root,
                env=env,
                stop=Stop(),
                descriptors={descriptor: descriptor},
            )
        self._resources.enter_context(launch)

    def close(self) -> None:
        """End the server and whatever has been forked from it."""
        self._resources.close()


class ForkServers:
    """The fork servers of a run. Cells, retries and suites share one if they start Python alike."""

    def __init__(self, *, by_python_alone: bool = False) -> None:
        """With `by_python_alone`, an interpreter has one server for any folder and variables."""
        self._by_python_alone = by_python_alone
        self._lock = threading.Lock()
        #: Whether new servers are to import inductor too.
        self.inductor = False
        #: The most recently used comes last.
        self._servers: dict[str, ForkServer] = {}

    def get(self, python: Path, root: Path, env: Mapping[str, str]) -> ForkServer | None:
        """Return a server for this way to start Python, or None if forking is unsafe or off."""
        if sys.platform != "linux" or _GPU_DRIVER.exists() or env.get(SWITCH) == "off":
            return None
        # Each shard has its own copy of the harness, which the server does not use.
        relevant_env = {**env, "PYTHONPATH": path_without_harness(env)}
        place = None if self._by_python_alone else (str(root), relevant_env)
        key = files.digest(str(python), place, self.inductor)
        with self._lock:
            server = self._servers.pop(key, None)
            while len(self._servers) >= _MAX_SERVERS:
                self._servers.pop(next(iter(self._servers))).close()
            server = server or ForkServer(python, root, env, inductor=self.inductor)
            self._servers[key] = server
        return server if server.is_usable else None

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
