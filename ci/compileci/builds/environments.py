"""One environment for each build, shared by every config and shard."""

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
from compileci.builds.uv import run, uv
from compileci.common import cache, console, files
from compileci.common.errors import SetupError, UsageError
from compileci.protocol import tools
from compileci.protocol.encoding import to_json
from compileci.protocol.events import InstalledFacts
from compileci.results.plan import Build

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
#: Inductor imports setuptools, which torch 2.9 does not ask for before Python 3.12.
_UNDECLARED = ["setuptools"]
#: Run with the staged harness in place of the working folder, which must shadow no package.
_DESCRIBE = (
    "import sys; sys.path.insert(0, sys.argv[1]); sys.path[:] = filter(None, sys.path); "
    "from compileci.harness.worker import facts; facts.main(sys.argv[2:])"
)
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


def entry_of(build: Build) -> cache.Entry:
    """Where a build's environment is, or would be."""
    key = files.digest(
        build.packages, build.python, build.urls, build.content, tools.PINNED, _UNDECLARED
    )
    return cache.Entry("environments", f"torch-{build.packages['torch']}-{key[:8]}")


@contextmanager
def managed(build: Build, *, transient: bool = False) -> Iterator[Environment]:
    """The environment of a build, made if need be. It cannot be removed while this is open.

    With `transient`, removing it frees its space, because uv keeps no copy of the build.
    """
    entry = entry_of(build)
    python = entry.path / "bin" / "python"
    with entry.in_use():
        if entry.ready.exists() and not python.exists():
            entry.ready.unlink(missing_ok=True)  # its interpreter was uninstalled
        _make_once(entry, lambda held: _install(build, python, held, transient))
        found = _FACTS.validate_json(entry.ready.read_bytes())
        yield Environment(python, found.python, build, None, _versions(found))


@contextmanager
def existing(python: Path, companions: list[str]) -> Iterator[Environment]:
    """An environment of the user's. Nothing is installed into it."""
    found = _describe(python, [], {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"})
    have = _versions(found)
    if "torch" not in have:
        raise UsageError(f"--python: {python} has no torch installed")
    names = [name for name in ["torch", *companions] if canonicalize_name(name) in have]
    packages = {name: have[canonicalize_name(name)] for name in names}
    build = Build(packages=packages, python=found.python, source="existing")
    if reason := tools.too_old(have):
        raise UsageError(f"--python: {reason}")
    for plugin in PLUGINS:
        if have.get(plugin, pinned := tools.PINNED[plugin]) != pinned:
            console.say(f"using the environment's {plugin} {have[plugin]}, not our pin of {pinned}")
    missing = [tool for tool in tools.PINNED if tool not in have]
    if not missing:
        yield Environment(python, found.python, build, None, have)
        return
    entry = cache.Entry("tools", files.digest(vars(found), tools.PINNED))
    with entry.in_use():
        _make_once(entry, lambda held: _install_tools(python, missing, have, entry.path, held))
        yield Environment(python, found.python, build, entry.path, have)


def _versions(found: InstalledFacts) -> dict[str, str]:
    return {str(canonicalize_name(name)): version for name, version in found.packages.items()}


def _make_once(entry: cache.Entry, make: Callable[[int], InstalledFacts | None]) -> None:
    """Make an entry once, however many sessions ask. What a dead session left is thrown away."""
    with cache.lock(entry.lock_file("make")) as held:
        if not entry.ready.exists():
            shutil.rmtree(entry.path, ignore_errors=True)
            try:
                files.replace(entry.ready, to_json(make(held)).encode())
            except BaseException:
                shutil.rmtree(entry.path, ignore_errors=True)
                raise
            cache.trim(entry.kind)


def _install(build: Build, python: Path, held: int, transient: bool) -> InstalledFacts:
    console.say(f"installing {build} (once for this build)")
    failure = f"{build} could not be installed"
    base = sys.executable if build.python == THIS_PYTHON else build.python
    uv(
        "venv",
        "--no-project",
        f"--python={base}",
        python.parents[1],
        failure=failure,
        holding=[held],
    )
    install: tuple[str, ...] = ("pip", "install", f"--python={python}", "--compile-bytecode")
    wheels = [f"{name} @ {url}" for name, url in build.urls.items()]
    others = [f"{n}=={version}" for n, version in build.packages.items() if n not in build.urls]
    if transient:
        install += ("--no-cache",)
    if build.index:  # PyTorch's index has no pytest, and answers 403 when asked
        uv(*install, f"--default-index={build.index}", *wheels, failure=failure, holding=[held])
        wheels = []
    pinned = [f"{tool}=={version}" for tool, version in tools.PINNED.items()]
    uv(*install, *wheels, *others, *pinned, *_UNDECLARED, failure=failure, holding=[held])
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["TORCHVISION_WARN_WHEN_EXTENSION_LOADING_FAILS"] = "1"
    found = _describe(python, list(build.packages), env)
    have = _versions(found)
    for name, version in build.packages.items():
        got = have.get(canonicalize_name(name), "0")
        if Version(got).public != Version(version).public:
            raise SetupError(f"asked for {name} {version}, but {got} was installed")
    return found


def _install_tools(
    python: Path, missing: list[str], have: dict[str, str], folder: Path, held: int
) -> None:
    console.say(f"installing {', '.join(missing)} beside {python}")
    uv(
        *("pip", "install", f"--python={python}", f"--target={folder}", "--compile-bytecode"),
        *("--constraints=-", *(f"{tool}<={tools.PINNED[tool]}" for tool in missing)),
        stdin="\n".join(f"{name}=={Version(v).public}" for name, v in have.items()),
        failure=f"{', '.join(missing)} could not be installed",
        holding=[held],
    )


def _describe(python: Path, to_try: list[str], env: dict[str, str]) -> InstalledFacts:
    failure = f"the new build does not work in {python}" if to_try else f"{python} does not run"
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(python), "-c", _DESCRIBE, str(staging.stage(Path(scratch))), *to_try]
        return _FACTS.validate_json(run(command, failure, env=env).splitlines()[-1])
