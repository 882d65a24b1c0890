"""The plugin of pytest's first process: it journals what no worker can."""

from __future__ import annotations

import subprocess
from contextlib import suppress
from typing import Any

import pytest

from compileci.harness.entries import clip
from compileci.harness.launch import Launch


class Coordinator:
    """Journals failed or skipped collectors, and how each dead worker ended."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            collector = {"nodeid": report.nodeid, "outcome": report.outcome, "result": []}
            self._launch.write("collector", collector={**collector, "longrepr": _text(report)})

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not error:
            return
        # pytest-xdist does not publish the exit status, hence the private path and its pin.
        process = node.gateway._io.popen
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=2)
        self._launch.write("died", worker=process.pid, status=process.returncode)


def _text(report: pytest.CollectReport) -> str:
    return clip(str(report.longrepr))
