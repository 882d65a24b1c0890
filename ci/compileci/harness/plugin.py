"""The pytest plugin. An installed compileci loads it by itself; `compileci run` uses `-p`."""

from __future__ import annotations

import argparse
import functools
import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy
import pytest

from compileci.harness import options, stash_keys
from compileci.harness.calls import origins
from compileci.harness.checks import per_test
from compileci.harness.spec import NEEDS
from compileci.protocol import forking, masking, sentences, tools
from compileci.protocol.config import BACKENDS
from compileci.protocol.events import SubjectsFound
from compileci.protocol.launch import LaunchFolder
from compileci.protocol.requests import Question

if TYPE_CHECKING:
    from compileci.harness.capture.subjects.index import Subject
    from compileci.harness.checks.checker import Checker


# Before any hook is declared, which an older pluggy would meet with a TypeError.
if _reason := tools.why_too_old({"pytest": pytest.__version__, "pluggy": pluggy.__version__}):
    raise pytest.UsageError(_reason)

from compileci.harness.capture import grouping
from compileci.harness.capture.collection import CollectionSeeder
from compileci.harness.capture.summary import CoverageSummary
from compileci.harness.preloading.plugin import ForkedPytest
from compileci.harness.runtime import isolation, seeding
from compileci.harness.worker import opened_files, other_plugins
from compileci.harness.worker.channel import Channel
from compileci.harness.worker.forks import ForkedChildExit
from compileci.harness.worker.secret_ids import IdMasker

_CHANNEL: pytest.StashKey[Channel] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    if not pluginmanager.has_plugin("cacheprovider"):  # the controller sets this all the same
        parser.addini("cache_dir", "not used")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    _fit_other_plugins(early_config, early_config.known_args_namespace)  # pytest-cov reads these
    if getattr(early_config.known_args_namespace, "compileci_compile", None):
        seeding.begin()
    if launch := getattr(early_config.known_args_namespace, "compileci_launch", None):
        channel = early_config.stash[_CHANNEL] = Channel(Path(launch))
        if tree := channel.settings.tree_of_the_change:  # before a conftest opens a file
            opened_files.watch(tree, channel.send)
        is_eager = getattr(early_config.known_args_namespace, "compileci_eager_pass", None)
        if (variables := forking.env_at_fork()) and not is_eager:
            early_config.pluginmanager.register(ForkedPytest(channel, variables))
    try:
        return (yield)
    finally:
        if launch:  # a conftest may have loaded a `.env`, and then have failed
            masking.learn_environment(channel.folder.secrets)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    _fit_other_plugins(config, config.option)


def _fit_other_plugins(config: pytest.Config, given: argparse.Namespace) -> None:
    """Change other plugins' options, so that they do not disturb a shard or the eager pass."""
    if launch := getattr(given, "compileci_launch", None):
        is_first = not LaunchFolder(Path(launch)).follows_another.exists()
        other_plugins.fit_to_a_shard(given, config.invocation_params.args, is_first=is_first)
    if getattr(given, "compileci_eager_pass", None):
        other_plugins.fit_to_the_eager_pass(given)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    options.compile_config(config)
    config.pluginmanager.register(other_plugins.TimeoutWatch())
    config.addinivalue_line(
        "markers", f"compileci_needs(*words): collect it only where the cell has {', '.join(NEEDS)}"
    )
    if config.option.compileci_compile:
        seeding.begin()  # a conftest may have loaded this plugin
        config.pluginmanager.register(CollectionSeeder())
    if config.option.compileci_compile or config.option.compileci_launch:
        config.pluginmanager.register(ForkedChildExit())
    if config.option.compileci_launch:
        config.pluginmanager.register(
            IdMasker(LaunchFolder(Path(config.option.compileci_launch)).secrets)
        )
        _register_for_the_controller(config)
    elif config.option.compileci_compile and not config.option.compileci_eager_pass:
        config.pluginmanager.register(CoverageSummary())


def _register_for_the_controller(config: pytest.Config) -> None:
    # These need pytest-json-report and pytest-xdist, which plain pytest may be without.
    from compileci.harness.worker.coordinator import Coordinator
    from compileci.harness.worker.entry_recorder import EntryRecorder
    from compileci.harness.worker.last_words import LastWords
    from compileci.harness.worker.worker import Worker

    channel = config.stash.get(_CHANNEL, None) or Channel(Path(config.option.compileci_launch))
    config.stash[stash_keys.SETTINGS] = channel.settings
    config.stash[stash_keys.SEND] = channel.send
    recorder = config.stash[stash_keys.RECORDER] = EntryRecorder()
    if config.option.compileci_eager_pass:
        config.pluginmanager.register(recorder)
        return
    channel.die_with_controller()
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Coordinator(channel))
    if hasattr(config, "workerinput") or not config.option.tx or config.option.collectonly:
        config.pluginmanager.register(Worker(channel, config))
        config.pluginmanager.register(recorder)
        other_plugins.reduce_xdist_messages(config)
        last_words = LastWords(channel.folder)
        config.pluginmanager.register(last_words)
        config.stash[stash_keys.NOTE_SUBJECTS] = last_words.note_subjects
        if config.option.compileci_probe:
            _register_diagnosis(config, Question(**json.loads(config.option.compileci_probe)))


