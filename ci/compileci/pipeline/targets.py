"""How a cell starts pytest for each of its suites, and which tests belong to which."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.matrix.suites import Suite
from compileci.protocol.encoding import to_json
from compileci.protocol.events import Collected, ToleranceSetting
from compileci.protocol.groups import group_of
from compileci.running.pytest_process import Target


def harness_options(cell: Cell, device: str, suite: Suite) -> list[str]:
    """What the matrix says of a cell and a suite, as arguments of pytest."""
    tolerances = (
        ToleranceSetting(pattern=pattern, **rule.model_dump())
        for pattern, rules in suite.tolerances.items()
        for rule in rules
    )
    options = [*cell.config.options, f"--compileci-device={device}"]
    if suite.compile:
        options.append(f"--compileci-max-compiles={suite.max_compiles}")
    return [
        *options,
        *(f"--compileci-compile={pattern}" for pattern in suite.compile),
        *(f"--compileci-tolerance={to_json(setting)}" for setting in tolerances),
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
    collected: dict[str, Collected] = field(default_factory=dict)

    @property
    def first(self) -> Target:
        """That of the first suite."""
        return next(iter(self.by_suite.values()))

    @property
    def tests(self) -> list[str]:
        """Of all suites, in order of id."""
        tests = sorted(test for found in self.collected.values() for test in found.tests)
        if twice := next((a for a, b in itertools.pairwise(tests) if a == b), None):
            raise SetupError(f"two suites have the test {twice}, so one result could be lost")
        return tests

    @property
    def together(self) -> set[str]:
        """The tests that need their sibling cases, because those share a compiled function."""
        watching = (name for name in self.collected if self.by_suite[name].keeps_groups)
        return {test for name in watching for test in self.collected[name].tests}

    def with_siblings(self, tests: Iterable[str]) -> list[str]:
        """These tests and all that they need, each test group in a row and in its own order."""
        together = self.together
        cases: dict[str, list[str]] = {}
        for test in (test for found in self.collected.values() for test in found.tests):
            cases.setdefault(group_of(test) if test in together else test, []).append(test)
        units = dict.fromkeys(group_of(test) if test in together else test for test in tests)
        return [case for unit in units for case in cases[unit]]

    def in_suite(self, name: str, tests: Iterable[str]) -> list[str]:
        """Those of these tests that a suite has, in the given order."""
        own = set(self.collected[name].tests) if name in self.collected else set()
        return [test for test in tests if test in own]

    def of(self, tests: list[str]) -> Iterator[tuple[Target, list[str]]]:
        """Each suite that has some of these tests, with them."""
        for name, target in self.by_suite.items():
            if own := self.in_suite(name, tests):
                yield dataclasses.replace(target, describe=[]), own
