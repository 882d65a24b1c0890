import json
import os
import threading
from pathlib import Path

from lib.constants import SCALE as FACTOR

OFFSET = 1


def add(x, amount=1):
    """Adds."""
    return x + amount


def scale(x):
    return x * FACTOR


def shift(x):
    return x + OFFSET


def never_called():
    return "never"


def on_import():
    return "early"


EARLY = on_import()


def is_supported():
    return "supported"


def from_file():
    return json.loads(Path(__file__).with_name("data.json").read_text())


def in_a_thread():
    return "threaded"


def threaded():
    thread = threading.Thread(target=in_a_thread)
    thread.start()
    thread.join()


def flavour():
    return os.environ.get("LIB_FLAVOUR")


def optional():
    try:
        from lib import speedups
    except ImportError:
        return None
    return speedups


def only_scripted():
    return "scripted"


def scriptable(is_scripting=False):
    return only_scripted() if is_scripting else None


class Base:
    size = 3

    def area(self):
        return self.size**2


class Child(Base):
    colour = "red"


def lazily(x):
    yield 1 / x


level = 1
FIRST_LEVEL = level
level = 2


def jit(function):
    return function.__code__.co_names


def in_a_kernel():
    return "inside a kernel"


@jit
def kernel():
    return in_a_kernel()
