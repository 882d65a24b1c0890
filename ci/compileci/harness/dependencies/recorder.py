"""See the code, the files and the processes that are used, mostly through Python's audit events."""

from __future__ import annotations

import functools
import inspect
import multiprocessing.util
import os
import sys
import types
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from os import O_WRONLY, PathLike, fsdecode  # the real ones: a test may replace them
from os.path import abspath, realpath
from threading import get_ident
from typing import Any

from compileci.harness.dependencies.code_runs import CodeRuns
from compileci.protocol.footprints import IMPORTED, Footprint, Scope

_DOUBTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"),
        "starts a process",
    ),
    **dict.fromkeys(("os.fork", "os.forkpty"), "starts a process"),
    **dict.fromkeys(("socket.connect", "socket.sendto"), "opens a connection"),
    "sqlite3.connect": "opens a database",
}
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset(["exec", "open", *_LISTINGS, *_DOUBTS])
#: What these modules do, they do for themselves and not for the project's code that is above them.
_TOOLS = (
    *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "linecache", "platform"),
    *("ctypes.util", "torch._inductor", "torch._dynamo", "triton"),
    *("compileci.harness", "compileci.protocol", "_pytest", "pluggy", "xdist", "execnet"),
)
_INSTALLED = ("/site-packages/", "/dist-packages/", ".egg-info", ".dist-info", "/__pycache__")
_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib/")


