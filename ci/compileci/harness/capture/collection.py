"""Seed the collection of each test file. This module does not import torch."""

from __future__ import annotations

import pytest

from compileci.harness.runtime.seeding import seed


class CollectionSeeder:
    """A plugin that makes what a test file draws on import independent of the files before it."""

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        seed(collector.nodeid)
