import pytest

from shared_fixtures import cli, index, sandbox  # noqa: F401


def pytest_itemcollected(item):
    """Keep a new end-to-end test out of the five minutes, unless it stands for a feature."""
    if not item.get_closest_marker("feature"):
        item.add_marker(pytest.mark.thorough)
