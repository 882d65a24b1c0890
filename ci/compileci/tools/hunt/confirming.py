"""Run a finding's script in a new process, with empty caches and without the harness."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from compileci.causes.cause import Cause, of_error
from compileci.protocol.saved import CallOnDisk
from compileci.results.outcomes import Error
from compileci.running import processes
from compileci.running.pytest_process import Target
from compileci.running.stop import Stop
from compileci.tools.culprit.repro import is_the_same, last_error

#: At the top of the script of a hang, so that it fails in the end.
TIME_LIMIT = "import faulthandler\n\nfaulthandler.dump_traceback_later({seconds:g}, exit=True)\n\n"


def import_path(call: CallOnDisk, target: Target) -> list[Path]:
    """The project's own folders on the import path of its tests, apart from the tests' own."""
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


def shows(script: Path, cause: Cause, target: Target, folders: list[Path], stop: Stop) -> bool:
    """Whether it fails, and for that cause."""
    status, output = _run(script, target, folders, stop)
    if cause.death:
        return status < 0 or (cause.text.startswith("timeout") and "Timeout (" in output)
    error = last_error(output)
    if cause.mismatch:
        is_a_check = "assert_close(" in output or "differs in sharing memory" in error
        return bool(status) and is_a_check and error.startswith(("AssertionError", "TypeError: No"))
    return bool(status) and (is_the_same(cause, error) or _is_alike(cause, of_error(Error(error))))


def _is_alike(cause: Cause, other: Cause) -> bool:
    """An error may quote names that the script has chosen otherwise."""
    return cause.gist[:60] == other.gist[:60]


def _run(script: Path, target: Target, folders: list[Path], stop: Stop) -> tuple[int, str]:
    others = target.env["PYTHONPATH"].split(os.pathsep)[1:]  # the first has the harness
    with tempfile.TemporaryDirectory(dir=target.scratch) as folder:
        log, groups = Path(folder, "log"), processes.Groups(folder)
        env = target.env | {
            "PYTHONPATH": os.pathsep.join([*map(str, folders), *others]),
            "TORCHINDUCTOR_CACHE_DIR": str(Path(folder, "cache")),
            processes.MARKER: folder,
        }
        with log.open("wb") as output:
            process = subprocess.Popen(
                [target.python, "-W", "ignore", script],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=output,
                start_new_session=True,
            )
        groups.add(process.pid)
        limit = stop.within(2 * target.timeout + 60)
        while process.poll() is None and not limit.reason:
            time.sleep(0.1)
        status = process.poll()
        groups.end_all()
        process.wait()
        return status or 0, log.read_text("utf-8", "replace")[-50_000:]
