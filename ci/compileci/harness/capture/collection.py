"""Seed the collection of each test file. This module does not import torch."""

from __future__ import annotations

import pytest

from compileci.harness.runtime.seeding import seed


class Collection:
    """A plugin: what a test file draws as it is imported does not depend on the files before."""

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Before each file and class."""
        seed(collector.nodeid)
