"""See a call write, delete, connect or start a process, and keep a saved call from doing so."""

from __future__ import annotations

import functools
import io
import logging
import os
import sys
import tempfile
import threading
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
import torch._dynamo

_EVENTS = frozenset(
    [
        "os.chflags",
        "os.chmod",
        "os.chown",
        "os.link",
        "os.mkdir",
        "os.remove",
        "os.removexattr",
        "os.rename",
        "os.rmdir",
        "os.setxattr",
        "os.symlink",
        "os.truncate",
        "os.utime",
        "shutil.copyfile",
        "shutil.move",
        "shutil.rmtree",
        "sqlite3.connect",
        "socket.bind",
        "socket.connect",
        "socket.getaddrinfo",
        "socket.gethostbyaddr",
        "socket.gethostbyname",
        "socket.sendmsg",
        "socket.sendto",
        "os.exec",
        "os.fork",
        "os.forkpty",
        "os.kill",
        "os.killpg",
        "os.posix_spawn",
        "os.spawn",
        "os.system",
        "subprocess.Popen",
        "_posixsubprocess.fork_exec",
        "syslog.syslog",
        "webbrowser.open",
    ]
)
_WITH_TWO_PATHS = ("os.rename", "shutil.move", "os.link", "os.symlink")
_MAKING_A_UNIQUE_NAME = ("tempfile.mkstemp", "tempfile.mkdtemp")
_OF_INTEREST = frozenset({*_EVENTS, *_MAKING_A_UNIQUE_NAME, "open"})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM_FOLDERS = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/share/")
#: An effect that these modules ask for, also through the libraries below, is the compiler's own.
_COMPILERS = ("torch._inductor", "torch._dynamo", "torch._functorch", "importlib._bootstrap")
_THEIR_LIBRARIES = frozenset({"torch", "filelock", "triton", "sympy", "setuptools"})
#: The functions by which those modules call the user's code.
_WRAPPERS = ("_fn", "compile_wrapper", "inner")
# A test may have replaced the names in `os`.
_REAL = types.SimpleNamespace(
    **{name: getattr(os, name) for name in ("chdir", "getcwd", "devnull")}
)


class BlockedError(PermissionError):
    """A saved call has tried to have an effect."""


@dataclass
class Effects:
    """The side effects that were tried, by this thread and by those that it has started since."""

    #: Whether each attempt raises BlockedError.
    blocks: bool
    #: The names of the audit events.
    events: list[str] = field(default_factory=list)
    #: Whether a file of data was opened. Only reading one is no effect.
    has_opened_a_file: bool = False
    #: Whether an effect went beyond temporary files, so that a second run may meet what is left.
    may_last: bool = False
    #: The threads that ran already, and whose effects do not count.
    bystanders: set[int | None] = field(default_factory=set)


_active: list[Effects] = []
#: The files and folders with a name that no other process will use.
private_paths: set[str] = set()


@functools.cache
def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return the empty folder that saved calls run in, and install the audit hook.

    Call it before the first test, whose mocks could be in the way.
    """
    sys.addaudithook(_audit)  # it cannot be removed, so there is one
    return tempfile.TemporaryDirectory(prefix="compileci-")


@contextmanager
def watched(*, blocks: bool = False) -> Iterator[Effects]:
    """Collect the side effects of what runs inside, and with `blocks` prevent them."""
    scratch_folder()
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
    effects = Effects(blocks, bystanders=others)
    writer = torch.serialization._open_zipfile_writer_file
    opens = writer.__init__

    def audited(self: Any, name: str) -> None:  # `torch.save` opens its file in C++
        sys.audit("open", name, "w", os.O_WRONLY)
        opens(self, name)

    _active.append(effects)
    writer.__init__ = audited
    try:
        yield effects
    finally:
        writer.__init__ = opens
        _active.pop()


def has_any_lasted() -> bool:
    """Return whether whatever is being watched has had an effect that may last."""
    return any(each.may_last for each in _active)


@contextmanager
def _sandboxed() -> Iterator[Effects]:
    """Run what is inside in an empty folder, with no effect and no output."""
    with ExitStack() as stack:
        stack.callback(_REAL.chdir, _REAL.getcwd())
        _REAL.chdir(scratch_folder().name)
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(mock.patch.object(logging.Logger, "handle", _drop_record))
        yield stack.enter_context(watched(blocks=True))


def _drop_record(_logger: object, _record: object) -> None:
    pass


@contextmanager
def forbidden() -> Iterator[None]:
    """Block every effect, and raise BlockedError even if the code inside has swallowed it."""
    with _sandboxed() as tried:
        try:
            yield
        finally:
            if tried.events:
                raise BlockedError(f"it tries to have an effect: {tried.events[0]}")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _OF_INTEREST:
        return
    if event in _MAKING_A_UNIQUE_NAME:
        private_paths.add(str(arguments[0]))
        return
    watchers = [each for each in _active if threading.get_ident() not in each.bystanders]
    if not watchers or _is_the_compilers(sys._getframe(1)):
        return
    if event == "open":
        path = str(arguments[0])
        is_code_or_the_systems = path.endswith(".py") or path.startswith(_SYSTEM_FOLDERS)
        watchers[-1].has_opened_a_file |= not is_code_or_the_systems
        if not _writes(*arguments):
            return
    if blocking := [each for each in watchers if each.blocks]:
        blocking[-1].events.append(event)
        raise BlockedError(f"a saved call may not have an effect, such as {event}")
    for effects in watchers:
        effects.events.append(event)
        effects.may_last = effects.may_last or not _is_private(event, arguments)


def _is_private(event: str, arguments: tuple[Any, ...]) -> bool:
    """Return whether an effect touches only private paths, or files that are open already."""
    if not (event == "open" or event.startswith(("os.", "shutil.", "sqlite3."))):
        return False
    if event == "shutil.copyfile" or (
        event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1)
    ):
        return True  # another event names the copy, or the folder that `shutil.rmtree` empties
    named = arguments[: 2 if event in _WITH_TWO_PATHS else 1]
    paths = [each for each in named if not isinstance(each, int)]
    is_about_files = bool(paths) or event in ("open", "os.truncate")
    return is_about_files and all(map(_is_private_path, paths))


def _is_private_path(path: object) -> bool:
    text = str(path)
    if text in (tempfile.tempdir, ":memory:"):  # an unnamed file is opened by its folder
        return True
    while text and text not in private_paths:
        text = text.rpartition("/")[0]
    return bool(text)


def _writes(path: object, _mode: object, flags: int) -> bool:
    return bool(flags & _WRITING) and path != _REAL.devnull


def _is_the_compilers(frame: types.FrameType | None) -> bool:
    """Return whether torch's compiler has asked for an effect, by the nearest telling frame."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if module.startswith(_COMPILERS):
            return frame.f_code.co_name not in _WRAPPERS
        if package not in sys.stdlib_module_names and package not in _THEIR_LIBRARIES:
            return False
        frame = frame.f_back
    return False


torch._dynamo.eval_frame.skip_code(_audit.__code__)
