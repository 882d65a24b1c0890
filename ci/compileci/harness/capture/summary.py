"""Print how much was compared, at the end of a plain pytest run. Does not import torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from compileci.harness import stash_keys
from compileci.protocol import coverage
from compileci.protocol.counts import SubjectCounts


class CoverageSummary:
    """A plugin that adds up each subject's counts, and prints them.

    The counts travel on the reports, so that they also arrive from pytest-xdist's workers.
    """

    def __init__(self) -> None:
        self._counts: dict[str, SubjectCounts] = defaultdict(SubjectCounts)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Attach a test's counts to its last report, after the compiled pass has made them."""
        report = yield
        if report.when == "teardown":
            vars(report)["compileci_calls"] = item.stash.get(stash_keys.CALLS, {})
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, counts in getattr(report, "compileci_calls", {}).items():
            self._counts[name] = self._counts[name].plus(SubjectCounts.from_stored(counts))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        """Print the total, and the subjects that were called but not compared."""
        if config.option.collectonly:
            return
        compared = sum(bool(counts.compared) for counts in self._counts.values())
        terminalreporter.write_line(
            f"compileci: compared {compared} of the {len(self._counts)} subjects that were called"
        )
        for reason, names in coverage.group_uncompared(dict(sorted(self._counts.items()))).items():
            terminalreporter.write_line(f"  {reason}: {', '.join(names)}")
        if warning := coverage.describe_excess_loss(self._counts):
            terminalreporter.write_line(f"  {warning}")
