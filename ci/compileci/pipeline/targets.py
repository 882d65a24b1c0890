"""How a cell starts pytest for each of its suites, and which tests belong to which."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from compileci.common.errors import SetupError
from compileci.matrix.cells import Cell
from compileci.matrix.suites import Suite
from compileci.protocol.encoding import to_json
from compileci.protocol.events import Collected, ToleranceSetting
from compileci.protocol.groups import unit_of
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
    def units(self) -> dict[str, str]:
        """For every test, in pytest's order, the id of what it is never parted from."""
        units: dict[str, str] = {}
        for name, found in self.collected.items():
            files, groups = set(found.whole_files), self.by_suite[name].keeps_groups
            units |= {test: unit_of(test, files, keeps_groups=groups) for test in found.tests}
        return units

    def with_siblings(self, tests: Iterable[str]) -> list[str]:
        """These tests and all that they need, each unit in a row and in its own order.

        A suite with `compile` was written for plain pytest, and keeps that order throughout.
        """
        units, members = self.units, defaultdict(list)
        for test, unit in units.items():
            members[unit].append(test)
        chosen = dict.fromkeys(units[test] for test in tests)
        existing = (
            found for name, found in self.collected.items() if self.by_suite[name].keeps_groups
        )
        in_order = dict.fromkeys(units[test] for found in existing for test in found.tests)
        order = [
            *(unit for unit in in_order if unit in chosen),
            *(u for u in chosen if u not in in_order),
        ]
        return [test for unit in order for test in members[unit]]

    def in_suite(self, name: str, tests: Iterable[str]) -> list[str]:
        """Those of these tests that a suite has, in the given order."""
        own = set(self.collected[name].tests) if name in self.collected else set()
        return [test for test in tests if test in own]

    def of(self, tests: list[str]) -> Iterator[tuple[Target, list[str]]]:
        """Each suite that has some of these tests, with them."""
        for name, target in self.by_suite.items():
            if own := self.in_suite(name, tests):
                yield dataclasses.replace(target, describe=[]), own
