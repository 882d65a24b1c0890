"""Run a finding's script in a new process, with empty caches and without the harness."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

from compileci.causes import identity, messages
from compileci.causes.cause import Cause
from compileci.protocol.launch import LaunchFolder
from compileci.protocol.saved import CallOnDisk
from compileci.running.processes import Launch
from compileci.running.pytest_process import PytestTarget
from compileci.running.stop import Stop
from compileci.running.workspace import path_without_harness

#: The first lines of the script of a hang, which make it fail in the end.
TIME_LIMIT = "import faulthandler\n\nfaulthandler.dump_traceback_later({seconds:g}, exit=True)\n\n"


def find_import_path(call: CallOnDisk, target: PytestTarget) -> list[Path]:
    """Return the project's folders on the import path of a call's test, except folders of tests."""
    listing = next(Path(call.file).parent.glob("*.path"))
    folders = dict.fromkeys(Path(target.root, entry) for entry in json.loads(listing.read_bytes()))
    tests = (target.root / call.test.partition("::")[0]).parent
    own = (each for each in folders if each.is_relative_to(target.root) and each.is_dir())
    return [
        each
        for each in own
        if (each == target.root or not (each == tests or any(each.glob("test_*.py"))))
        and not each.is_relative_to(target.scratch)
        and "site-packages" not in each.parts
    ]


def fails_with(
    script: Path, cause: Cause, target: PytestTarget, folders: list[Path], stop: Stop
) -> bool:
    """Run a script, and return whether it fails for this cause."""
    status, output = _run(script, target, folders, stop)
    if cause.death:
        return status < 0 or (cause.text.startswith("timeout") and "Timeout (" in output)
    error = messages.last_error(output)
    if cause.mismatch:
        is_a_check = "assert_close(" in output or "differs in sharing memory" in error
        return bool(status) and is_a_check and error.startswith(("AssertionError", "TypeError: No"))
    return bool(status) and identity.is_confirmed(cause, error)


def _run(script: Path, target: PytestTarget, folders: list[Path], stop: Stop) -> tuple[int, str]:
    """Run a script, and return its exit status and the end of its stderr.

    A script that has to be stopped has shown nothing, and gets the status 0.
    """
    path = [*map(str, folders), *path_without_harness(target.env)]
    with tempfile.TemporaryDirectory(dir=target.scratch) as name:
        folder = Path(name)
        env = target.env | {
            "PYTHONPATH": os.pathsep.join(path),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        }
        (cwd := folder / "cwd").mkdir()
        with Launch(
            target.python,
            ["-W", "ignore", str(script)],
            folder=LaunchFolder(folder),
            cwd=cwd,
            env=env,
            stop=stop,
            keeps_stdout=False,
        ) as launch:
            launch.wait(2 * target.timeout + 60)
            stop.raise_if_stopped()
            status = launch.poll()
        return status or 0, launch.read_output(50_000)
