"""Run a reproducer's script in a process of its own, without the harness."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import compileci
from compileci.harness.runtime import isolation
from compileci.harness.runtime.processes import ChildProcess
from compileci.harness.standalone.source import RenderedScript
from compileci.protocol.requests import ScriptRun

#: Runs the script, and then lists where each package came from.
_DRIVER = """
import json, runpy, sys
script, listing = sys.argv[1:]
try:
    runpy.run_path(script, run_name="__main__")
finally:
    packages = {name: m for name, m in list(sys.modules.items()) if "." not in name}
    files = {name: getattr(m, "__dict__", {}).get("__file__") for name, m in packages.items()}
    with open(listing, "w") as file:
        json.dump({name: f for name, f in files.items() if isinstance(f, str)}, file)
"""


class ScriptResult(NamedTuple):
    """How a script has ended, and the packages that it has imported from the user's checkout."""

    run: ScriptRun
    from_checkout: list[str]


def run_with_checkout(script: RenderedScript, checkout: Path, seconds: float) -> ScriptResult:
    """Run a script in the environment of the tests, for at most `seconds`."""
    path = [*list_own_import_path(checkout), *_inherited_path()]
    return _run(script, checkout, sys.executable, path, seconds)


def list_own_import_path(checkout: Path) -> list[str]:
    """Return the checkout's folders from which the tests import."""
    own = (entry for entry in _without_harness(sys.path) if _is_in_checkout(checkout, entry))
    return list(dict.fromkeys([str(Path.cwd()), *map(os.path.abspath, own)]))


def run_without_checkout(
    script: RenderedScript, checkout: Path, python: str, seconds: float
) -> ScriptResult:
    """Run a script on the build alone, as a reader of the issue would, for at most `seconds`."""
    path = [entry for entry in _inherited_path() if not _is_in_checkout(checkout, entry)]
    return _run(script, checkout, python, path, seconds)


def _inherited_path() -> list[str]:
    return _without_harness(os.environ.get("PYTHONPATH", "").split(os.pathsep))


def _without_harness(path: list[str]) -> list[str]:
    """Return an import path without empty entries, and without the one that has this harness."""
    return [
        entry for entry in path if entry and str(Path(entry, "compileci")) not in compileci.__path__
    ]


def _is_in_checkout(checkout: Path, file: str) -> bool:
    path = Path(file).resolve()
    return path.is_relative_to(checkout) and "site-packages" not in path.parts


def _run(
    written: RenderedScript, checkout: Path, python: str, path: list[str], seconds: float
) -> ScriptResult:
    with tempfile.TemporaryDirectory() as folder, isolation.fresh_compiler():
        script, listing = Path(folder, "repro.py"), Path(folder, "packages.json")
        written.save(script)
        (driver := Path(folder, "driver.py")).write_text(_DRIVER)
        with ChildProcess(
            ["-W", "ignore", str(driver), str(script), str(listing)],
            cwd=Path.cwd(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            python=Path(python),
            keeps_stdout=False,
        ) as process:
            process.wait(seconds)
            if (status := process.poll()) is None:
                run = ScriptRun(True, f"timeout: the script was stopped after {seconds:g} s")
            else:
                run = ScriptRun(status != 0, process.read_output(20_000))
        loaded = (
            json.loads(listing.read_text())
            if listing.exists()
            else _guess_loaded_packages(written.text)
        )
    own = [
        name
        for name, file in loaded.items()
        if os.path.isabs(file) and _is_in_checkout(checkout, file) and not name.startswith("_")  # noqa: PTH117
    ]
    return ScriptResult(run, sorted(own))


def _guess_loaded_packages(text: str) -> dict[str, str]:
    """Return the packages that a script names, with their files in this process.

    A script that has crashed or timed out has not listed its own.
    """
    names = {line.split()[1].partition(".")[0] for line in text.splitlines() if line[:5] == "from "}
    return {name: str(getattr(sys.modules.get(name), "__file__", "")) for name in names}
