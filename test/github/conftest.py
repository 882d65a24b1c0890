import pytest

from shared_fixtures import cli, index, sandbox  # noqa: F401
from stand_in import GitHub


@pytest.fixture
def github(tmp_path, monkeypatch):
    server = GitHub(tmp_path / "github")
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()
    assert server.violations == []
