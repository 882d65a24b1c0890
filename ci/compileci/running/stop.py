"""Reasons to stop early: Ctrl-C, SIGTERM and deadlines."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Stop:
    """Asked between steps, so that a stopped run still writes its report."""

    deadline: float = math.inf
    #: Shared by every Stop that is derived from this one.
    signals: list[str] = field(default_factory=list)

    @property
    def reason(self) -> str | None:
        """Why the run has to stop now, if it does."""
        if self.signals:
            return f"cancelled by {self.signals[0]}"
        return "stopped at its deadline" if time.monotonic() >= self.deadline else None

    def raise_if_stopped(self) -> None:
        """Raise KeyboardInterrupt if the run has to stop."""
        if self.reason:
            raise KeyboardInterrupt

    def within(self, seconds: float | None) -> Stop:
        """The same, with a deadline no further away than this."""
        return Stop(min(self.deadline, time.monotonic() + (seconds or math.inf)), self.signals)

    @contextmanager
    def catching_signals(self, *, at_once: bool = False) -> Iterator[None]:
        """Note SIGINT, SIGTERM and SIGHUP. With `at_once` they, and the deadline, also raise.

        That is for steps such as an install, which do not ask.
        """

        def note(number: int, _frame: object) -> None:
            if number != signal.SIGALRM:
                self.signals.append(signal.Signals(number).name)
            if at_once:
                raise KeyboardInterrupt

        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGALRM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, note) for number in numbers}
        if at_once and self.deadline < math.inf:
            signal.alarm(max(1, math.ceil(self.deadline - time.monotonic())))
        try:
            yield
        finally:
            signal.alarm(0)
            for number, handler in before.items():
                signal.signal(number, handler)
