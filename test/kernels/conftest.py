from full_marker import pytest_collection_modifyitems  # noqa: F401 - a hook