def _register_diagnosis(config: pytest.Config, question: Question) -> None:
    """Register the plugins that answer a question."""
    if question.canary:
        from compileci.harness.diagnose.canary import CanaryPlugin

        config.pluginmanager.register(CanaryPlugin())
    if question != Question(canary=question.canary):
        with isolation.quietly():
            from compileci.harness.diagnose.plugin import DiagnosisPlugin

            config.pluginmanager.register(DiagnosisPlugin(config, question))


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    settings = config.stash.get(stash_keys.SETTINGS, None)
    if settings and os.path.relpath(collection_path, config.rootpath) in settings.needless_files:
        return True
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    """Deselect the tests that need what the cell lacks, and prepare for the others."""
    yield
    abilities = options.compile_config(config).abilities
    if config.option.compileci_device != "cpu":
        abilities.add("accelerator")
    unfit = {item: None for item in items if not _needs_of(item) <= abilities}
    isolation.turn_off_tf32(config.option.compileci_device)
    config.stash[stash_keys.UNFIT] = [item.nodeid for item in unfit]
    if unfit:
        config.hook.pytest_deselected(items=list(unfit))
        items[:] = [item for item in items if item not in unfit]
    if config.option.compileci_compile and items:
        config.stash[stash_keys.GROUPS] = grouping.find_groups(items)
        with isolation.quietly():
            _register_pass(config)
    if items and not config.option.compileci_eager_pass:
        _refuse_unknown_values(config)


def _refuse_unknown_values(config: pytest.Config) -> None:
    """Raise UsageError if the build lacks the config's backend, mode, options or entry point.

    This runs after the collection, by when the project has registered its backends.
    """
    chosen = options.compile_config(config)
    is_usual = chosen.backend in BACKENDS and not chosen.traits.entry_point
    if is_usual and not (chosen.autocast or chosen.mode or chosen.backend_options):
        return
    with isolation.quietly():
        from compileci.harness.runners import support

        if reason := support.why_unsupported(chosen, config.option.compileci_device):
            raise pytest.UsageError(reason)


def _needs_of(item: pytest.Item) -> set[str]:
    """Return the words of a test's `compileci_needs` markers."""
    words = {word for mark in item.iter_markers("compileci_needs") for word in mark.args}
    if unknown := words.difference(NEEDS):
        raise pytest.UsageError(f"{item.nodeid} needs {unknown}; choose from {', '.join(NEEDS)}")
    return words


def _register_pass(config: pytest.Config) -> None:
    """Find the subjects, and register the plugin of this process's pass.

    This runs after the collection, so that the project's conftest has set up its imports.
    """
    from compileci.harness.capture.compiled.plugin import CompiledPass
    from compileci.harness.capture.eager.plugin import EagerPass
    from compileci.harness.capture.eager.saving_pass import SavingPass
    from compileci.harness.capture.eager.survey import Survey
    from compileci.harness.capture.subjects import late_imports, patterns

    try:
        search = patterns.SubjectSearch(config.option.compileci_compile)
    except patterns.PatternError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[stash_keys.SEARCH] = search
    late_imports.watch(search)
    if send := config.stash.get(stash_keys.SEND, None):

        def report(subjects: list[Subject]) -> None:
            places = {subject.name: subject.place for subject in subjects}
            send(SubjectsFound(places=places, modules=search.modules))

        report(search.subjects)
        search.listeners.append(report)
    only_eager = SavingPass if stash_keys.SAVER in config.stash else Survey
    first_pass = only_eager if config.option.compileci_survey else CompiledPass
    plugin_class = EagerPass if config.option.compileci_eager_pass else first_pass
    config.pluginmanager.register(plugin_class(config, search))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Add the call to the report of a compiler's error, which does not name it."""
    report = yield
    origin = origins.origin_of(call.excinfo.value if call.excinfo else None)
    if "arguments" in origin and (add_section := getattr(report.longrepr, "addsection", None)):
        add_section("the call", sentences.describe_call(origin["subject"], origin["arguments"]))
    return report


@pytest.fixture
def compile_check(request: pytest.FixtureRequest) -> Checker:
    """Check a function under the cell's config: `compile_check(f, [Call(x), Call(y)])`."""
    paused = functools.partial(other_plugins.timeout_paused, request.node)
    with paused(), isolation.quietly():  # the first use imports the compiler
        checker = per_test.get_checker(request.node)
    checker.compiling = paused
    return checker
