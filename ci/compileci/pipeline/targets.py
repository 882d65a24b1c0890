"""How a cell starts pytest for each of its suites, and which tests belong to which."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.matrix.suites import Suite
from compileci.results.header import Problem
from compileci.running.execute import Execution, only
from compileci.running.launch import Target
from compileci.running.stop import Stop
from compileci.sharding.families import family


def harness_options(cell: Cell, device: str, suite: Suite) -> list[str]:
    """What the matrix says of a cell and a suite, as arguments of pytest."""
    tolerances = (
        json.dumps({"pattern": pattern, **rule.model_dump()})
        for pattern, rules in suite.tolerances.items()
        for rule in rules
    )
    config = [f"--compileci-backend={cell.backend}", f"--compileci-shapes={cell.shapes}"]
    # The base may bring a harness of its own, which knows only the options that it needs.
    return [
        *(config if cell.kind == "compile" else [f"--compileci-config={cell.config}"]),
        *["--compileci-fullgraph"] * cell.fullgraph,
        f"--compileci-device={device}",
        *[f"--compileci-max-compiles={suite.max_compiles}"] * bool(suite.compile),
        *(f"--compileci-compile={pattern}" for pattern in suite.compile),
        *(f"--compileci-tolerance={rule}" for rule in tolerances),
        *(f"--compileci-operator={pattern}" for pattern in suite.operators),
        *(argument.replace("{device}", device) for argument in suite.args),
    ]


def variables(device_env: Mapping[str, str], device: str, suite: Suite) -> dict[str, str]:
    """A suite's own variables win over its device's."""
    return {**device_env, **{k: v.replace("{device}", device) for k, v in suite.env.items()}}


@dataclass
class Targets:
    """By suite, how to start it and what it has collected."""

    by_suite: dict[str, Target]
    collected: dict[str, list[str]] = field(default_factory=dict)

    @property
    def tests(self) -> list[str]:
        """Of all suites, in order of id."""
        tests = sorted(test for found in self.collected.values() for test in found)
        if twice := next((a for a, b in itertools.pairwise(tests) if a == b), None):
            raise SetupError(f"two suites have the test {twice}, so one result could be lost")
        return tests

    @property
    def together(self) -> set[str]:
        """The tests that need their sibling cases, because those share a compiled function."""
        watching = (name for name in self.collected if self.by_suite[name].keeps_families)
        return {test for name in watching for test in self.collected[name]}

    def with_siblings(self, tests: Iterable[str]) -> list[str]:
        """These tests and all that they need, each family in a row and in its own order."""
        together = self.together
        cases: dict[str, list[str]] = {}
        for test in (test for found in self.collected.values() for test in found):
            cases.setdefault(family(test) if test in together else test, []).append(test)
        units = dict.fromkeys(family(test) if test in together else test for test in tests)
        return [case for unit in units for case in cases[unit]]

    def collect(self, name: str, execution: Execution, stop: Stop) -> Problem | None:
        """Find a suite's tests without running any."""

        def choose(tests: list[str], _facts: dict[str, Any] | None) -> list[str]:
            self.collected[name] = tests
            return []

        return execution.run(dataclasses.replace(self.by_suite[name], workers=0), choose, stop)

    def of(self, tests: list[str]) -> Iterator[tuple[Target, list[str]]]:
        """Each suite that has some of these tests, with them in the given order."""
        for name, target in self.by_suite.items():
            if own := only(tests)(self.collected.get(name, []), None):
                yield dataclasses.replace(target, describe=[]), own
