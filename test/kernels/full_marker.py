"""Tests marked `full` run only when asked for: with `-m`, or by their whole name."""


def pytest_collection_modifyitems(config, items):
    if "full" in config.option.markexpr:
        return
    named = {argument.partition("::")[2] for argument in config.args if "[" in argument}
    named.add(config.option.keyword)
    unasked = {item for item in items if item.get_closest_marker("full") and item.name not in named}
    config.hook.pytest_deselected(items=list(unasked))
    items[:] = [item for item in items if item not in unasked]
