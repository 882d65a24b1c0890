"""Sixty nights of a stub torch for the loopback index, with all that goes wrong in a real one."""

import datetime
import hashlib

from wheel_index import STUBS

DAYS = [datetime.date(2026, 10, 20) + datetime.timedelta(days) for days in range(60)]
#: By their place in DAYS: nights without a torch, without a torchvision, with a torch that does
#: not import, and with another failure of the test.
GAPS = (9, 10, 44)
UNPAIRED = (22,)
BROKEN = (30, 31, 52)
OTHER_FAULT = (15,)


def version(day):
    return f"2.17.0.dev{day:%Y%m%d}"


def commit(day, branch="nightly"):
    return hashlib.sha1(f"{branch} {day}".encode()).hexdigest()


def publish(index):
    stub = (STUBS / "torch/__init__.py").read_text()
    for night, day in enumerate(DAYS):
        code = f"{stub}\nNIGHT = {night}\nversion.git_version = {commit(day)!r}\n"
        if night not in GAPS:
            index.add("torch", f"{version(day)}+cpu", code=code + "1 / 0" * (night in BROKEN))
        if night not in GAPS + UNPAIRED:
            index.add("torchvision", f"0.30.0.dev{day:%Y%m%d}+cpu", [f"torch=={version(day)}"])


def planted(night):
    """The usable builds on both sides of a change that came with this night."""
    usable = sorted(set(range(len(DAYS))) - {*GAPS, *UNPAIRED, *BROKEN, *OTHER_FAULT})
    sides = max(n for n in usable if n < night), min(n for n in usable if n >= night)
    return tuple(version(DAYS[side]) for side in sides)
