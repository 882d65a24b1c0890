"""A test's result, worked out from the stages of its pytest-json-report entries.

The entry's own `outcome` is not enough: it starts as "passed", and stays so if the test is cut off.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Entry = dict[str, Any]
Status = Literal["passed", "failed", "skipped", "not_run"]

#: pytest-xdist reports a dead worker under the last of these.
_STAGES = ("setup", "call", "teardown", "???")
_MAX_TEXT = 30_000
#: The end of a traceback that is kept in memory.
_TRACEBACK = 4000


class Error(NamedTuple):
    """An exception's text, and where it was raised."""

    message: str
    path: str = ""
    function: str = ""


@dataclass(frozen=True, slots=True)
class Failure:
    """One failed attempt, raw."""

    errors: tuple[Error, ...]
    #: `timeout`, a signal's name or `exit status N` if the process ended; `text` has its stack.
    death: str = ""
    text: str = ""
    #: The test's own file.
    file: str = ""


class Graphs(NamedTuple):
    """What the compiler made of a test."""

    function: str
    graphs: int
    breaks: tuple[str, ...]
    #: For each break, `file:line in function`, or nothing.
    places: tuple[str, ...] = ()


class Reach(NamedTuple):
    """What became of the calls that tests made to a watched function."""

    calls: int = 0
    compared: int = 0
    graphs: int = 0
    #: Calls whose tensors were all on another device than the cell's.
    elsewhere: int = 0

    def plus(self, other: Reach) -> Reach:
        """The counts of both."""
        return Reach(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(slots=True)
class Result:
    """All attempts of a test. `status` and `seconds` are those of the first."""

    status: Status
    seconds: float = 0.0
    failures: tuple[Failure, ...] = ()
    attempts: int = 1
    passed_on_retry: bool = False
    graphs: Graphs | None = None
    #: It failed before anything was compiled, so it fails under plain pytest too.
    fails_eagerly: bool = False
    reach: dict[str, Reach] | None = None


NOT_RUN = Result("not_run", attempts=0)


def result_of(entry: Entry) -> Result:
    """Read one attempt. A malformed entry raises one of `reading.MALFORMED`."""
    seconds = 0.0
    all_passed = True
    for name in _STAGES:
        if (stage := entry.get(name)) is not None:
            seconds += stage.get("duration", 0)
            all_passed = all_passed and stage["outcome"] == "passed"
    outcome = entry["outcome"]
    if all_passed and outcome == "passed" and entry.get("call"):
        result = Result("passed", seconds)
    else:
        result = _unusual(entry, outcome, seconds)
    if "metadata" in entry:
        _add_metadata(result, entry["metadata"])
    return result


def _add_metadata(result: Result, metadata: dict[str, Any]) -> None:
    if stats := metadata.get("compileci"):
        breaks = tuple(str(found["reason"]) for found in stats["graph_breaks"])
        places = tuple(str(found.get("where", "")) for found in stats["graph_breaks"])
        result.graphs = Graphs(str(stats["function"]), int(stats["graphs"]), breaks, places)
    if calls := metadata.get("compileci_calls"):
        result.reach = {
            name: Reach(*(int(counts.get(key, 0)) for key in Reach._fields))
            for name, counts in calls.items()
        }
    result.fails_eagerly = bool(result.failures and metadata.get("compileci_eager"))


def combined(attempts: Sequence[Result]) -> Result:
    """Fold a test's attempts, oldest first. A later one can add a failure but never remove one."""
    failures = tuple(failure for attempt in attempts for failure in attempt.failures)
    first = attempts[0]
    return Result(
        "failed" if failures else first.status,
        first.seconds,
        failures,
        len(attempts),
        bool(failures) and attempts[-1].status == "passed",
        first.graphs,
        bool(failures) and all(attempt.fails_eagerly for attempt in attempts if attempt.failures),
        first.reach,
    )


def _unusual(entry: Entry, outcome: str, seconds: float) -> Result:
    stages = {name: entry[name] for name in _STAGES if entry.get(name) is not None}
    outcomes = {stage["outcome"] for stage in stages.values()}
    failed = {n: s for n, s in stages.items() if s["outcome"] not in ("passed", "skipped")}
    file = entry["nodeid"].partition("::")[0]
    if failed:
        retried = outcome == "rerun"
        return Result("failed", seconds, (_failure(failed, file),), attempts=1 + retried)
    if outcome in ("failed", "error"):  # a subtest failed, and its message was overwritten
        return Result("failed", seconds, (Failure((), file=file),))
    if "skipped" in outcomes:
        return Result("skipped", seconds)
    if "call" not in stages:
        return NOT_RUN
    if outcome == "rerun":  # pytest-rerunfailures: the earlier failure's text is lost
        return Result("failed", seconds, (Failure((), file=file),), 2, passed_on_retry=True)
    return Result("passed", seconds)


def _failure(stages: dict[str, Entry], file: str) -> Failure:
    errors: list[Error] = []
    death = text = ""
    for name, stage in stages.items():
        longrepr = str(stage.get("longrepr") or "")[-_MAX_TEXT:]
        text = text or longrepr
        if name == "???" or "death" in stage:
            death = str(stage.get("death", "unknown"))
        elif "crash" in stage:
            errors.extend(map(_error, [stage["crash"], *stage.get("also", ())]))
        else:
            errors.append(Error(_without_source(longrepr)))
    return Failure(tuple(errors), death, text if death else text[-_TRACEBACK:], file)


def _error(crash: Entry) -> Error:
    message = str(crash["message"])[:_MAX_TEXT]
    return Error(message, str(crash.get("path") or ""), str(crash.get("function") or ""))


def _without_source(longrepr: str) -> str:
    """A missing fixture or a strict xpass has no `crash`, only pytest's printout."""
    lines = [line for line in longrepr.splitlines() if not line.startswith("[gw")]
    return "\n".join([line[1:].strip() for line in lines if line.startswith("E ")] or lines).strip()
