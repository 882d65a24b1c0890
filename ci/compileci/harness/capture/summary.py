"""Under plain pytest, a last line that says how much was compared. It does not import torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from compileci.harness import stash_keys
from compileci.protocol import coverage
from compileci.protocol.counts import SubjectCounts


class Summary:
    """The counts travel on the reports, so that they also come from pytest-xdist's workers."""

    def __init__(self) -> None:
        self._counts: dict[str, SubjectCounts] = defaultdict(SubjectCounts)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """After the compiled pass has counted."""
        report = yield
        if report.when == "teardown":
            vars(report)["compileci_calls"] = item.stash.get(stash_keys.CALLS, {})
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add them up."""
        for name, counts in getattr(report, "compileci_calls", {}).items():
            self._counts[name] = self._counts[name].plus(SubjectCounts.of(counts))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        """The line, and the subjects that were called but not compared."""
        if config.option.collectonly:
            return
        compared = sum(bool(counts.compared) for counts in self._counts.values())
        terminalreporter.write_line(
            f"compileci: compared {compared} of the {len(self._counts)} subjects that were called"
        )
        for reason, names in coverage.gaps(dict(sorted(self._counts.items()))).items():
            terminalreporter.write_line(f"  {reason}: {', '.join(names)}")
        if warning := coverage.too_many_lost(self._counts):
            terminalreporter.write_line(f"  {warning}")
