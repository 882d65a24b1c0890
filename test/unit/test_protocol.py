"""The records that cross from the test process to the controller."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.builds import staging
from compileci.causes.cause import causes_of
from compileci.protocol import events, sentences
from compileci.protocol.config import AXES, CompileConfig, axes_of
from compileci.protocol.differences import (
    CallKind,
    Difference,
    DifferingCall,
    MismatchRecord,
    MismatchSize,
)
from compileci.protocol.encoding import to_json
from compileci.protocol.kinds import KINDS
from compileci.results.journal import Journal
from compileci.results.outcomes import result_of
from compileci.running.execute import Execution
from compileci.running.pytest_process import PytestTarget
from compileci.running.stop import Stop
from fakes import failed

FACTS = events.BuildFacts(
    packages={"torch": "2"}, torch_commit=None, cpu_capability="", device_present=True, gpu=None
)
EVENTS = [
    events.GroupNoted(
        counts={"t": {"f": {"calls": 1}}},
        features=[1],
        results={"a": {"f 1": 1}},
        naming={},
        changed={},
        nearby={},
        is_required=False,
    ),
    events.WorkerStarted(),
    events.Collected(tests=["a\udcff"], facts=FACTS),
    events.SubjectsFound(places={"m.f": "m.py:1"}, modules={"m": True}),
    events.CollectionRefused(message="no", log="", mistake=True),
    events.CollectorEnded(collector={"nodeid": "a.py"}),
    events.Opened(path="/project/\udcff.py"),
    events.Imported(origins={"m": "/m.py"}),
    events.NeedsItsOwnImport(variable="OMP_NUM_THREADS"),
    events.EagerProgress(done=3),
    events.TestStarted(test="a"),
    events.TestRerun(entry={"nodeid": "a"}),
    events.TestEnded(entry={"nodeid": "a"}),
    events.WorkerDied(worker=7, status=-11),
]

sizes = st.builds(
    MismatchSize,
    gap=st.sampled_from([None, 1e-5, 0.01, 1.0, 2.0, 200.0]),
    span=st.sampled_from([1.0, 255.0, 1e6]),
    integers=st.booleans(),
)
differences = st.builds(
    Difference, st.sampled_from(["values", "input values"]), size=sizes
) | st.builds(Difference, st.sampled_from(["dtype", "lost alias", "autodiff"]))
calls = st.builds(
    DifferingCall,
    differences=st.lists(differences, min_size=1, max_size=2).map(tuple),
    kind=st.builds(CallKind, tensors=st.just(()), flags=st.just(()), grad_enabled=st.booleans()),
)
records = st.builds(MismatchRecord, st.just("f"), st.lists(calls, min_size=1).map(tuple))


def test_the_protocol_needs_only_the_standard_library(tmp_path):
    modules = [path.stem for path in (staging.PACKAGE / "protocol").glob("[a-z]*.py")]
    imports = "; ".join(f"import compileci.protocol.{name}" for name in modules)
    subprocess.run([sys.executable, "-S", "-c", imports], cwd=staging.stage(tmp_path), check=True)


def test_every_event_is_read_as_it_was_written_and_a_later_one_is_passed_over(tmp_path):
    assert {type(event) for event in EVENTS} == set(events.EVENTS.values())
    journal = Journal(tmp_path / "journal")
    journal.path.write_text('{"event": "of a later release"}\n{"event": "res')
    for event in EVENTS:
        journal.write(event)
    assert list(journal.read()) == EVENTS


@given(records)
def test_the_whole_record_the_condensed_one_and_the_text_give_one_cause(record):
    def cause(message, stored=None):
        entry = failed("t", f"compileci.harness.spec.Mismatch: {message}")
        if stored:
            entry["call"]["crash"]["mismatch"] = json.loads(to_json(stored))
        return causes_of(result_of(entry))

    from_text = cause(sentences.describe_mismatch(record))
    assert cause("[cut]", record) == cause("[cut]", record.condensed()) == from_text


@pytest.mark.parametrize("kind", KINDS)
def test_a_config_is_found_again_by_its_name(kind):
    usual = CompileConfig(kind=kind)
    for axis in (axis for axis in axes_of(kind) if not axis.needs_a_name):
        values = axis.choices or (False, True)
        configs = [dataclasses.replace(usual, **{axis.name: value}) for value in values]
        assert [CompileConfig.named(config.name) for config in configs] == configs
    assert CompileConfig.named(usual.name) == usual


def test_a_harness_of_another_launch_protocol_runs_no_test(tmp_path):
    staged = staging.stage(tmp_path)
    launch = staged / "compileci" / "protocol" / "launch.py"
    launch.write_text(launch.read_text().replace("PROTOCOL_VERSION = ", "PROTOCOL_VERSION = 1 + "))
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    target = PytestTarget(
        python=Path(sys.executable),
        root=tmp_path,
        env={"PYTHONPATH": str(staged)},
        arguments=["test_it.py"],
        workers=1,
        timeout=60,
        scratch=tmp_path,
        log=tmp_path / "log",
    )
    execution = Execution(Journal(tmp_path / "journal"))
    execution.journal.path.touch()
    problem = execution.run(target, ["test_it.py::test_it"], Stop())
    assert problem.message.startswith("pytest ended before it had collected the tests")
    assert "has launch protocol" in problem.log
    assert not execution.entries.results()


def test_every_axis_counts_for_the_similarity_of_cells():
    assert all(axis.weight > 0 for axis in AXES)


@pytest.mark.thorough
def test_a_new_axis_needs_only_its_declaration(sandbox, tmp_path):
    package = shutil.copytree(staging.PACKAGE, tmp_path / "site" / "compileci")
    config = package / "protocol" / "config.py"
    declaration = (
        '    frozen: bool = _axis(False, doc="Freeze.", kinds=("compile",), weight=1,'
        ' word="frozen", phrase="weights frozen")\n'
    )
    config.write_text(config.read_text().replace("    fuser: ", f"{declaration}    fuser: "))
    sandbox.write(
        "matrix.yaml",
        "torch: {stable: 2.16.0}\nconfigs: {backend: eager, frozen: [false, true]}\n"
        "unstable: {frozen: true}\nsuite: tests",
    )
    sandbox.tests("def test_it(request): assert not request.config.option.compileci_frozen")
    name = "compile-eager-auto-frozen"
    listed = json.loads(sandbox.cli("list", name, "--json").stdout)
    assert [(cell["frozen"], cell["blocking"]) for cell in listed] == [(True, False)]
    assert "weights frozen" in sandbox.cli("list").stdout
    assert '"Freeze."' in sandbox.cli("schema").stdout
    sandbox.run(cell="*")
    assert [(t["cell"], t["verdict"]) for t in sandbox.fold()["tests"]] == [(name, "unstable")]
