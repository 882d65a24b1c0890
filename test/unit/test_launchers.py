"""The launchers of both sides leave nothing running, wait for nothing for ever, and mask."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from compileci.builds.staging import PACKAGE
from compileci.harness.runtime.processes import ChildProcess
from compileci.protocol import entry_points, masking
from compileci.protocol.launch import LaunchFolder
from compileci.running.processes import Launch, is_dead
from compileci.running.pytest_process import PytestTarget
from compileci.running.service import Service, ServiceError
from compileci.running.stop import Stop
from sandbox import eventually

SECRET = "hunter2-Zq8Lw3Vb7"
LEAVES_A_DAEMON = """
import subprocess, time
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
time.sleep(600)
"""
CONTROLLER = """
import sys, time
from pathlib import Path
from compileci.protocol.launch import LaunchFolder
from compileci.running.processes import Launch
from compileci.running.stop import Stop
arguments, here = ["-c", "import time; time.sleep(600)"], Path.cwd()
launch = Launch(sys.executable, arguments, folder=LaunchFolder(here), cwd=here, env={}, stop=Stop())
print(launch.pid, flush=True)
time.sleep(600)
"""
SERVING = """
import faulthandler, json, os, signal, sys, time
faulthandler.register(signal.SIGUSR2)
connection = int(sys.argv[1])
def send(**message): os.write(connection, json.dumps(message).encode() + b"\\n")
def echo(text): send(reply=text)
def crash():
    send(progress=3)
    os.kill(os.getpid(), signal.SIGKILL)
def hang_up():
    os.close(connection)
    time.sleep(600)
for line in os.fdopen(connection):
    method, arguments = json.loads(line)
    globals()[method](**arguments)
"""


@pytest.fixture
def known_secret(monkeypatch):
    monkeypatch.setattr(masking, "_secrets", {})
    monkeypatch.setattr(masking, "_spellings", {})
    monkeypatch.setenv("A_TOKEN", SECRET)
    masking.learn_environment()


@pytest.fixture
def service(tmp_path, monkeypatch):
    (tmp_path / "serving.py").write_text(SERVING)
    monkeypatch.setattr(entry_points, "SERVING", "serving")
    places = {"root": tmp_path, "scratch": tmp_path, "log": tmp_path / "log"}
    target = PytestTarget(
        python=sys.executable, env={}, arguments=[], workers=1, timeout=60, **places
    )
    stop = Stop()
    with Service(target, [], stop) as service:
        service.stop = stop
        yield service


def launch_code(code, folder, stop):
    settings = {"folder": LaunchFolder(folder), "cwd": folder, "env": os.environ, "stop": stop}
    return Launch(sys.executable, ["-c", code], **settings)


def test_a_launch_obeys_its_time_limit_and_a_stop_and_ends_even_a_daemon(tmp_path):
    stop = Stop()
    with launch_code(LEAVES_A_DAEMON, tmp_path, stop) as launch:
        assert launch.wait(60, until=lambda: launch.read_output(100).endswith("\n"))
        assert not launch.wait(0.05)
        stop.signals.append("SIGINT")
        assert not launch.wait(None)
        assert launch.poll() is None
    assert is_dead(launch.pid)
    assert eventually(lambda: is_dead(int(launch.read_output(100))))


def test_a_launch_ends_when_the_controller_is_killed(tmp_path):
    command = [sys.executable, "-c", CONTROLLER]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as controller:
        pid = int(controller.stdout.readline())
        assert not is_dead(pid)
        controller.kill()
    assert eventually(lambda: is_dead(pid))


def test_both_launchers_mask_the_output(tmp_path, known_secret):
    code = f"print({SECRET!r})"
    with launch_code(code, tmp_path, Stop()) as launch:
        launch.wait(60)
        assert (launch.poll(), launch.read_output(100)) == (0, "<A_TOKEN>\n")
    with ChildProcess(["-c", code], cwd=tmp_path, env=os.environ) as child:
        child.wait(60)
        assert (child.poll(), child.read_output(100)) == (0, "<A_TOKEN>\n")


def test_the_harness_stops_waiting_for_a_child_under_a_frozen_clock(tmp_path, monkeypatch):
    with ChildProcess(["-c", "import time; time.sleep(600)"], cwd=tmp_path, env={}) as child:
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: 0.0)
            assert not child.wait(0.05)
        assert child.poll() is None
    assert child.poll() == -9


def test_a_service_starts_again_after_a_death_and_its_replies_are_masked(service, known_secret):
    with pytest.raises(ServiceError) as raised:
        service.call("crash", 60)
    assert (raised.value.death, raised.value.progress) == ("SIGKILL", 3)
    long_text = "x " * 100_000
    assert service.call("echo", 60, text=long_text + SECRET) == long_text + "<A_TOKEN>"


def test_a_service_that_hangs_up_and_lives_on_times_out_with_its_stack(service):
    service.call("echo", 60, text="")
    with pytest.raises(ServiceError, match="timeout") as raised:
        service.call("hang_up", 1)
    assert "in hang_up" in raised.value.log


def test_a_service_obeys_a_stop(service):
    service.call("echo", 60, text="")
    service.stop.deadline = time.monotonic() + 0.2
    with pytest.raises(KeyboardInterrupt):
        service.call("hang_up", 600)


@pytest.mark.parametrize("name", [name for name in vars(entry_points) if name.isupper()])
def test_each_entry_point_exists(name):
    module, _, class_name = getattr(entry_points, name).partition(":")
    source = Path(PACKAGE.parent, *module.split(".")).with_suffix(".py").read_text()
    assert (f"class {class_name}" if class_name else "def ") in source
