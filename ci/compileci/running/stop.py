"""Know when a run has to stop early: at Ctrl-C, SIGTERM or a deadline."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace


@dataclass
class Stop:
    """The reasons to stop a run. It is asked between steps, so that the report is still written."""

    deadline: float = math.inf
    #: The names of the signals received. Every Stop that is derived from this one shares the list.
    signals: list[str] = field(default_factory=list)
    #: The seconds that are left for tests, once the first one begins.
    allowance: float = math.inf
    #: Has one item from then on. Every Stop from `within` shares the list.
    _end_of_allowance: list[float] = field(default_factory=list)

    @property
    def reason(self) -> str | None:
        """Return why the run has to stop now, or None if it may go on."""
        if self.signals:
            return f"cancelled by {self.signals[0]}"
        is_late = time.monotonic() >= min([self.deadline, *self._end_of_allowance])
        return "stopped at its deadline" if is_late else None

    def note_a_test(self) -> None:
        """Start the allowance, unless an earlier test has. Starting pytest uses none of it."""
        if not self._end_of_allowance:
            self._end_of_allowance.append(time.monotonic() + self.allowance)

    def with_allowance(self, seconds: float) -> Stop:
        """Return a Stop for the same signals and deadline, with another allowance."""
        return Stop(self.deadline, self.signals, seconds)

    def raise_if_stopped(self) -> None:
        """Raise KeyboardInterrupt if the run has to stop."""
        if self.reason:
            raise KeyboardInterrupt

    def within(self, seconds: float | None) -> Stop:
        """Return a Stop for the same signals, with a deadline at most this far away."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + (seconds or math.inf)))

    @contextmanager
    def catching_signals(self, *, at_once: bool = False) -> Iterator[None]:
        """Note SIGINT, SIGTERM and SIGHUP during the block, instead of dying of them.

        With `at_once`, they and the deadline also raise KeyboardInterrupt. That is for steps such
        as an install, which never ask for `reason`.
        """

        def on_signal(number: int, _frame: object) -> None:
            if number != signal.SIGALRM:
                self.signals.append(signal.Signals(number).name)
            if at_once:
                raise KeyboardInterrupt

        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGALRM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.append(signal.SIGHUP)
        old_handlers = {number: signal.signal(number, on_signal) for number in numbers}
        if at_once and self.deadline < math.inf:
            signal.alarm(max(1, math.ceil(self.deadline - time.monotonic())))
        try:
            yield
        finally:
            signal.alarm(0)
            for number, handler in old_handlers.items():
                signal.signal(number, handler)
