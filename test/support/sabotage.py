"""Make one thing go wrong in a run, at a point that a seed picks.

A project's conftest.py calls `in_pytest`. Run as a script, this file is `compileci` itself.
"""

import errno
import itertools
import os
import random
import resource
import signal
import sys
from pathlib import Path

KINDS = ("full disk", "failed write", "killed eager pass", "dropped message")


class Plan:
    """The fault that SABOTAGE_SEED picks: its kind, its place, and the call at which it strikes."""

    def __init__(self):
        seed = int(os.environ["SABOTAGE_SEED"])
        draw = random.Random(seed)
        self.kind = KINDS[seed % len(KINDS)]
        self.place = draw.choice(
            {
                "full disk": ["eager", "eager", "compiled"],
                "failed write": ["notes", "notes", "journal", "controller"],
                "killed eager pass": ["notes"],
                "dropped message": ["journal", "journal", "pipe"],
            }[self.kind]
        )
        most = {"notes": 45, "eager": 45, "journal": 14, "compiled": 14, "pipe": 5, "controller": 6}
        self._point, self._passed = draw.randrange(most[self.place]), itertools.count()
        #: A fault that is not once strikes in every process, so in the retries and on the base too.
        self._is_once = draw.random() < 0.5
        self.room = draw.choice([0, 1000, 20_000])

    def strikes(self):
        mark = Path(os.environ["SANDBOX"], "struck")
        if next(self._passed) != self._point or (self._is_once and mark.exists()):
            return False
        mark.touch()
        return True

    def before(self, owner, name, harm):
        """Wrap a function so that `harm` runs before one call, and replaces it unless it returns
        True.
        """
        real = getattr(owner, name)

        def sabotaged(*arguments):
            return None if self.strikes() and not harm() else real(*arguments)

        setattr(owner, name, sabotaged)

    def harm(self):
        if self.kind == "failed write":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if self.kind == "killed eager pass":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.kind == "full disk":  # no file of this process can grow beyond that
            resource.setrlimit(resource.RLIMIT_FSIZE, (self.room, resource.RLIM_INFINITY))
        return self.kind == "full disk"


def in_pytest(config):
    """Plant the fault in this pytest process.

    Call it once the tests are collected: a fault before that only costs the start-up's patience.
    """
    from multiprocessing.connection import Connection

    from compileci.harness.values.arrays import Store
    from compileci.harness.worker.channel import Channel

    plan = Plan()
    targets = {"notes": (Store, "put"), "eager": (Store, "put"), "pipe": (Connection, "send")}
    if not config.option.compileci_eager_pass:
        targets = dict.fromkeys(["journal", "compiled"], (Channel, "send"))
    if plan.place in targets:
        plan.before(*targets[plan.place], plan.harm)


if __name__ == "__main__":
    from compileci.cli.main import main
    from compileci.common import files

    if (own := Plan()).place == "controller":
        own.before(files, "replace", own.harm)
    sys.exit(main())
