"""Makes one environment for each build, which every config and shard shares."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import TypeAdapter

from compileci.builds import staging
from compileci.builds.uv import run_program, uv
from compileci.common import cache, console, files
from compileci.common.errors import SetupError, UsageError
from compileci.protocol import entry_points, tools
from compileci.protocol.encoding import to_json
from compileci.protocol.events import InstalledFacts
from compileci.results.plan import Build

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
#: Inductor imports setuptools, which torch 2.9 does not ask for before Python 3.12.
_UNDECLARED = ["setuptools"]
#: Prints an interpreter's facts. The staged harness replaces the working folder on the path,
#: because that folder must not shadow a package.
_DESCRIBE = (
    "import sys; sys.path.insert(0, sys.argv[1]); sys.path[:] = filter(None, sys.path); "
    f"from {entry_points.FACTS} import main; main(sys.argv[2:])"
)
#: The pytest plugins whose private interfaces the harness uses.
PLUGINS = ("pytest-xdist", "pytest-json-report")
_FACTS = TypeAdapter(InstalledFacts)


@dataclass(frozen=True)
class Environment:
    """An interpreter that can run tests."""

    python: Path
    python_version: str
    build: Build
    #: A folder with the test tools that the interpreter lacks.
    tools: Path | None = None
    #: Every distribution's version, by its canonical name.
    installed: dict[str, str] = field(default_factory=dict)


def cache_entry_for(build: Build) -> cache.CacheEntry:
    """Return the cache entry that holds a build's environment, or would hold it."""
    key = files.digest(
        build.packages, build.python, build.urls, build.content, tools.PINNED, _UNDECLARED
    )
    return cache.CacheEntry("environments", f"torch-{build.packages['torch']}-{key[:8]}")


@contextmanager
def open_managed(build: Build, *, transient: bool = False) -> Iterator[Environment]:
    """Open the cached environment of a build, and install it first if need be.

    The environment cannot be removed while it is open. With `transient`, uv keeps no copy of the
    build, so that removing the environment frees its space.
    """
    entry = cache_entry_for(build)
    python = entry.path / "bin" / "python"
    with entry.in_use():
        if entry.ready_file.exists() and not python.exists():
            entry.ready_file.unlink(missing_ok=True)  # its interpreter was uninstalled
        _make_once(entry, lambda lock: _install(build, python, lock, transient))
        facts = _FACTS.validate_json(entry.ready_file.read_bytes())
        yield Environment(python, facts.python, build, None, _versions(facts))


@contextmanager
def open_existing(python: Path, companions: list[str]) -> Iterator[Environment]:
    """Open an environment of the user's, without installing anything into it.

    The test tools that it lacks go into a folder of the cache.
    """
    facts = _describe(python, [], {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"})
    installed = _versions(facts)
    if "torch" not in installed:
        raise UsageError(
            f"{python} has no torch installed; name another with --python, or a build with --torch"
        )
    names = [name for name in ["torch", *companions] if canonicalize_name(name) in installed]
    packages = {name: installed[canonicalize_name(name)] for name in names}
    build = Build(packages=packages, python=facts.python, source="existing")
    if reason := tools.why_too_old(installed):
        raise UsageError(f"--python: {reason}")
    for plugin in PLUGINS:
        if installed.get(plugin, pinned := tools.PINNED[plugin]) != pinned:
            console.say(
                f"using the environment's {plugin} {installed[plugin]}, not our pin of {pinned}"
            )
    missing = [tool for tool in tools.PINNED if tool not in installed]
    if not missing:
        yield Environment(python, facts.python, build, None, installed)
        return
    entry = cache.CacheEntry("tools", files.digest(vars(facts), tools.PINNED))
    with entry.in_use():
        _make_once(entry, lambda lock: _install_tools(python, missing, installed, entry.path, lock))
        yield Environment(python, facts.python, build, entry.path, installed)


def _versions(facts: InstalledFacts) -> dict[str, str]:
    """Return every distribution's version, by its canonical name."""
    return {str(canonicalize_name(name)): version for name, version in facts.packages.items()}


def _make_once(entry: cache.CacheEntry, make: Callable[[int], InstalledFacts | None]) -> None:
    """Fill a cache entry once, however many runs ask. What a dead run has left is thrown away.

    `make` is given the lock's file descriptor, for its child processes to hold too.
    """
    with cache.lock(entry.lock_file("make")) as lock:
        if not entry.ready_file.exists():
            shutil.rmtree(entry.path, ignore_errors=True)
            try:
                files.replace(entry.ready_file, to_json(make(lock)).encode())
            except BaseException:
                shutil.rmtree(entry.path, ignore_errors=True)
                raise
            cache.trim(entry.kind)


def _install(build: Build, python: Path, lock: int, transient: bool) -> InstalledFacts:
    """Make a virtual environment with a build and the test tools, and check that it works."""
    console.say(f"installing {build} (once for this build)")
    failure = f"{build} could not be installed"
    base = sys.executable if build.python == THIS_PYTHON else build.python
    uv(
        "venv",
        "--no-project",
        f"--python={base}",
        python.parents[1],
        failure=failure,
        holding=[lock],
    )
    install: tuple[str, ...] = ("pip", "install", f"--python={python}", "--compile-bytecode")
    wheels = [f"{name} @ {url}" for name, url in build.urls.items()]
    others = [f"{n}=={version}" for n, version in build.packages.items() if n not in build.urls]
    if transient:
        install += ("--no-cache",)
    if build.index:  # PyTorch's index has no pytest, and answers 403 when asked
        uv(*install, f"--default-index={build.index}", *wheels, failure=failure, holding=[lock])
        wheels = []
    pinned = [f"{tool}=={version}" for tool, version in tools.PINNED.items()]
    uv(*install, *wheels, *others, *pinned, *_UNDECLARED, failure=failure, holding=[lock])
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["TORCHVISION_WARN_WHEN_EXTENSION_LOADING_FAILS"] = "1"
    facts = _describe(python, list(build.packages), env)
    installed = _versions(facts)
    for name, version in build.packages.items():
        got = installed.get(canonicalize_name(name), "0")
        if Version(got).public != Version(version).public:
            raise SetupError(f"asked for {name} {version}, but {got} was installed")
    return facts


def _install_tools(
    python: Path, missing: list[str], installed: dict[str, str], folder: Path, lock: int
) -> None:
    """Install the missing test tools into `folder`, in versions that fit the environment's."""
    console.say(f"installing {', '.join(missing)} beside {python}")
    uv(
        *("pip", "install", f"--python={python}", f"--target={folder}", "--compile-bytecode"),
        *("--constraints=-", *(f"{tool}<={tools.PINNED[tool]}" for tool in missing)),
        stdin="\n".join(f"{name}=={Version(v).public}" for name, v in installed.items()),
        failure=f"{', '.join(missing)} could not be installed",
        holding=[lock],
    )


def _describe(python: Path, to_import: list[str], env: dict[str, str]) -> InstalledFacts:
    """Ask an interpreter for its version and packages, after it has imported `to_import`."""
    failure = f"the new build does not work in {python}" if to_import else f"{python} does not run"
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(python), "-c", _DESCRIBE, str(staging.stage(Path(scratch))), *to_import]
        return _FACTS.validate_json(run_program(command, failure, env=env).splitlines()[-1])
