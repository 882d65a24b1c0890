"""Find the second Python that the tests run on, so that they cover 3.11 and a later one.

Usage: python scripts/other_python.py

Prints its path. If this machine lacks it, it is installed from conda-forge into the user's cache.
"""

import asyncio
import functools
import os
import subprocess
import sys
from pathlib import Path

import platformdirs
from uv import find_uv_bin

from compileci.common import cache

VERSION = "3.13" if sys.version_info < (3, 12) else "3.11"
_PREFIX = platformdirs.user_cache_path("compileci-tests") / f"python-{VERSION}"


@functools.cache
def find() -> Path:
    """Return the interpreter's path, after installing it if need be."""
    with cache.lock(_PREFIX.with_name("lock")):
        if not (found := _find_installed()):
            asyncio.run(_install())
        return found or _PREFIX / "bin" / f"python{VERSION}"


def search_path() -> str:
    """Return a PATH on which uv finds the interpreter, as `python:` in a matrix needs."""
    return os.pathsep.join([os.environ["PATH"], str(find().parent)])


def _find_installed() -> Path | None:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [os.environ["PATH"], *pyenv.glob(f"versions/{VERSION}.*/bin"), _PREFIX / "bin"]
    done = subprocess.run(
        [find_uv_bin(), "python", "find", "--system", "--no-project", VERSION],
        env=os.environ | {"PATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
        check=False,
    )
    return None if done.returncode else Path(done.stdout.strip())


async def _install() -> None:
    import rattler  # slow to import, and seldom needed

    print(f"installing Python {VERSION} into {_PREFIX}", file=sys.stderr)
    machine = rattler.VirtualPackage.detect()
    wanted = [f"python {VERSION}.*"]
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
    await rattler.install(packages, _PREFIX, show_progress=False)


if __name__ == "__main__":
    print(find())
