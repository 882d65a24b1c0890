"""The fork server: it imports torch once, and forks a Python process for each request.

The server runs nothing of the project and no operator, so every process begins alike. It is run as
`python -c`, and imports nothing of compileci: each process brings a harness of its own.
`protocol/forking.py` is its client.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import types
from contextlib import suppress
from typing import Any

#: What dynamo would import as it compiles its first frame, and inductor for its first graph.
_DYNAMO_MODULES = ("torch._dynamo", "torch._dynamo.backends.debugging", "torch._inductor.metrics")
_INDUCTOR_MODULES = (
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.cpp_wrapper_cpu",
    "torch._inductor.select_algorithm",
)
_MAX_DESCRIPTORS = 16


def _preload(*, with_inductor: bool) -> None:
    importlib.import_module("pytest")
    if hasattr(importlib.import_module("torch"), "compile"):
        for name in (*_DYNAMO_MODULES, *(_INDUCTOR_MODULES if with_inductor else ())):
            with suppress(ModuleNotFoundError):  # not every release has each
                importlib.import_module(name)
        for name in ("torch_key", "triton_key") if with_inductor else ():
            with suppress(Exception):  # inductor hashes these packages once, which takes seconds
                getattr(sys.modules["torch._inductor.codecache"], name)()
    gc.freeze()  # or the children's collections would walk, and so copy, all of it


def _accept_forever(listener: socket.socket) -> socket.socket:
    """Fork for each connection, and return the connection in the new process.

    The server itself never returns. The controller ends it, or else its guard does.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()


def _fork_and_supervise(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Read a request and fork. Return the request and its descriptors in the child.

    The parent stays to report the child's exit status, and kills it if the client hangs up.
    """
    _, descriptors, _, _ = socket.recv_fds(connection, 1, _MAX_DESCRIPTORS)
    with connection.makefile("rb") as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    if pid == 0:
        os.setpgid(0, request["group"])
        connection.sendall(b"%8d" % os.getpid())
        connection.close()
        return request, descriptors

    def kill_when_the_client_is_gone() -> None:
        with suppress(OSError):
            connection.recv(1)
        os.kill(pid, signal.SIGKILL)

    try:
        for descriptor in descriptors:
            os.close(descriptor)
        threading.Thread(target=kill_when_the_client_is_gone).start()
        connection.sendall(b"%8d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _install_descriptors(numbers: list[int], received: list[int]) -> None:
    """Give the received descriptors their numbers.

    Each goes by way of a spare number, since it may have the number that another is to get.
    """
    spare = max([*numbers, *received]) + 1
    for place, descriptor in enumerate(received):
        os.dup2(descriptor, spare + place)
        os.close(descriptor)
    for place, number in enumerate(numbers):
        os.dup2(spare + place, number)
        os.close(spare + place)


def _install_environment(request: dict[str, Any], set_by_torch: dict[str, str]) -> None:
    """Take on a request's working folder, variables and import path."""

    def read_python_path() -> list[str]:
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return [os.path.abspath(entry) for entry in entries if entry]  # noqa: PTH100 - as Python

    servers_path = read_python_path()
    installed = [entry for entry in sys.path[1:] if entry not in servers_path]
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(set_by_torch | request["env"])
    sys.path[1:] = dict.fromkeys([*read_python_path(), *installed])
    importlib.invalidate_caches()
    sys.compileci_forked_with = dict(os.environ)  # type: ignore[attr-defined]


def _reseed() -> None:
    """Seed NumPy and torch at random, as in a new process. `random` does so by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    sys.modules["torch"].default_generator.manual_seed(int.from_bytes(os.urandom(4), "big"))


def _run_as_main(arguments: list[str]) -> None:
    """Run what Python would for `-m module ...` or `-c code ...`."""
    flag, target, *rest = arguments
    sys.argv[:] = [flag, *rest]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if flag == "-m":
        sys.path[0] = os.getcwd()  # noqa: PTH109
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, vars(main))


def _exit_at_once(status: list[int]) -> None:
    """Exit without tearing down the interpreter.

    Taking torch apart costs a second, and Triton would then list its frozen objects as leaks.
    """
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status[0])


def main() -> None:
    """Serve on the socket whose descriptor is the first argument. A second may be `inductor`."""
    listener, given = socket.socket(fileno=int(sys.argv[1])), dict(os.environ)
    sys.compileci_forked_by = listener.getsockname()  # type: ignore[attr-defined]
    status = [1]
    atexit.register(_exit_at_once, status)  # the first to be registered is the last to run
    gc.disable()
    _preload(with_inductor="inductor" in sys.argv)
    gc.enable()
    set_by_torch = {name: value for name, value in os.environ.items() if name not in given}
    sys.stdout.flush()
    request, descriptors = _fork_and_supervise(_accept_forever(listener))
    _install_descriptors(request["numbers"], descriptors)
    _install_environment(request, set_by_torch)
    _reseed()
    try:
        _run_as_main(request["arguments"])
        sys.exit()
    except SystemExit as end:
        status[0] = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise


if __name__ == "__main__":
    main()
