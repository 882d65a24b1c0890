"""Learn a project's secrets as it is collected, and keep them out of the ids of its tests."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from compileci.protocol import masking


class IdMasker:
    """The plugin that masks test ids. Both passes have it, since they must agree on every id."""

    def __init__(self, shared: Path) -> None:
        self._shared = shared

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, object, object]:
        """Look for secrets after each file, since one may have loaded a `.env`."""
        report = yield
        masking.learn_environment(self._shared)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self) -> None:
        """Learn the workers' secrets: under xdist, another process reports collection errors."""
        masking.learn_shared(self._shared)

    def pytest_itemcollected(self, item: Any) -> None:
        """Rename a test that has a secret for a parameter. pytest has no public way to."""
        if (nodeid := masking.with_placeholders(item.nodeid)) == item.nodeid:
            return
        if hasattr(item, "_id"):  # since pytest 9.2
            item._id = type(item._id).parse(nodeid)
        else:
            item._nodeid = nodeid
