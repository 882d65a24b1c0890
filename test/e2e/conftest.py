from shared_fixtures import cli, index, sandbox  # noqa: F401
