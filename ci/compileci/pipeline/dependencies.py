"""All that a shard's results rest on: its settings, and what its tests were seen to use."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from compileci.affected.change import fingerprint
from compileci.builds.staging import PACKAGE
from compileci.common import cache, files, pytest_args
from compileci.matrix.cells import Cell
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets
from compileci.project import sources
from compileci.protocol.footprints import Scope, file_of
from compileci.protocol.forking import VARIABLES_OF_TORCH
from compileci.results.dependencies import Dependencies
from compileci.results.header import Header
from compileci.running.execute import Execution
from compileci.running.workspace import Workspace

#: A build writes these anew for each commit, and git does not have them.
_VERSION_FILES = ("version.py", "_version.py", "__version__.py")
_VARIABLE = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")
#: compileci sets these to folders of its own.
_OWN_VARIABLES = ("PATH", "PYTHONPATH", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR")
#: The keys of a suite that bear on no result.
_BESIDE_THE_RESULTS = {"known_failures", "times", "cells", "skip", "eager_failures"}


def scope_of(request: Request, space: Workspace) -> Scope | None:
    """What the workers are to watch."""
    if request.project.checkout is None:
        return None
    ours = [cache.root(), space.folder, request.out]
    ignored = [str(folder.resolve()) for folder in ours]
    top = request.project.checkout.top
    return Scope(checkout=str(top), ignored=[f for f in ignored if not top.is_relative_to(f)])


@dataclass(frozen=True)
class Inputs:
    """Of a shard that has collected its tests with a `Scope`."""

    request: Request
    cell: Cell
    header: Header
    python_version: str
    targets: Targets
    execution: Execution

    @property
    def top(self) -> Path:
        """The checkout's."""
        assert self.request.project.checkout
        return self.request.project.checkout.top

    @functools.cached_property
    def settings(self) -> dict[str, str]:
        """Digests, by what a message calls each."""
        request, header = self.request, self.header
        suites = {
            suite.name: suite.settings.model_dump(mode="json", exclude=_BESIDE_THE_RESULTS)
            for suite in request.project.suites_of(self.cell)
        }
        device = request.project.matrix.file.devices[self.cell.device]
        facts = [each.facts for each in self.targets.collected.values() if each.facts]
        parts = {
            "compileci's own files": _own_code(),
            "the versions of torch and Python": [
                header.build and header.build.key,
                self.python_version,
            ],
            "the C++ compiler's name and version": header.machine.get("compiler"),
            "the cell's settings": [self.cell.config.options, device.type, device.env],
            "the suite's settings": [
                suites,
                request.timeout,
                os.path.relpath(request.project.root, self.top),
            ],
            "pytest's arguments": _without_selection(request),
            "the installed packages": facts[0].installed if facts else None,
            "torch's environment variables": self._values(
                n for n in self._env if n.startswith(VARIABLES_OF_TORCH)
            ),
        }
        return {name: files.digest(part) for name, part in parts.items()}

    def variables(self, modules: Iterable[str]) -> dict[str, str]:
        """Those of the environment that are set, and that one of these modules may read."""
        paths = (path for name in modules if (path := self.top / name).is_file())
        texts = [path.read_bytes() for path in paths]
        if not any(b"environ" in text or b"getenv" in text for text in texts):
            return {}
        return self._values(name.decode() for text in texts for name in _VARIABLE.findall(text))

    def recorded(self) -> Dependencies:
        """After the tests."""
        used = self.execution.used
        modules = {file_of(key) for footprint in used.values() for key in footprint.code}
        names = modules.union(*(footprint.read for footprint in used.values()))
        versions = (name for name in modules if PurePosixPath(name).name in _VERSION_FILES)
        generated = (name for name in versions if (self.top / name).is_file())
        return Dependencies(
            settings=self.settings,
            variables=self.variables(modules),
            files={name: fingerprint(self.top / name) for name in sorted(names)},
            texts={name: (self.top / name).read_text("utf-8", "replace") for name in generated},
            modules=list(self.execution.modules),
            packages=sorted(self.execution.packages),
        ).with_footprints(used)

    @property
    def _env(self) -> dict[str, str]:
        """The shell's. Those of the matrix are among the settings."""
        return {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}

    def _values(self, names: Iterable[str]) -> dict[str, str]:
        """Short, since history may be public and a value secret."""
        env = self._env
        return {name: files.digest(name, env[name])[:6] for name in set(names) & env.keys()}


def _without_selection(request: Request) -> list[str]:
    selecting = ("-m", *pytest_args.SELECTING)
    arguments = (each for each in request.arguments if each.selects and not each.names_tests)
    return pytest_args.joined(each for each in arguments if each.option not in selecting)


@functools.cache
def _own_code() -> str:
    return sources.digest(sorted(PACKAGE.rglob("*.py")), PACKAGE)
