import pytest

from lib import caches


@pytest.fixture(scope="session")
def wide():
    caches.for_fixture()
    yield
    caches.for_teardown()


@pytest.fixture(scope="module")
def shared():
    return []


@pytest.fixture
def narrow():
    return "narrow"
