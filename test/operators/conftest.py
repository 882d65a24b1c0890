from full_marker import pytest_collection_modifyitems  # noqa: F401 - a hook


def pytest_addoption(parser):
    parser.addoption(
        "--brief",
        action="store_true",
        help="mark as `full` all but each operator's float32 function, forward and backward",
    )


def pytest_itemcollected(item):
    if item.config.option.brief and item.get_closest_marker("variant"):
        item.add_marker("full")
