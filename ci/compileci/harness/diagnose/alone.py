"""Run a reproducer's script in a process of its own, without the harness."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from compileci.harness.runtime import isolation
from compileci.harness.standalone.source import Written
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


class Done(NamedTuple):
    """`from_checkout` are the packages that it took from there."""

    run: ScriptRun
    from_checkout: list[str]


def with_the_checkout(script: Written, checkout: Path) -> Done:
    """In the environment of the tests."""
    own = [entry for entry in sys.path if entry and _is_in(checkout, entry)]
    return _run(script, checkout, sys.executable, [str(Path.cwd()), *own, *_import_path()])


def without_it(script: Written, checkout: Path, python: str) -> Done:
    """On the build alone, as a reader of the issue would."""
    path = [entry for entry in _import_path() if not _is_in(checkout, entry)]
    return _run(script, checkout, python, path)


def _import_path() -> list[str]:
    harness = str(Path(__file__).parents[3])
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [entry for entry in entries if entry not in (harness, "")]


def _is_in(checkout: Path, file: str) -> bool:
    path = Path(file).resolve()
    return path.is_relative_to(checkout) and "site-packages" not in path.parts


def _run(written: Written, checkout: Path, python: str, path: list[str]) -> Done:
    with tempfile.TemporaryDirectory() as folder, isolation.fresh_compiler():
        script, listing = Path(folder, "repro.py"), Path(folder, "packages.json")
        written.save(script)
        Path(folder, "driver.py").write_text(_DRIVER)
        done = subprocess.run(
            [python, "-W", "ignore", Path(folder, "driver.py"), script, listing],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        loaded = json.loads(listing.read_text()) if listing.exists() else _loaded_here(written.text)
    own = [
        name
        for name, file in loaded.items()
        if os.path.isabs(file) and _is_in(checkout, file) and not name.startswith("_")  # noqa: PTH117
    ]
    return Done(ScriptRun(bool(done.returncode), done.stderr[-20_000:]), sorted(own))


def _loaded_here(text: str) -> dict[str, str]:
    """For a script that has crashed: the packages that it names, as this process has them."""
    names = {line.split()[1].partition(".")[0] for line in text.splitlines() if line[:5] == "from "}
    return {name: str(getattr(sys.modules.get(name), "__file__", "")) for name in names}
