"""After a failure, find out whether this build can compile anything at all."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.runtime import isolation
from compileci.harness.worker import entries, other_plugins
from compileci.protocol.requests import Answer


class Canary:
    """It uses torch's public names alone, so that it cannot fail for a reason of ours."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """The controller compares the error with the test's own."""
        report = yield
        config = options.config_of(item.config)
        if report.failed and config.traits.uses_dynamo:
            try:
                with other_plugins.timeout_paused(item), isolation.quietly():
                    _compile_anything(config.backend)
            except Exception as error:
                item.stash.setdefault(stash_keys.ANSWER, Answer()).canary = entries.crash_of(error)
        return report


def _compile_anything(backend: str) -> None:
    import torch

    torch.compile(lambda x: x + x, backend=backend)(torch.arange(4))
