"""Fixtures of both test folders. The kernel suite beside them must not need these packages."""

import pytest
from hypothesis import HealthCheck, settings

from compileci.cli.main import main
from real import RealSandbox
from sandbox import Sandbox
from wheel_index import WheelIndex

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def sandbox(request, tmp_path):
    """Return a project that runs on real torch if the test is marked `torch`, or else on a stub."""
    kind = RealSandbox if request.node.get_closest_marker("torch") else Sandbox
    return kind(tmp_path.resolve())


@pytest.fixture
def index(monkeypatch):
    server = WheelIndex()
    monkeypatch.setenv("COMPILECI_TORCH_INDEX", server.url)
    yield server
    server.close()


@pytest.fixture
def cli(capfd):
    """Runs a command in this process, and returns its exit code, stdout and stderr."""

    def call(*arguments):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return (code, *capfd.readouterr())

    return call
