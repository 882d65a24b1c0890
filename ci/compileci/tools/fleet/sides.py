"""Run a project's tests on one of the two builds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compileci.common.errors import SetupError
from compileci.pipeline import planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.run import run_shards
from compileci.results.cell_run import CellRun
from compileci.results.plan import Build
from compileci.running.stop import Stop
from compileci.tools.fleet.checkouts import Clone
from compileci.upstream.bench import Bench


@dataclass(frozen=True)
class Side:
    """A project on one build."""

    name: str
    request: Request
    spec: ShardSpec
    checkout: Clone
    stop: Stop

    @classmethod
    def resolve(cls, name: str, request: Request, cell: str, checkout: Clone, stop: Stop) -> Side:
        """Choose the request's build for this project, or raise SetupError."""
        [spec] = planning.make_shard_specs(request, request.project.matrix.select([cell])[:1])
        if isinstance(spec.build, SetupError):
            raise spec.build
        return cls(name, request, spec, checkout, stop)

    @property
    def build(self) -> Build:
        assert isinstance(self.spec.build, Build)
        return self.spec.build

    def run(self, out: Path, **changes: Any) -> CellRun:
        """Run the tests. `changes` replace fields of the request."""
        self.checkout.clean()
        request = dataclasses.replace(self.request, out=out, **changes)
        run = run_shards(request, [self.spec], self.stop)
        self.stop.raise_if_stopped()
        return run.cells[self.spec.cell.name]

    @contextmanager
    def open_bench(self) -> Iterator[Bench]:
        """Install the project, for scripts to run in."""
        self.checkout.clean()
        with ExitStack() as resources:
            yield Bench.install(self.request, self.spec, resources, self.stop)
