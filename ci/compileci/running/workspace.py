"""Prepare what a test process is given: its compile cache, the staged harness and its variables."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from compileci.builds import staging
from compileci.builds.environments import Environment
from compileci.builds.overlay import ProjectRequirements, make_overlay
from compileci.common import cache, console, files
from compileci.matrix.cells import Cell
from compileci.running import machine

#: Variables of the user's shell that would let a test pass without compiling, or hide the faults
#: that only show with torch's caches on. A device's `env` in the matrix can still set them.
_IGNORED_VARIABLES = (
    "TORCHDYNAMO_SUPPRESS_ERRORS",
    "TORCHDYNAMO_DISABLE",
    "TORCH_COMPILE_DISABLE",
    "PYTORCH_JIT",
    "TORCH_COMPILE_FORCE_DISABLE_CACHES",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES",
    "TORCHINDUCTOR_FX_GRAPH_CACHE",
    "TORCHINDUCTOR_AUTOGRAD_CACHE",
)
#: Variables that would select tests unseen, or come from a pytest that is running compileci itself.
_PYTEST_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST")
#: Graphs are cached under a tag that only one test ever uses, so they are garbage afterwards.
_GRAPH_CACHES = ("inductor/fxgraph", "inductor/aotautograd")


@dataclass(frozen=True)
class Workspace:
    """The compile cache of one build on one kind of machine, and a scratch folder."""

    environment: Environment
    folder: Path
    scratch: Path
    #: The environment with the project in it, if that is installed.
    overlay: Environment | None = None

    @property
    def active_environment(self) -> Environment:
        """Return the environment that the tests run in."""
        return self.overlay or self.environment

    def with_project(self, needs: ProjectRequirements) -> Workspace:
        """Return a workspace with the same caches, and a checkout installed over the build."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch), "overlay")
        return dataclasses.replace(self, overlay=make_overlay(self.environment, needs, folder))

    def make_env(
        self,
        device_env: Mapping[str, str],
        package: Path = staging.PACKAGE,
        first_on_path: Iterable[Path] = (),
    ) -> dict[str, str]:
        """Return the environment variables of a test process, with a new copy of the harness.

        The harness is taken from `package`, and comes first on the import path.
        """
        env = {
            k: v for k, v in os.environ.items() if k not in _IGNORED_VARIABLES + _PYTEST_VARIABLES
        }
        # Inductor writes torch's thread count into the code that it generates, so that count is
        # left as users have it. Idle threads sleep instead of spinning, and each worker runs
        # one compiler at a time.
        env.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        env.setdefault("OPENBLAS_NUM_THREADS", "1")
        env.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        env.setdefault("PYTHONHASHSEED", "0")
        env["TORCHINDUCTOR_CACHE_DIR"] = str(self.folder / "inductor")
        env["TMPDIR"] = str(self.folder / "tmp")  # precompiled headers ignore the variable above
        if self.environment.build.source == "existing":
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            env["PATH"] = os.pathsep.join(
                [str(self.environment.python.parent), env.get("PATH", "")]
            )
        if self.active_environment.python != self.environment.python:
            env["PATH"] = os.pathsep.join(
                [str(self.active_environment.python.parent), env.get("PATH", "")]
            )
        env.update(device_env)
        path = [
            staging.stage(self.scratch, package),
            *first_on_path,
            env.get("PYTHONPATH"),
            self.environment.tools,
        ]
        env["PYTHONPATH"] = os.pathsep.join(str(part) for part in path if part)
        return env

    def compiled_before(self, cell: Cell) -> set[str]:
        """Return the tests whose binaries for this cell are probably in the cache."""
        path = self._compiled_tests_file(cell)
        return set(path.read_text("utf-8").splitlines()) if path.exists() else set()

    def note_compiled(self, cell: Cell, tests: Iterable[str]) -> None:
        """Remember that these tests have run, for `compiled_before`."""
        if cell.config.builds_binaries:
            known = sorted(self.compiled_before(cell).union(tests))
            files.replace(
                self._compiled_tests_file(cell), "\n".join(known).encode(errors="replace")
            )

    def _compiled_tests_file(self, cell: Cell) -> Path:
        """Return the file that lists a cell's tests. With or without fullgraph, the code is one."""
        config = dataclasses.replace(cell.config, fullgraph=False)
        return self.folder / f"{config.name}-{cell.device}.tests"


def path_without_harness(env: Mapping[str, str]) -> list[str]:
    """Return the import path in a test process's variables, without the staged harness."""
    return env["PYTHONPATH"].split(os.pathsep)[1:]


@contextmanager
def open_workspace(environment: Environment, compiler: str | None) -> Iterator[Workspace]:
    """Open the compile cache of a build and a compiler, with a new scratch folder.

    Binaries, instruction-set probes and headers stay for the next cell and the next run.
    """
    for name in [*_IGNORED_VARIABLES, "PYTEST_ADDOPTS"]:
        if name in os.environ:
            console.say(f"ignoring {name}: it would change what is tested")
    build = environment.build
    key = files.digest(
        build.packages, str(environment.python), machine.describe_processor(), compiler
    )
    entry = cache.CacheEntry(
        "compiled", key[:12]
    )  # short: sockets in TMPDIR have 108 bytes for a path
    try:
        # A killed run leaves unmasked output in its scratch, so that is not in what CI saves.
        with entry.in_use() as folder, cache.CacheEntry("scratch", entry.name).in_use() as parent:
            for each in (folder / "tmp", parent):
                each.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=parent) as scratch:
                yield Workspace(environment, folder, Path(scratch))
    finally:
        for left in cache.list_entries("scratch"):
            left.remove()
        entry.remove(*_GRAPH_CACHES)
        cache.trim("compiled")
