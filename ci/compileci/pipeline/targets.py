"""Describes how a cell starts pytest for each of its suites, and which tests belong to which."""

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
from compileci.running.pytest_process import PytestTarget


def harness_options(cell: Cell, device: str, suite: Suite) -> list[str]:
    """Return what the matrix says of a cell and a suite, as arguments of pytest."""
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


def matrix_variables(device_env: Mapping[str, str], device: str, suite: Suite) -> dict[str, str]:
    """Return the environment variables that the matrix sets. A suite's override its device's."""
    return {**device_env, **{k: v.replace("{device}", device) for k, v in suite.env.items()}}


@dataclass
class Targets:
    """A cell's suites by name: how pytest is started for each, and what each has collected."""

    by_suite: dict[str, PytestTarget]
    collected: dict[str, Collected] = field(default_factory=dict)

    @property
    def first(self) -> PytestTarget:
        """Return the first suite's target."""
        return next(iter(self.by_suite.values()))

    @property
    def tests(self) -> list[str]:
        """Return the sorted ids of all suites' tests. Raise SetupError if two suites share one."""
        tests = sorted(test for suite in self.collected.values() for test in suite.tests)
        if duplicate := next((a for a, b in itertools.pairwise(tests) if a == b), None):
            raise SetupError(f"two suites have the test {duplicate}, so one result could be lost")
        return tests

    @property
    def units(self) -> dict[str, str]:
        """Map every test, in pytest's order, to the id of its unit.

        A unit is a set of tests that are never parted: a single test, a test group or a whole file.
        """
        units: dict[str, str] = {}
        for name, suite in self.collected.items():
            files, keeps = set(suite.whole_files), self.by_suite[name].keeps_groups
            units |= {t: unit_of(t, files, suite.groups, keeps_groups=keeps) for t in suite.tests}
        return units

    def with_siblings(self, tests: Iterable[str]) -> list[str]:
        """Return these tests with the rest of their units, each unit in a row.

        A unit's tests keep pytest's order. A suite with `compile` was written for plain pytest, so
        its units keep that order too, and come first. The other units follow in the order given.
        """
        units, members = self.units, defaultdict(list)
        for test, unit in units.items():
            members[unit].append(test)
        chosen = dict.fromkeys(units[test] for test in tests)
        pytest_order = dict.fromkeys(
            units[test]
            for name, suite in self.collected.items()
            if self.by_suite[name].keeps_groups
            for test in suite.tests
        )
        order = [unit for unit in pytest_order if unit in chosen]
        order += [unit for unit in chosen if unit not in pytest_order]
        return [test for unit in order for test in members[unit]]

    def in_suite(self, name: str, tests: Iterable[str]) -> list[str]:
        """Return those of the tests that a suite has collected, in the order given."""
        collected = set(self.collected[name].tests) if name in self.collected else set()
        return [test for test in tests if test in collected]

    def narrowed(self, target: PytestTarget, tests: list[str]) -> PytestTarget:
        """Return a target that collects only these tests' files, and has no idle worker."""
        files, needed = ({test.partition("::")[0] for test in each} for each in (self.tests, tests))
        workers = min(target.workers, len(set(map(self.units.get, tests))))
        return dataclasses.replace(target, needless_files=sorted(files - needed), workers=workers)

    def group_by_target(self, tests: list[str]) -> Iterator[tuple[PytestTarget, list[str]]]:
        """Yield the target of each suite that has some of these tests, with those tests."""
        for name, target in self.by_suite.items():
            if in_suite := self.in_suite(name, tests):
                yield dataclasses.replace(target, describe=[]), in_suite
