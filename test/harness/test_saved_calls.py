"""A saved call has no effect, and leaves the test's objects and the library's state alone."""

import inspect
import os
import socket
import subprocess
import sys
import tempfile
import threading
import types
import typing
from contextlib import suppress

import pytest
import torch

from compileci.harness import Call
from compileci.harness.calls.observation import Observation
from compileci.harness.capture.compiled.saved_calls import NotSavedError, SavedCall
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.notes import CallBehaviour, CallNote
from compileci.harness.capture.subjects.index import SubjectIndex
from compileci.harness.values.arrays import Store
from compileci.harness.values.contents import Scope

CALLS = []


@pytest.fixture
def save():
    """Saves a call whose note is that of a harmless one, as if the eager pass had seen nothing."""
    with tempfile.TemporaryFile() as file:
        context = PassContext(SubjectIndex([], ()), "cpu", 8, Store(file.fileno()), Scope())

        def saved(function, *args, behaviour=CallBehaviour.NONE):
            observation = Observation(function, Call(*args), context.scope)
            observation.begin()
            outcome = observation.end(args[0] * 2)
            note = CallNote(observation.before, outcome, behaviour, [__name__], None, [])
            return SavedCall(function, Call(*args), observation, note, context)

        yield saved


def in_a_thread(path):
    def write():
        with suppress(OSError):
            path.write_text("")

    thread = threading.Thread(target=write)
    thread.start()
    thread.join()


EFFECTS = {
    "write": lambda world: (world.folder / "new").write_text(""),
    "overwrite": lambda world: (world.folder / "kept").write_text(""),
    "write in a thread": lambda world: in_a_thread(world.folder / "new"),
    "torch.save": lambda world: torch.save(torch.ones(1), world.folder / "new"),
    "delete": lambda world: (world.folder / "kept").unlink(),
    "rename": lambda world: (world.folder / "kept").rename(world.folder / "new"),
    "connect": lambda world: socket.create_connection(world.address).close(),
    "process": lambda world: subprocess.run(["touch", world.folder / "new"], check=True),
    "shell": lambda world: os.system(f"touch '{world.folder}/new'"),
}


@pytest.mark.parametrize("name", EFFECTS)
@pytest.mark.parametrize("swallows", [False, True])
def test_it_has_no_effect(save, tmp_path, name, swallows):
    def subject(x, world):
        with suppress(*[Exception] if swallows else []):
            EFFECTS[name](world)
        return x * 2

    def is_untouched():
        with suppress(BlockingIOError), server.accept()[0]:
            return False
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"kept": b"data"}

    (tmp_path / "kept").write_text("data")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        world = types.SimpleNamespace(folder=tmp_path, address=server.getsockname())
        saved = save(subject, torch.ones(3), world)
        assert (saved.first, saved.repeats_its_note, is_untouched()) == (None, False, True)
        subject(torch.ones(3), world)
        assert not is_untouched()


@pytest.mark.parametrize("behaviour", [CallBehaviour.EFFECTS, CallBehaviour.CALLS_A_MOCK])
def test_one_that_had_an_effect_is_not_saved(save, behaviour):
    with pytest.raises(NotSavedError):
        save(lambda x: x * 2, torch.ones(3), behaviour=behaviour)


@pytest.mark.parametrize("held", [inspect.signature(len), object(), list[int], typing.Any])
def test_one_that_holds_an_unchanging_object_of_python_is_saved(save, held):
    assert save(lambda x, _: x * 2, torch.ones(3), held).repeats_its_note


def test_one_that_holds_a_file_is_not_saved(save):
    with pytest.raises(NotSavedError):
        save(lambda x, file: x * 2, torch.ones(3), sys.__stdout__)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_graph_of_a_view_serves_its_copy(save, requires_grad):
    def subject(x):
        return x * 2

    row = torch.rand(4, 3, 2, requires_grad=requires_grad)[1].T
    compiled = torch.compile(subject, backend="eager", dynamic=True)
    compiled(row)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert torch.equal(save(subject, row).copy().given_to(compiled), row * 2)


def test_it_changes_only_its_copy(save):
    count = torch.zeros(())

    def subject(x, bump):
        CALLS.append(bump())
        return x.mul_(2)

    x, state = torch.ones(3), torch.get_rng_state()
    saved = save(subject, x, lambda: count.add_(torch.rand(())))
    assert saved.repeats_its_note
    assert (x.tolist(), count.item(), CALLS) == ([1, 1, 1], 0, [])
    assert torch.equal(state, torch.get_rng_state())
