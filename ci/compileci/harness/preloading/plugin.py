"""Make a pytest that comes from the fork server behave like one that has started afresh."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any
from unittest import mock

import pytest

from compileci.harness.runtime import processes
from compileci.harness.worker.channel import Channel
from compileci.protocol import events
from compileci.protocol.forking import VARIABLES_OF_TORCH
from compileci.protocol.processes import Process


class ForkedPytest:
    """The plugin of a forked pytest. It forks the workers too, and ends pytest if forking shows.

    A project may set a variable before it imports torch. A torch that is imported already would
    never see that, so the controller is told to start pytest afresh.
    """

    def __init__(self, channel: Channel, variables: dict[str, str]) -> None:
        self._channel = channel
        self._variables = variables
        self._stderr_at_import = sys.__stderr__
        self._patches = ExitStack()
        for name in {*variables, *os.environ}:  # other plugins have been imported before this one
            self._exit_if_torch_missed(name, os.environ.get(name))
        for name in ("putenv", "unsetenv"):
            self._patches.enter_context(mock.patch.object(os, name, self._wrap_with_check(name)))

    def _wrap_with_check(self, function: str) -> Any:
        """Return a stand-in for `os.putenv` or `os.unsetenv` that checks the project's changes."""
        real = getattr(os, function)

        def change(name: bytes, *value: bytes) -> None:
            caller = sys._getframe(1)
            while caller.f_back and _package_of(caller) in sys.stdlib_module_names:
                caller = caller.f_back
            if _package_of(caller) not in ("torch", "compileci"):
                self._exit_if_torch_missed(
                    os.fsdecode(name), os.fsdecode(value[0]) if value else None
                )
            real(name, *value)

        return change

    def _exit_if_torch_missed(self, name: str, value: str | None) -> None:
        """End the process if torch may read this variable on import, and has seen another value."""
        is_ours = name == "TORCH_COMPILE_CACHE_KEY_TAG"
        has_changed = value != self._variables.get(name)
        if name.startswith(VARIABLES_OF_TORCH) and has_changed and not is_ours:
            self._channel.send(events.NeedsItsOwnImport(variable=name))
            os._exit(1)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._patches.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self) -> None:
        """Point torch's loggers at pytest's capture, as an import at this point would."""
        if self._stderr_at_import:
            for logger in list(logging.root.manager.loggerDict.values()):
                for handler in getattr(logger, "handlers", ()):
                    if vars(handler).get("stream") is self._stderr_at_import:
                        handler.stream = sys.stderr
            self._stderr_at_import = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Patch execnet to fork the workers. pytest-xdist has no hook for how a worker starts."""
        from execnet import gateway_base, gateway_io

        start_ordinarily = gateway_io.Popen2IOMaster.__init__

        def start(io: Any, command: list[str], model: Any) -> None:
            if command[0] == sys.executable and command[-2] == "-c":
                io.popen, to_worker, from_worker = _start_worker(command[-2:])
                gateway_base.Popen2IO.__init__(io, to_worker, from_worker, execmodel=model)
            else:
                start_ordinarily(io, command, model)

        gateway_io.Popen2IOMaster.__init__ = start  # type: ignore[method-assign, assignment, unused-ignore]


def _start_worker(arguments: list[str]) -> tuple[Process, IO[bytes], IO[bytes]]:
    """Start Python, and return it with the pipes to its stdin and from its stdout."""
    (its_stdin, to_worker), (from_worker, its_stdout) = os.pipe(), os.pipe()
    streams = {0: its_stdin, 1: its_stdout, 2: 2}
    worker = processes.spawn(arguments, cwd=Path.cwd(), env=os.environ, descriptors=streams)
    os.close(its_stdin)
    os.close(its_stdout)
    return worker, os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb")


def _package_of(frame: Any) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
