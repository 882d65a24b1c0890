"""After a failure, find out whether this build can compile anything at all."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.runtime import isolation
from compileci.harness.worker import entries, other_plugins
from compileci.protocol.requests import Answer


class CanaryPlugin:
    """Compiles a trivial function after a test has failed.

    Only torch's public names are used, so that this cannot fail through a fault of compileci.
    """

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Put the trivial function's error into the answer. The controller compares the two."""
        report = yield
        config = options.compile_config(item.config)
        if report.failed and config.traits.uses_dynamo:
            try:
                with other_plugins.timeout_paused(item), isolation.quietly():
                    _compile_trivial_function(config.backend)
            except Exception as error:
                item.stash.setdefault(stash_keys.ANSWER, Answer()).canary = entries.crash_of(error)
        return report


def _compile_trivial_function(backend: str) -> None:
    import torch

    torch.compile(lambda x: x + x, backend=backend)(torch.arange(4))
