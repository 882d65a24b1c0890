"""Run scripts as a reader of an issue would: in a new process, with empty caches and no harness."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compileci.causes import identity, messages
from compileci.causes.cause import Cause
from compileci.common import files
from compileci.pipeline import installing
from compileci.pipeline.request import Request, ShardSpec
from compileci.protocol import entry_points, masking
from compileci.protocol.config import CompileConfig
from compileci.protocol.encoding import to_json
from compileci.protocol.launch import LaunchFolder
from compileci.protocol.requests import Reproducer
from compileci.running.processes import Launch
from compileci.running.pytest_process import PytestTarget
from compileci.running.service import Service
from compileci.running.stop import Stop
from compileci.running.workspace import path_without_harness

#: The first lines of the script of a hang, which make it fail in the end.
TIME_LIMIT = "import faulthandler\n\nfaulthandler.dump_traceback_later({seconds:g}, exit=True)\n\n"
#: Those of a script, its data and its log of `TORCH_TRACE`.
SUFFIXES = (".py", ".pt", ".log")
_IMPORT = re.compile(r"(?m)^\s*(?:from|import) (\w+)")
#: By interpreter, what `collect_env` has printed, which takes seconds.
_ENVIRONMENTS: dict[Path, str] = {}
_OF_A_PICKLE = re.compile(r"\bload\(\)")


class ScriptResult(NamedTuple):
    """How a script has ended. One that had to be stopped has no status."""

    status: int | None
    output: str

    @property
    def error(self) -> str:
        return messages.last_error(self.output)

    def shows(self, cause: Cause) -> bool:
        """Return whether the script has failed for this cause."""
        if not self.status:
            return False
        if cause.death:
            return self.status < 0 or (
                cause.text.startswith("timeout") and "Timeout (" in self.output
            )
        if cause.mismatch:
            is_a_check = "assert_close(" in self.output or ": differs " in self.error
            return is_a_check and self.error.startswith(("AssertionError", "TypeError: No"))
        return identity.is_confirmed(cause, self.error)


@dataclass(frozen=True)
class Script:
    """A script that has failed as it should."""

    path: Path
    #: The end of what it has printed.
    error: str
    #: Whether it was made of a graph, so that its file of data holds only tensors.
    is_of_a_graph: bool = False

    @property
    def text(self) -> str:
        return self.path.read_text("utf-8")

    @property
    def needs_only_torch(self) -> bool:
        text = self.text
        is_plain = set(_IMPORT.findall(text)) <= {"torch", *sys.stdlib_module_names}
        return is_plain and (self.is_of_a_graph or not _OF_A_PICKLE.search(text))

    def copy_to(self, path: Path) -> Script:
        """Copy the script with its data and its trace, and remove any that it does not have."""
        for suffix in SUFFIXES:
            if self.path.with_suffix(suffix).exists():
                files.replace(path.with_suffix(suffix), self.path.with_suffix(suffix).read_bytes())
            else:
                path.with_suffix(suffix).unlink(missing_ok=True)
        return dataclasses.replace(self, path=path)


@dataclass(frozen=True)
class Bench:
    """The environment of a cell's tests, for running scripts in."""

    target: PytestTarget
    config: CompileConfig
    device: str
    stop: Stop
    #: The project's folders that scripts import from.
    folders: Sequence[Path] = ()

    @classmethod
    def install(cls, request: Request, spec: ShardSpec, resources: ExitStack, stop: Stop) -> Bench:
        """Install a shard's build and project. The bench lasts as long as `resources`."""
        space = installing.install(request, spec, resources)
        targets = installing.make_targets(request, spec.cell, space, space.scratch / "log")
        device = request.project.matrix.file.devices[spec.cell.device].type
        return cls(targets.first, spec.cell.config, device, stop)

    def new_path(self) -> Path:
        """Return a path for a script, which lasts as long as the environment."""
        return Path(tempfile.mkdtemp(dir=self.target.scratch), "script.py")

    def take(self, answer: Reproducer) -> tuple[Bench, Path]:
        """Return the bench with the import path of the harness's script, and that script's path."""
        files.replace(path := self.new_path(), answer.script.encode())
        if answer.data:
            files.replace(path.with_suffix(".pt"), Path(answer.data).read_bytes())
        return dataclasses.replace(self, folders=list(map(Path, answer.import_path))), path

    def run(self, script: Path) -> ScriptResult:
        return self._run([str(script)])

    def run_traced(self, script: Path) -> ScriptResult:
        """Run a script, and write the log of `TORCH_TRACE` beside it."""
        with tempfile.TemporaryDirectory(dir=self.target.scratch) as folder:
            result = self._run([str(script)], TORCH_TRACE=folder)
            logs = (each.read_text(errors="replace") for each in sorted(Path(folder).glob("*.log")))
            if trace := "".join(logs):
                files.replace(script.with_suffix(".log"), masking.mask(trace).encode())
        return result

    def confirm(self, script: Path, cause: Cause) -> Script | None:
        """Return the script if it fails for this cause."""
        result = self.run_traced(script)
        return Script(script, result.error) if result.shows(cause) else None

    def collect_env(self) -> str:
        """Return what `torch.utils.collect_env` prints."""
        if self.target.python not in _ENVIRONMENTS:
            printed = self._run(["-m", "torch.utils.collect_env"]).output
            _ENVIRONMENTS[self.target.python] = printed.rpartition("information...\n")[2].strip()
        return _ENVIRONMENTS[self.target.python]

    def open_reducer(self) -> Service:
        path = os.pathsep.join([self.target.env["PYTHONPATH"], *map(str, self.folders)])
        root = self.new_path().parent
        env = self.target.env | {"PYTHONPATH": path}
        target = dataclasses.replace(self.target, root=root, env=env, servers=None)
        arguments = [entry_points.REDUCER, str(root), self.device, to_json(self.config)]
        return Service(target, arguments, self.stop)

    def _run(self, arguments: list[str], **variables: str) -> ScriptResult:
        target = self.target
        path = [*map(str, self.folders), *path_without_harness(target.env)]
        with tempfile.TemporaryDirectory(dir=target.scratch) as name:
            folder = Path(name)
            variables["PYTHONPATH"] = os.pathsep.join(path)
            variables["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
            (cwd := folder / "cwd").mkdir()
            with Launch(
                target.python,
                ["-W", "ignore", *arguments],
                folder=LaunchFolder(folder),
                cwd=cwd,
                env=target.env | variables,
                stop=self.stop,
                keeps_stdout=arguments[0] == "-m",
            ) as launch:
                launch.wait(2 * target.timeout + 60)
                self.stop.raise_if_stopped()
                status = launch.poll()
            return ScriptResult(status, launch.read_output(50_000))
