"""Run a command of compileci in the test's own process, and share its set-up with later commands.

A new controller spends a second on its imports, on staging the harness and on asking an
interpreter what it has, and each fork server or service several more on importing torch. Here all
that is done once, and so is `warm_up`. pytest, the services and the scripts still run in
processes of their own.
"""

import atexit
import contextlib
import copy
import functools
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from unittest import mock

from compileci.builds import environments, staging
from compileci.cli.invocation import Invocation
from compileci.cli.main import main
from compileci.common import cache
from compileci.protocol import entry_points
from compileci.protocol.forking import SWITCH, VARIABLES_OF_TORCH
from compileci.running import processes
from compileci.running.fork_servers import ForkServers

#: The variables that set two servers apart. A forked process is given its own in any case.
_READ_AT_THE_START = (*VARIABLES_OF_TORCH, SWITCH, "PATH", "HOME", "TMPDIR", "PYTHON", "COVERAGE_")
_BUILDS = cache.root() / "environments"

_stage, _open_existing = staging.stage, environments.open_existing
_get_server, _start_python = ForkServers.get, processes.start_python
_existing, _pools, _pools_lock = {}, {}, threading.Lock()


@functools.cache
def shared_folder():
    """Return a temporary folder that lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix="compileci-tests-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def run_command(arguments, folder, variables):
    """Run `compileci ARGUMENTS`, and return what `subprocess.run` would."""
    invocation, previous_folder = Invocation(), Path.cwd()
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as out,
        tempfile.TemporaryFile("w+", encoding="utf-8") as err,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(staging, _stage.__name__, _stage_once),
        mock.patch.object(environments, _open_existing.__name__, _open_existing_once),
        mock.patch.object(ForkServers, _get_server.__name__, _borrow_server),
        mock.patch.object(processes, _start_python.__name__, _fork_services),
        contextlib.closing(invocation.servers),
    ):
        os.chdir(folder)
        try:
            code = int(main(arguments, invocation))
        except SystemExit as end:
            code = end.code
        finally:
            os.chdir(previous_folder)
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, code, out.read(), err.read())


def _stage_once(scratch, package=staging.PACKAGE):
    return staged_harness() if package == staging.PACKAGE else _stage(scratch, package)


@functools.cache
def staged_harness():
    """Return the one copy of the harness that all test processes import."""
    # Outside the cache, only a folder of this name is not taken for the project's own code.
    (folder := shared_folder() / "site-packages").mkdir()
    shutil.copy(Path(__file__).with_name("warm_up.py"), folder / "sitecustomize.py")
    return _stage(folder)


def _open_existing_once(python, companions):
    if not _starts_as_usual(python, os.environ):
        return _open_existing(python, companions)
    if (key := (python, *companions)) not in _existing:
        with _open_existing(python, companions) as _existing[key]:
            pass
    return contextlib.nullcontext(_existing[key])


def _borrow_server(pool, python, root, env):
    """Stand in for `ForkServers.get`.

    A command gives a server up if its project needs an import of its own, so it gets a copy.
    """
    if not _starts_as_usual(python, env):
        return _get_server(pool, python, root, env)
    if (shared := _shared_server(python, env, inductor=pool.inductor)) is None:
        return None
    borrowed = vars(pool).setdefault("borrowed", {}).setdefault(shared.address, copy.copy(shared))
    return borrowed if borrowed.is_usable else None


def _fork_services(python, arguments, **options):
    is_a_service = entry_points.SERVING in arguments and _starts_as_usual(python, options["env"])
    if is_a_service and (shared := _shared_server(python, options["env"], inductor=False)):
        options["server"] = shared.address
    return _start_python(python, arguments, **options)


def _shared_server(python, env, *, inductor):
    variables = {name: value for name, value in env.items() if name.startswith(_READ_AT_THE_START)}
    harness = staged_harness()
    if not env["PYTHONPATH"].startswith(str(harness)):  # a base may bring its own
        return None
    variables["PYTHONPATH"] = f"{harness}{os.pathsep}{harness.parent}"
    with _pools_lock:
        if (key := (python, inductor, frozenset(variables.items()))) not in _pools:
            _pools[key] = ForkServers()
            _pools[key].inductor = inductor
            atexit.register(_pools[key].close)
        return _get_server(_pools[key], python, Path("/"), variables)


def _starts_as_usual(python, env):
    """Return whether an interpreter outlasts the test, and has no package of the test's making."""
    folders = [Path(entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    patterns = ("*.dist-info", "sitecustomize.py")
    is_changed = any(any(folder.glob(pattern)) for folder in folders for pattern in patterns)
    return not is_changed and any(map(python.is_relative_to, (_BUILDS, shared_folder())))
