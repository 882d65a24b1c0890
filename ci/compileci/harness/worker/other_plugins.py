"""Keep a project's own pytest plugins from failing tests that pass under its plain pytest."""

from __future__ import annotations

import argparse
import faulthandler
import functools
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pytest
from _pytest.faulthandler import fault_handler_stderr_fd_key

#: On a test: pytest-timeout's settings, and when its timer began.
_TIMER: pytest.StashKey[tuple[Any, float]] = pytest.StashKey()
#: On a test, while the timer of `faulthandler_timeout` is stopped.
_IS_PAUSED: pytest.StashKey[bool] = pytest.StashKey()
_YEAR_SECONDS = 3e7
#: The options with which pytest or a plugin writes a file of every stage.
_REPORT_OPTIONS = ("xmlpath", "json_report", "htmlpath", "report_log", "allure_report_dir")
#: The least time left on a resumed timer, which must not go off while our failure is reported.
_REPORTING_SECONDS = 2.0


def fit_to_a_shard(options: argparse.Namespace, typed: tuple[str, ...], *, is_first: bool) -> None:
    """Turn off the options that are meant for the whole suite in one process.

    `typed` are the arguments of the command line, without `addopts`. A shard starts pytest several
    times, and `is_first` says that this is the first.
    """
    if hasattr(options, "cov_fail_under"):
        options.cov_fail_under = 0
        options.cov_append |= not is_first
        # Unless it is asked for here: a part's coverage would replace the project's own files.
        if not any(word.partition("=")[0] == "--cov" for word in typed):
            options.no_cov = True
    if hasattr(options, "session_timeout"):
        options.session_timeout = _YEAR_SECONDS
    if hasattr(options, "benchmark_disable"):  # under pytest-xdist it does so itself, but warns
        options.benchmark_disable = True


def writes_a_report(config: pytest.Config) -> bool:
    """Return whether pytest or a plugin is to write a file of every test's stages."""
    return any(getattr(config.option, name, None) for name in _REPORT_OPTIONS)


def measures_coverage(config: pytest.Config) -> bool:
    """Return whether pytest-cov is on. It sees neither the eager pass nor compiled code."""
    return bool(getattr(config.option, "cov_source", None)) and not config.option.no_cov


def reduce_xdist_messages(config: pytest.Config) -> None:
    """Keep a worker from sending pytest's first process what the journal has anyway.

    Each message costs as much as a quick test. The first process still hears of each test's
    outcome, and it hears everything if it is to write a report of its own.
    """
    if writes_a_report(config):
        return
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__name__ == "WorkerInteractor":
            vars(plugin)["sendevent"] = functools.partial(
                _send_if_needed, vars(type(plugin))["sendevent"], plugin
            )


def _send_if_needed(send: Any, worker: Any, name: str, **fields: Any) -> None:
    report = fields["data"] if name == "testreport" else {}
    is_routine = report.get("outcome") == "passed" and report.get("when") != "call"
    if not (is_routine or name in ("logstart", "logfinish")):
        send(worker, name, **fields)


def fit_to_the_eager_pass(options: argparse.Namespace) -> None:
    """Set the options so that the eager pass runs its tests by itself, and writes no report."""
    changes: dict[str, object] = {
        **dict.fromkeys(("usepdb", "trace", "distload", "looponfail", "stepwise"), False),
        "numprocesses": 0,
        "dist": "no",
        "tx": [],
        "maxfail": 0,
        "session_timeout": _YEAR_SECONDS,
        "no_cov": True,
        "cov_fail_under": 0,
        "xmlpath": None,
        "json_report": False,
    }
    vars(options).update({name: value for name, value in changes.items() if name in options})


def arguments_of_the_eager_pass(config: pytest.Config) -> list[str]:
    """Return the arguments that give the eager pass what this process has chosen at random."""
    seed = getattr(config.option, "randomly_seed", None)
    return [f"--randomly-seed={seed}"] if isinstance(seed, int) else []


def fit_hypothesis(item: pytest.Item) -> None:
    """Fix the seed of a Hypothesis test, and lift its deadline and health checks.

    Both passes must draw the same examples, and compiling takes longer than any deadline.
    """
    test = getattr(item, "function", None)
    if own := getattr(test, "_hypothesis_internal_use_settings", None):
        checks = list(sys.modules["hypothesis"].HealthCheck)
        fitted = type(own)(own, deadline=None, database=None, suppress_health_check=checks)
        vars(test).update(
            _hypothesis_internal_use_settings=fitted,
            _hypothesis_internal_use_seed=vars(test).get("_hypothesis_internal_use_seed") or 0,
        )


class TimeoutWatch:
    """Notes each timer of pytest-timeout, so that `timeout_paused` can stop it and go on."""

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(
        self, item: pytest.Item, settings: Any
    ) -> Generator[None, object, object]:
        item.stash[_TIMER] = settings, time.monotonic()
        return (yield)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> Generator[None, object, object]:
        if _TIMER in item.stash:
            del item.stash[_TIMER]
        return (yield)


@contextmanager
def timeout_paused(item: pytest.Item) -> Iterator[None]:
    """Pause the project's timers during the block.

    A project's timeout is for its own test. Compiling has the suite's `timeout` instead.
    """
    with _faulthandler_paused(item), _pytest_timeout_paused(item):
        yield


@contextmanager
def _faulthandler_paused(item: pytest.Item) -> Iterator[None]:
    """Stop the timer of `faulthandler_timeout`, and start it anew: it cannot be read."""
    config = item.config
    stderr = config.stash.get(fault_handler_stderr_fd_key, None)
    seconds = 0.0 if stderr is None else float(config.getini("faulthandler_timeout") or 0)
    if stderr is None or seconds <= 0 or _IS_PAUSED in item.stash:
        yield
        return
    exits = False
    with suppress(ValueError):  # before pytest 9
        exits = config.getini("faulthandler_exit_on_timeout")
    item.stash[_IS_PAUSED] = True
    faulthandler.cancel_dump_traceback_later()
    try:
        yield
    finally:
        del item.stash[_IS_PAUSED]
        faulthandler.dump_traceback_later(seconds, file=stderr, exit=exits)


@contextmanager
def _pytest_timeout_paused(item: pytest.Item) -> Iterator[None]:
    if _TIMER not in item.stash:
        yield
        return
    settings, began = item.stash[_TIMER]
    left = settings.timeout - (time.monotonic() - began)
    item.config.hook.pytest_timeout_cancel_timer(item=item)
    try:
        yield
    finally:
        if left > 0:  # or else it has gone off already
            rest = settings._replace(timeout=max(left, _REPORTING_SECONDS))
            item.config.hook.pytest_timeout_set_timer(item=item, settings=rest)
