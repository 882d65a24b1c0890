"""Keep what a worker prints as it dies, and what it was compiling, for the controller to read."""

from __future__ import annotations

import faulthandler
import os
import signal

import pytest
from _pytest.faulthandler import fault_handler_stderr_fd_key

from compileci.protocol.launch import LaunchFolder

_STDERR = 2


class LastWords:
    """The plugin that points file descriptor 2 at a file during each test.

    C++ prints there why it aborts, and pytest's capture dies with the process. `sys.stderr` is
    captured as always. The hooks are not wrappers, and therefore run after pytest has begun to
    capture.
    """

    def __init__(self, folder: LaunchFolder) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self._file = os.open(folder.stderr_of(os.getpid()), flags)
        self._subjects = os.open(folder.subjects_of(os.getpid()), flags)
        # The real ones: a fixture, such as that of pyfakefs, may replace this module's `os`.
        self._dup2, self._fstat, self._ftruncate = os.dup2, os.fstat, os.ftruncate
        self._write = os.write
        self._capture_inode = self._fstat(_STDERR).st_ino

    def note_subjects(self, subjects: list[tuple[str, str]]) -> None:
        """Add names and places to `LaunchFolder.subjects_of`. A stack does not always show them."""
        lines = "".join(f"{name}\t{place}\n" for name, place in subjects)
        self._write(self._subjects, lines.encode(errors="replace"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logfinish(self) -> None:
        self._ftruncate(self._subjects, 0)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Send stacks to the file. This must follow pytest's enabling of its own fault handler."""
        faulthandler.enable(self._file)
        if (own := session.config.stash.get(fault_handler_stderr_fd_key, None)) is not None:
            os.dup2(self._file, own, inheritable=False)  # for `faulthandler_timeout`
        # Chained to the default action, which is to die: the signal ends a blocking call early,
        # and a test that had timed out would otherwise go on and pass.
        faulthandler.register(signal.SIGUSR2, self._file, chain=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self) -> None:
        """Redirect while collecting, since an import can crash too."""
        self._dup2(self._file, _STDERR)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """Empty the file for a new test, and redirect."""
        self._ftruncate(self._file, 0)
        self._capture_inode = self._fstat(_STDERR).st_ino
        self._dup2(self._file, _STDERR)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """Redirect again, unless a fixture such as `capfd` has taken the descriptor for itself."""
        if self._fstat(_STDERR).st_ino == self._capture_inode:
            self._dup2(self._file, _STDERR)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.pytest_runtest_call()
