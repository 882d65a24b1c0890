"""Time the tests in pytest's workers, and write the result of a test whose process has died."""

from __future__ import annotations

from dataclasses import dataclass

from compileci.protocol import events


@dataclass
class _Running:
    test: str
    since: float
    timed_out: bool = False


def _death_entry(test: str, ending: str, seconds: float, last_words: str) -> events.Entry:
    if ending == "timeout":
        message = f"timeout: the test was stopped after {seconds:.0f} s"
    else:
        message = f"crash: the test's process ended with {ending}"
        if ending == "SIGKILL":
            message += ", which is how the system ends a process when memory runs out"
    call = {
        "duration": seconds,
        "outcome": "failed",
        "death": ending,
        "crash": {"path": test.partition("::")[0], "lineno": 0, "message": message},
        "longrepr": f"{message}\n{last_words}",
    }
    return {"nodeid": test, "lineno": 0, "outcome": "failed", "call": call}