class Recorder:
    """There is one in a process, since an audit hook cannot be removed."""

    def __init__(self, scope: Scope, runs: CodeRuns) -> None:
        self._top = f"{scope.checkout}/"
        self._ignored = tuple(f"{folder}/" for folder in scope.ignored)
        self._of_python = tuple(f"{realpath(each)}/" for each in (sys.prefix, sys.base_prefix))
        self._runs = runs
        #: By the `id` of a code object: the object, and the function that it is or is part of.
        self._functions: dict[int, tuple[types.CodeType, str]] = {}
        self._own_files: set[str] = set()
        self._has_hooked_dynamo = False
        self._footprint = Footprint()
        #: The checkout's modules, in the order of their import.
        self.modules: list[str] = []
        #: Python files that cannot be watched function by function, so that every byte counts.
        self.whole_files: set[str] = set()
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and (name := self._name_of(file)):
                self.whole_files.add(name)
        self._hook_dynamo()
        _audit_spawning()
        sys.addaudithook(self._hook())

    def take(self) -> Footprint:
        """What has been used since the last call."""
        found, self._footprint = self._footprint, Footprint()
        found.code.update(self._functions[code][1] for code in self._runs.take())
        if "torch._dynamo.convert_frame" in sys.modules and not self._has_hooked_dynamo:
            found.doubt = "runs on a torch whose tracing cannot be followed"
        return found

    def around_imports(self, begin: Callable[[str], object], end: Callable[[], object]) -> None:
        """Call these around the import of each of the checkout's modules, in this thread.

        No audit event marks the end, and a wrapper's frame would show in warnings. But Python sets
        a flag on the module's spec for just that long.
        """
        thread = get_ident()

        def set_flag(spec: ModuleSpec, is_on: bool) -> None:
            was_on = vars(spec).get("is_being_imported", False)
            vars(spec)["is_being_imported"] = is_on
            is_ours = spec.has_location and is_on != was_on and get_ident() == thread
            if is_ours and (name := self._name_of(str(spec.origin))) and name[0] != "/":
                if is_on:
                    begin(name)
                else:
                    end()

        def get_flag(spec: ModuleSpec) -> bool:
            return bool(vars(spec).get("is_being_imported", vars(spec).get("_initializing")))

        ModuleSpec._initializing = property(get_flag, set_flag)  # type: ignore[attr-defined]

    def _hook(self) -> Any:
        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:  # this runs for every `id(x)`, so it has to be quick
                self._on_event(event, arguments[0] if arguments else None, arguments)

        return on_event

    def _on_event(self, event: str, subject: Any, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._hook_dynamo()
            if isinstance(subject, types.CodeType) and subject.co_name == "<module>":
                self._imported(subject)
        elif event in _DOUBTS:
            if self._is_for_the_project() and subject != ":memory:":
                self._footprint.doubt = _DOUBTS[event]
        elif subject is None or isinstance(subject, (str, bytes, PathLike)):
            is_only_written = event == "open" and arguments[2] & O_WRONLY
            name = None if is_only_written else self._name_of(subject or ".")
            is_data = name and event == "open" and not name.endswith(".py")
            if name and (is_data or self._is_for_the_project()):
                self._footprint.read.add(name)

    def _imported(self, module: types.CodeType) -> None:
        name = None if module.co_filename.startswith("<") else self._name_of(module.co_filename)
        if name and (name.startswith("/") or not name.endswith(".py")):
            self.whole_files.add(name)
        elif name:
            self._own_files.add(module.co_filename)
            self.modules.append(name)
            self._footprint.code.add(f"{name}:{IMPORTED}")
            for code, line in _functions_in(module, None):
                self._functions[id(code)] = code, f"{name}:{line}"
                self._runs.watch(code)

    def _name_of(self, file: Any) -> str | None:
        """None for what belongs to the build, the system or compileci."""
        try:
            given = abspath(fsdecode(file))  # noqa: PTH100
            if any(part in given for part in _INSTALLED):
                return None
            path = realpath(given)
        except (OSError, ValueError):  # the test's own call is about to say why
            return None
        except Exception:  # raising here would fail the test
            self._footprint.doubt = "has mocks under which its files cannot be followed"
            return None
        is_inside = f"{path}/".startswith(self._top)
        others = () if is_inside else (*self._of_python, *_OF_THE_SYSTEM)
        if f"{path}/".startswith((*self._ignored, *others)):
            return None
        return (path[len(self._top) :] or ".") if is_inside else path

    def _is_for_the_project(self) -> bool:
        """The nearest frame of the project or of a tool decides. A bare thread is the project's."""
        frame: types.FrameType | None = sys._getframe(2).f_back
        while frame and frame.f_code.co_filename not in self._own_files:
            if str(frame.f_globals.get("__name__")).startswith(_TOOLS):
                return False
            frame = frame.f_back
        return True

    def _hook_dynamo(self) -> None:
        """Dynamo reads a function's code without running it. Each frame gets a translator."""
        if self._has_hooked_dynamo:
            return
        module = sys.modules.get("torch._dynamo.symbolic_convert")
        if translator := getattr(module, "InstructionTranslatorBase", None):
            begin = translator.__init__

            @functools.wraps(begin)
            def noted(frame: Any, *args: Any, **kwargs: Any) -> None:
                begin(frame, *args, **kwargs)
                if known := self._functions.get(id(frame.f_code)):
                    self._footprint.code.add(known[1])

            translator.__init__ = noted
            self._has_hooked_dynamo = True


def _functions_in(code: types.CodeType, line: int | None) -> Iterator[tuple[types.CodeType, int]]:
    """Each with the first line of the outermost `def` around it. A bare lambda has none."""
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            is_a_def = inner.co_flags & inspect.CO_NEWLOCALS and not inner.co_name.startswith("<")
            outermost = line or (inner.co_firstlineno if is_a_def else None)
            if outermost:
                yield inner, outermost
            yield from _functions_in(inner, outermost)


def _audit_spawning() -> None:
    """multiprocessing's `spawn` raises no audit event of its own."""
    spawn = multiprocessing.util.spawnv_passfds

    def audited(path: Any, *arguments: Any) -> int:
        sys.audit("os.spawn", os.P_NOWAIT, path, [], None)
        return spawn(path, *arguments)

    # With this module's globals, its frame would count as a tool's.
    multiprocessing.util.spawnv_passfds = types.FunctionType(
        audited.__code__, {"sys": sys, "os": os}, closure=audited.__closure__
    )
