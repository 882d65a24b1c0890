import inspect
import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

import lib
from compileci.harness import choosing_tests
from lib import constants as settings

CASES = [1, 2]

with choosing_tests():
    assert lib.is_supported()


def test_add():
    assert lib.add(1) == 2


def test_scale():
    assert lib.scale(1) == 10


def test_shift():
    assert lib.shift(1) == 2


def test_file():
    assert lib.from_file() == {"a": 1}


def test_picture():
    assert Path("lib/picture.png").read_bytes()


def test_thread():
    assert lib.threaded() is None


def test_variable():
    assert lib.flavour() is None


def test_optional():
    assert lib.optional() is None


def test_source():
    assert inspect.getsource(lib.scriptable)
    assert lib.scriptable() is None


def test_lookup():
    assert getattr(settings, "spare".upper()) == 1


def test_child():
    assert lib.Child().area() == 9


def test_fixture(narrow):
    assert narrow


def test_process():
    assert subprocess.call(["true"]) == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fork():
    if not (child := os.fork()):
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def test_kernel():
    assert lib.kernel


def test_mocked():
    with mock.patch("os.lstat", side_effect=RuntimeError), Path("lib/data.json").open() as file:
        assert file.read()


def test_generator():
    assert lib.lazily(0)


def test_order():
    assert lib.FIRST_LEVEL == 1


@pytest.mark.parametrize("number", CASES, ids=["a", "b"])
def test_cases(number):
    assert number < 3
